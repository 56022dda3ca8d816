/* net.h: the transport. A net carries links (see link.h) to other members, over ZeroMQ and a libuv loop.
 *
 * How it works
 *   A net dials peers (dialer.c), and may listen on one port (listener.c). A link is one or more ZeroMQ
 *   connections. The first carries only messages without a payload, so that tensors cannot hold up a ping or
 *   an order. Payloads take turns on the others, or go through shared memory within a host (sending.c).
 *   On TCP every message has a checksum, or is encrypted if there is a key (connection.h).
 *   A Ping shows that its sender lives, and says how many payload bytes it has received. That count renews
 *   the other end's credit, which has_room reports. So a Ping goes at the next tick after a payload has
 *   come, and otherwise four times in the peer's --silence-seconds. A link closes when any of its
 *   connections breaks, when a message is damaged, or when the peer is silent for --silence-seconds
 *   (links.c). The end that dialled then tries again, and gets a new link.
 *
 * What always holds
 *   - A link goes from opening to open to closing, and never back.
 *   - A handler gets LINK_UP once, before any other event of that link. LINK_DOWN is the last, and is left
 *     out only after hang_up or net_destroy.
 *   - Events come from the loop, never from within a call to the net or its outbox.
 *   - Messages without a payload arrive in the order sent. One with a payload may pass or trail any other.
 *   - A peer is never credited with more bytes than were sent to it.
 *   - A net owns nothing of its process, which may hold several. It never exits, handles or raises a signal,
 *     or changes a process-wide setting, and its threads block signals.
 *
 * Call everything from the loop's thread. */
#pragma once
#include <uv.h>

#include "common/net/link.h"
#include "common/net/trace.h"
#include "common/settings/cluster.h"

#define NET_TICK_SECONDS 0.1

struct net;

struct link_handler {
    void (*on_event)(void *context, const struct link_event *event);
    void *context;
};

/* Borrows the settings until the net has been freed. */
struct net *net_create(uv_loop_t *loop, const struct cluster_settings *settings, struct error *err);

/* Ends the net. No event follows, and neither the net nor its outbox may be used again. A handler may call
 * it. The loop's next turns free every link, socket, thread and mapping, so let uv_run return before closing
 * the loop. Messages that have not left yet are dropped, and no peer is waited for; only a name lookup that
 * is under way has to finish. Payloads that the caller holds stay valid, and any thread may release them.
 * Accepts NULL. */
void net_destroy(struct net *net);

/* For a process that exits without net_destroy: deletes the file of the net's local socket, if it has one.
 * Any thread may call it. */
void net_remove_local_socket(const struct net *net);

/* Takes a timer that repeats every NET_TICK_SECONDS until net_destroy. Where the net does not listen and has
 * been idle for long, it slows that timer down to the pace of its pings, so that the process wakes less. */
void net_pace_timer(struct net *net, uv_timer_t *timer);

/* A random number by which peers tell this net from any earlier one at the same address. */
uint64_t net_identity(const struct net *net);
/* --host-name, or else the system's name for this host. */
void net_host_name(const struct net *net, char name[MAX_HOST_BYTES]);
/* 64 random bits, not all 0. */
uint64_t net_random(void);

struct trace *net_trace(struct net *net);

/* Payload bytes since the net was created. */
struct traffic {
    uint64_t sent_bytes, received_bytes;
    uint64_t copied_bytes; /* The part of sent_bytes that had to be copied into shared memory. */
};
struct traffic net_traffic(const struct net *net);

/* Whether the user has let other hosts in, with --key or --insecure. If not, the net admits only processes
 * of its own user on this host. */
bool net_may_leave_host(const struct net *net);

/* Listens at `address`; call it once at most. Fills in the address's identity and local_socket, and its port
 * if that was 0. */
bool net_listen(struct net *net, struct address *address, struct error *err);
/* Gives `handler` the incoming links that ask for `service`. Peers that asked too early try again. */
void net_serve(struct net *net, Wire__Service service, struct link_handler handler);

/* Dials `address`, and dials again whenever the link breaks. These links use no shared memory. With `bulk`
 * they have separate connections for payloads. The net's own address is reached within the process. */
bool net_dial(struct net *net, Wire__Service service, const struct address *address, bool bulk,
              struct link_handler handler, struct error *err);

/* Ends the dialling that net_dial has begun for a handler with this context. No event follows. */
void net_hang_up(struct net *net, const void *context);

/* Uninitialised room for a payload in the link's shared memory. Any thread may fill it, and sending it on
 * that link then copies nothing. NULL where there is no such room; any other buffer can be sent instead. */
struct buffer *net_reserve(struct net *net, link_id id, size_t bytes);

/* Finds the address of this host from which a dialled link's peer is reached. False if that is loopback. */
bool net_route_host(struct net *net, link_id id, char host[MAX_HOST_BYTES]);

/* The net as state machines see it. */
const struct outbox *net_outbox(struct net *net);
/* Gives `handler` the events of the links that the outbox dials; call it before the first such dial, and
 * again for each new chief. Where a dialled address has no host or no port, that of `chief` is used. */
void net_route_dialled(struct net *net, const struct address *chief, struct link_handler handler);
