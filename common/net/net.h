/* net.h: one process's links, on ZeroMQ and libuv. It lives as long as the process, on the loop's thread. */
#pragma once
#include <uv.h>

#include "common/net/link.h"
#include "common/settings/cluster.h"

#define NET_TICK_SECONDS 0.1

struct net;

struct link_handler {
    void (*on_event)(void *context, const struct link_event *event);
    void *context;
};

/* Borrows the settings. */
struct net *net_create(uv_loop_t *loop, const struct cluster_settings *settings, struct error *err);

/* Fresh at each start. */
uint64_t net_identity(const struct net *net);
/* 64 random bits, not 0. */
uint64_t net_random(void);

/* Of payloads, since the start. */
struct traffic {
    uint64_t sent_bytes, received_bytes;
    uint64_t copied_bytes;    /* Of those sent, the ones that had to be copied into shared memory. */
};
struct traffic net_traffic(const struct net *net);

/* Whether the user has said how other hosts are admitted: by --key or --insecure. Otherwise the process
 * admits only its own user. */
bool net_may_leave_host(const struct net *net);

/* Binds the process's one port. Sets the port, where it was 0, and the identity and local socket. */
bool net_listen(struct net *net, struct address *address, struct error *err);
/* Links that ask for `service` go to `handler` from now on; earlier callers try again. */
void net_serve(struct net *net, Wire__Service service, struct link_handler handler);

/* Keeps a link up for good, without shared memory. The process's own address is reached without a socket.
 * Without `bulk`, the link has just one connection. */
bool net_dial(struct net *net, Wire__Service service, const struct address *address, bool bulk,
              struct link_handler handler, struct error *err);

/* Uninitialised room for a payload in the link's shared memory. Any thread may fill it, and sending it on
 * that link then copies nothing. NULL where there is no such room; any other buffer can be sent instead. */
struct buffer *net_reserve(struct net *net, link_id id, size_t bytes);

/* This host's address on the way to a dialled peer. False if that is loopback. */
bool net_route_host(struct net *net, link_id id, char host[MAX_HOST_BYTES]);

/* What the outbox dials goes to `handler`. `chief` completes addresses that leave out host or port. */
const struct outbox *net_outbox(struct net *net);
void net_route_dialled(struct net *net, const struct address *chief, struct link_handler handler);

/* Removes the local socket, finishes the output and ends the process. Nothing is torn down first:
 * a thread may be stuck in a driver or on a network disk, and peers see the connections close anyway. */
_Noreturn void net_exit(struct net *net, int status);
