/* strangers.h: bounds the TCP callers that a listener has not admitted yet, in number, bytes and time.
 *
 * How it works
 *   ZeroMQ accepts every call, and has no way to hang up on one. But it tells us each call's descriptor, and
 *   after shutdown(2) on that, ZeroMQ reads the end of the stream and frees all that it held. ZeroMQ may
 *   close a descriptor at any time, and its number is then used again. So a call is known by its socket's
 *   inode too, which is compared just before a shutdown. If the number should pass to another connection
 *   between those two system calls, that one breaks, and its caller dials again.
 *
 * What always holds
 *   - An admitted call is never a stranger, in whichever order the news of it arrives.
 *   - There are at most strangers_most(). A new one displaces the oldest, so idle calls shut nobody out. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

#include "common/net/wire.h"
#include "common/vector.h"

/* One accepted TCP connection. */
struct call {
    int descriptor;
    ino_t inode; /* 0 if it had ended already. */
};

/* The call that now has this descriptor, if that is a connection to our `port`. */
struct call call_find(int descriptor, uint16_t port);
void call_hang_up(struct call call); /* Does nothing if it has ended. */
/* The numeric address that it comes from. False if it has ended. */
bool call_host(struct call call, char host[MAX_HOST_BYTES]);

struct stranger {
    struct call call;
    unsigned ticks_left;
};

/* Starts as zeros. */
struct strangers {
    VECTOR(struct stranger) waiting; /* The oldest comes first. */
    VECTOR(ino_t) known;             /* For each descriptor, its latest call that was noticed or admitted. */
};

size_t strangers_most(void);

/* Hangs up on a new call after `ticks`, unless it is admitted. False if another had to make room. */
bool strangers_notice(struct strangers *strangers, struct call call, unsigned ticks);
void strangers_admit(struct strangers *strangers, struct call call);
/* Hangs up on those whose time is over, or who have sent more than a handshake needs. */
void strangers_tick(struct strangers *strangers);
void strangers_free(struct strangers *strangers);
