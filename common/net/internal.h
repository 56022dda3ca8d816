/* internal.h: what net.c, links.c, sending.c, calls.c, listener.c, dialer.c and http.c share. */
#pragma once
#include <stdatomic.h>

#include "common/net/connection.h"
#include "common/net/descriptors.h"
#include "common/net/endpoint.h"
#include "common/net/local_socket.h"
#include "common/net/net.h"
#include "common/net/peer.h"
#include "common/net/pools.h"

#define OWN_ENDPOINT "inproc://self"
#define HOW_TO_ADMIT "give every process the same --key FILE, or --insecure on a network that you trust"

enum {
    MAX_CONNECTIONS = 17,
    SLOT_BITS = 16, /* The low bits of a link's id, which are its index in `links`. */
    MAX_LINKS = 1 << SLOT_BITS,
    SERVICE_COUNT = WIRE__SERVICE__SERVICE_COMMANDS + 1,
    MAX_FRAME_TO_LISTENER = 64 << 20,
    MAX_FRAME_TO_DIALER = MAX_MESSAGE_BYTES,
};

enum link_state { LINK_OPENING, LINK_OPEN, LINK_CLOSING };

struct link {
    link_id id;
    struct net *net;
    struct dialer *dialer; /* NULL where the peer called us. */
    struct link_handler handler;
    uint64_t callee;    /* As in struct link_event. */
    uint64_t token;     /* Random; by it the listener knows which connections belong together. */
    uint64_t challenge; /* Random; see listener.c. */
    enum link_state state;
    bool announced; /* The handler has had LINK_UP, and is owed LINK_DOWN. */
    const char *close_reason;
    double heard_at, pinged_at;
    double ping_seconds;    /* How often the peer wants a Ping. */
    double suspect_until;   /* Until then, one of its connections may have closed; see link_suspect. */
    double stalled_seconds; /* For how long the peer has owed credit, and given none. */
    uint64_t sent_bytes, acknowledged_bytes; /* Of payloads: ours, and how many the peer has confirmed. */
    uint64_t received_bytes, reported_bytes; /* The peer's, and how many we have confirmed. */
    struct pools *pools;                     /* May be NULL. */
    bool was_full;                           /* LINK_ROOM is owed. */
    uint32_t connection_count, next_connection;
    /* The dialer or the listener owns them. An opening link may still lack some. */
    struct connection *connections[MAX_CONNECTIONS];
    struct caller *callers[MAX_CONNECTIONS]; /* Where the peer called us; see listener.c. */
};

struct net {
    uv_loop_t *loop;
    const struct cluster_settings *settings;
    void *zmq;
    uint64_t identity;
    bool keyed;
    bool has_reached_chief, warned_of_impostor;
    struct connection_context connections;
    uint32_t bulk_connections;
    struct outbox outbox;
    struct traffic traffic;
    struct trace trace;
    atomic_bool destroyed; /* net_destroy has been called. Lookup threads read it too. */

    struct thread_pool *copy_threads, *lookup_threads; /* NULL until they are needed. */
    bool tried_copy_threads;

    uv_timer_t tick;
    uv_idle_t reaper;        /* Frees closing links, once no caller can be using them. */
    uv_timer_t *owners_tick; /* May be NULL. */
    double ticked_at, tick_seconds;
    double quiet_seconds; /* Since the last event or message, other than a Ping. */
    bool warned_of_descriptors;
    struct link **links; /* A link's id holds its index here. */
    size_t link_slots;
    uint64_t links_made;

    struct listener *listener;
    char local_socket[ENDPOINT_BYTES];
    struct link_handler services[SERVICE_COUNT];
    struct http_server *http; /* May be NULL. */

    struct dialer *dialers;
    struct address chief;
    struct link_handler dialled;
    /* The callees that could not be dialled for lack of memory, and are owed LINK_REFUSED. It has room for
     * MAX_MEMBERS from the start. */
    uint64_t *undialled;
    size_t undialled_count;
};

/* NULL when memory is short or links are too many. */
struct link *link_create(struct net *net, struct link_handler handler, uint32_t connection_count);
struct link *link_find_open(struct net *net, link_id id); /* NULL if it is gone. */
void link_open(struct link *link);
void link_send(struct link *link, const Wire__Envelope *message, struct buffer *payload);
bool link_has_room(const struct link *link);
void link_ping(struct link *link);
/* Pings at every tick for a while, since only a failed send tells a listener which route has closed. */
void link_suspect(struct link *link);
void link_receive(struct link *link, const Wire__Envelope *message, struct buffer *frame);
/* Closes the link, and logs the fault once if it is the peer's or the network's. `peer` is for that line. */
void link_fault(struct link *link, enum connection_fault fault, const char *peer);
/* Only marks the link. A later turn of the loop frees it and raises LINK_DOWN. `reason` must be a literal. */
void link_close(struct link *link, const char *reason);
/* As link_close. If the peer has called us, it also gets `refusal`; see Close in wire.proto. */
void link_refuse(struct link *link, const char *refusal, const char *reason);
void link_reject(struct link *link, const char *fault); /* As `reject` in struct outbox. */
void links_reap(uv_idle_t *reaper);                     /* Frees the links that are closing. */
/* Pings, and closes silent or stuck links. Since the last tick, this process has run for `elapsed` seconds
 * and been suspended for `absent`. */
void links_tick(struct net *net, double now, double elapsed, double absent);

void net_doze_if_quiet(struct net *net, double now);
void net_wake(struct net *net); /* Back to a tick every NET_TICK_SECONDS. */
/* How long a connection may make no progress before it counts as broken. */
double net_patience_seconds(const struct net *net);

void net_warn_of_descriptors(struct net *net); /* Only the first time. */
void net_tune_socket(const struct net *net, struct socket *socket, int64_t max_frame_bytes);
bool net_finds_local_socket(const struct net *net, const struct address *address, char name[ENDPOINT_BYTES]);

/* Takes back the connections of a link that is about to be freed. */
void listener_release(struct link *link);
void listener_tick(struct listener *listener);    /* Accepts NULL. */
void listener_destroy(struct listener *listener); /* After its last link. Accepts NULL. */

void http_destroy(struct http_server *server); /* Accepts NULL. */

/* A link without a load gets no shared memory. */
bool dialer_start(struct net *net, Wire__Service service, const struct address *address,
                  uint32_t connection_count, struct link_load load, struct link_handler handler,
                  struct error *err);
/* Closes the sockets of a link that is about to be freed, and plans the next try. */
void dialer_release(struct dialer *dialer, struct link *link);
bool dialer_route_host(const struct dialer *dialer, char host[MAX_HOST_BYTES]); /* While its link is up. */
void dialer_refused(struct dialer *dialer, const char *refusal);
void dialers_tick(struct net *net, double now);
bool dialers_are_linked(const struct net *net); /* Whether there are some, and each has a link. */
void dialers_hang_up(struct net *net, uint64_t callee);
void dialers_hang_up_all(struct net *net);
/* Ends the lookup threads and frees all dialers, which must have hung up and have no links left. */
void dialers_destroy(struct net *net);
