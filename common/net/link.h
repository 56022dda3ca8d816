/* link.h: all that a state machine knows of the network. Sockets implement it, and so does the simulator.
 *
 * A link loses nothing while it is up, and never comes back: a new connection is a new link. So a
 * machine makes up for lost messages at one time only: it resends from its state when a link comes up.
 * No call below raises an event before it returns. */
#pragma once
#include "common/buffer.h"
#include "common/net/wire.h"

typedef uint64_t link_id; /* Never used twice; 0 is no link. */

enum link_event_kind {
    LINK_UP,
    LINK_MESSAGE,
    LINK_ROOM, /* has_room said no, and would now say yes. */
    LINK_DOWN,
    LINK_REFUSED, /* Dialling has failed for good, and `link` is 0. `reason` is for the user. */
};

/* Everything in it is borrowed during the call. */
struct link_event {
    enum link_event_kind kind;
    link_id link;
    uint64_t callee; /* The identity that was dialled; 0 on links to the chief and on incoming links. */
    const Wire__Envelope *message;
    struct buffer *payload; /* Read-only, aligned for floats; may be NULL. */
    const char *reason;     /* DOWN and REFUSED */
};

/* How many payload bytes may be in use at once in each direction. It sizes the link's shared memory. */
struct link_load {
    size_t to_callee, to_caller;
};

/* Calls that name a link which is gone do nothing. */
struct outbox {
    void *context;
    /* Takes its own reference to the payload, which may be NULL. */
    void (*send)(void *context, link_id link, const Wire__Envelope *message, struct buffer *payload);
    /* Whether the peer has credit for another payload. */
    bool (*has_room)(void *context, link_id link);
    /* LINK_DOWN follows. If `refusal` is not NULL, the peer shows it to its user and stops dialling. */
    void (*close)(void *context, link_id link, const char *refusal);
    /* Closes a link whose peer has broken the protocol, and logs that once. */
    void (*reject)(void *context, link_id link, const char *fault);
    /* Keeps a link to `address` up until hang_up. No event follows hang_up. */
    void (*dial)(void *context, Wire__Service service, const struct address *address, struct link_load load);
    void (*hang_up)(void *context, uint64_t callee);
    bool (*is_near)(void *context, const struct address *address); /* Whether the peer is on this host. */
};

static inline void outbox_send(const struct outbox *out, link_id link, const Wire__Envelope *message,
                               struct buffer *payload)
{
    out->send(out->context, link, message, payload);
}

static inline bool outbox_has_room(const struct outbox *out, link_id link)
{
    return out->has_room(out->context, link);
}

static inline bool event_is(const struct link_event *event, Wire__Envelope__BodyCase body)
{
    return event->kind == LINK_MESSAGE && event->message->body_case == body;
}

static inline bool payload_is(const struct link_event *event, size_t bytes)
{
    return event->payload && event->payload->bytes == bytes;
}
