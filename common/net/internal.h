/* internal.h: what net.c, sending.c, listener.c and dialer.c share. */
#pragma once
#include "common/net/endpoint.h"
#include "common/net/key.h"
#include "common/net/local_socket.h"
#include "common/net/net.h"
#include "common/net/peer.h"
#include "common/net/pools.h"
#include "common/net/socket.h"
#include "common/thread_pool.h"

#define OWN_ENDPOINT "inproc://self"
#define HOW_TO_ADMIT "give every process the same --key FILE, or --insecure on a network that you trust"

enum {
    MAX_CONNECTIONS = 17,
    SERVICE_COUNT = WIRE__SERVICE__SERVICE_COMMANDS + 1,
    MAX_FRAME_TO_LISTENER = 64 << 20,
    MAX_FRAME_TO_DIALER = 1 << 30,
};

/* One connection. Connection 0 is for messages without a payload, so that tensors cannot hold them up. */
struct connection {
    struct route route; /* First, as the listener's search key. */
    struct socket *socket;
    struct link *link;
    bool admitted; /* Its peer is known to be one that this process may talk to. */
};

enum link_state { LINK_OPENING, LINK_OPEN, LINK_CLOSING };

struct link {
    link_id id;
    struct net *net;
    struct dialer *dialer; /* NULL where the peer called us. */
    struct link_handler handler;
    uint64_t callee, token, challenge;
    enum link_state state;
    bool announced; /* The handler has had LINK_UP, and is owed LINK_DOWN. */
    const char *close_reason;
    double heard_at;
    uint64_t sent_bytes, acknowledged_bytes, received_bytes, reported_bytes;
    struct pools *pools; /* May be NULL. */
    bool was_full;       /* LINK_ROOM is owed. */
    uint32_t connection_count, next_connection;
    struct connection connections[MAX_CONNECTIONS];
};

struct net {
    uv_loop_t *loop;
    const struct cluster_settings *settings;
    void *zmq;
    uint64_t identity;
    bool keyed;
    struct key key;
    uint32_t bulk_connections;
    struct outbox outbox;
    struct traffic traffic;
    struct thread_pool *copy_threads; /* May be NULL. */
    bool tried_copy_threads;

    uv_timer_t tick;
    uv_idle_t reaper;
    double ticked_at;
    struct link **links; /* A link's id holds its index here. */
    size_t link_slots;
    uint64_t links_made;

    struct listener *listener;
    char local_socket[ENDPOINT_BYTES];
    struct link_handler services[SERVICE_COUNT];

    struct dialer *dialers;
    struct address chief;
    struct link_handler dialled;
};

/* NULL when memory is short or links are too many. */
struct link *link_create(struct net *net, struct link_handler handler, uint32_t connection_count);
struct link *link_find_open(struct net *net, link_id id); /* NULL if it is gone. */
void link_open(struct link *link);
void link_send(struct link *link, const Wire__Envelope *message, struct buffer *payload);
void link_ping(struct link *link);
void link_receive(struct link *link, const struct received *received);
/* The link is freed, and its handler told, later. `reason` is a literal. */
void link_close(struct link *link, const char *reason);
void net_tune_socket(const struct net *net, struct socket *socket, int64_t max_frame_bytes);
bool net_finds_local_socket(const struct net *net, const struct address *address, char name[ENDPOINT_BYTES]);

void listener_release(struct listener *listener, struct link *link);

/* A link without a load gets no shared memory. */
bool dialer_start(struct net *net, Wire__Service service, const struct address *address,
                  uint32_t connection_count, struct link_load load, struct link_handler handler,
                  struct error *err);
void dialer_release(struct dialer *dialer, struct link *link);
bool dialer_route_host(const struct dialer *dialer, char host[MAX_HOST_BYTES]); /* While its link is up. */
void dialer_refused(struct dialer *dialer, const char *refusal);
void dialers_tick(struct net *net, double now);
void dialers_hang_up(struct net *net, uint64_t callee);
