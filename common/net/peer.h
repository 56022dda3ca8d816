/* peer.h: asks the kernel which user holds the other end of a connection. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

enum peer_kind {
    PEER_UNKNOWN, /* Usually because the connection has closed. */
    PEER_SAME_USER,
    PEER_OTHER_USER,
    PEER_OTHER_HOST, /* Another network namespace counts as one. */
};

struct peer {
    enum peer_kind kind;
    uid_t user; /* Of a peer on this host. */
};

/* `connection` is a TCP or Unix socket. Unless `port` is 0, a peer at any other port is unknown. */
struct peer peer_identify(int connection, uint16_t port);
