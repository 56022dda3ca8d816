/* links.c: a net's links from their creation to their end: credit, pings, closing, and the pace of ticks. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/net/internal.h"
#include "common/util.h"

enum {
    CREDIT_BYTES = 16 << 20, /* For each payload connection. */
    PINGS_PER_SILENCE = 4,
    SLOWEST_BYTES_A_SECOND = 64 << 10, /* A link that confirms less than this is stuck. */
};

#define LONGEST_PING_SECONDS 2.0
#define SUSPECT_SECONDS 1.0
/* Longer than any of the waits for a batch, which are timed by ticks. */
#define DOZE_AFTER_SECONDS 25.0

struct link *link_find_open(struct net *net, link_id id)
{
    size_t slot = id % MAX_LINKS;
    struct link *link = slot < net->link_slots ? net->links[slot] : NULL;
    return link && link->id == id && link->state == LINK_OPEN ? link : NULL;
}

static void set_tick_period(struct net *net, double seconds)
{
    if (seconds == net->tick_seconds || net->destroyed) return;
    /* The part of the old period that has passed must not look like time in which we were suspended. */
    net->ticked_at = fmin(net->ticked_at + net->tick_seconds, monotonic_seconds());
    net->tick_seconds = seconds;
    uv_timer_t *timers[] = {&net->tick, net->owners_tick};
    for (size_t i = 0; i < COUNT_OF(timers) && timers[i]; i++) {
        uv_timer_set_repeat(timers[i], (uint64_t)(seconds * 1000));
        uv_timer_again(timers[i]);
    }
}

void net_wake(struct net *net)
{
    net->quiet_seconds = 0;
    set_tick_period(net, NET_TICK_SECONDS);
}

static void raise_event(struct link *link, struct link_event event)
{
    if (link->net->destroyed) return;
    net_wake(link->net);
    assert(link->announced && link->state != LINK_OPENING);
    assert(event.kind != LINK_DOWN || link->state == LINK_CLOSING);
    event.link = link->id;
    event.callee = link->callee;
    link->handler.on_event(link->handler.context, &event);
}

struct link *link_create(struct net *net, struct link_handler handler, uint32_t connection_count)
{
    assert(handler.on_event && connection_count >= 1 && connection_count <= MAX_CONNECTIONS);
    size_t slot = 0;
    while (slot < net->link_slots && net->links[slot]) slot++;
    if (slot == MAX_LINKS) return NULL;
    struct link *link = malloc(sizeof *link);
    if (!link) return NULL;
    *link = (struct link){.id = ++net->links_made << SLOT_BITS | slot,
                          .net = net,
                          .handler = handler,
                          .heard_at = monotonic_seconds(),
                          .ping_seconds = NET_TICK_SECONDS,
                          .connection_count = connection_count};
    net->links[slot] = link;
    net->link_slots = MAX_OF(net->link_slots, slot + 1);
    return link;
}

void link_open(struct link *link)
{
    assert(link->state == LINK_OPENING && !link->announced);
    link->state = LINK_OPEN;
    link->announced = true;
    link_ping(link);
    raise_event(link, (struct link_event){.kind = LINK_UP});
}

bool link_has_room(const struct link *link)
{
    assert(link->acknowledged_bytes <= link->sent_bytes);
    uint64_t credit = (uint64_t)CREDIT_BYTES * MAX_OF(link->connection_count - 1, 1);
    return link->sent_bytes - link->acknowledged_bytes < credit;
}

void link_ping(struct link *link)
{
    Wire__Ping ping = WIRE__PING__INIT;
    ping.received_bytes = link->reported_bytes = link->received_bytes;
    ping.silence_seconds = (float)link->net->settings->silence_seconds;
    link->pinged_at = monotonic_seconds();
    link_send(link, ENVELOPE(PING, ping, &ping), NULL);
}

void link_suspect(struct link *link)
{
    link->suspect_until = monotonic_seconds() + SUSPECT_SECONDS;
}

/* Pings fall due at multiples of their period, so that those of many links share one wake-up. */
static bool ping_is_due(const struct link *link, double now)
{
    return link->net->tick_seconds > NET_TICK_SECONDS || link->received_bytes != link->reported_bytes ||
           now < link->suspect_until ||
           floor(now / link->ping_seconds) != floor(link->pinged_at / link->ping_seconds);
}

void links_reap(uv_idle_t *reaper)
{
    struct net *net = reaper->data;
    uv_idle_stop(reaper);
    for (size_t slot = 0; slot < net->link_slots; slot++) {
        struct link *link = net->links[slot];
        if (!link || link->state != LINK_CLOSING) continue;
        net->links[slot] = NULL;
        if (link->dialer)
            dialer_release(link->dialer, link);
        else
            listener_release(link);
        if (link->announced)
            raise_event(link, (struct link_event){.kind = LINK_DOWN, .reason = link->close_reason});
        pools_close(link->pools);
        free(link);
    }
}

void link_close(struct link *link, const char *reason)
{
    if (link->state == LINK_CLOSING) return;
    link->state = LINK_CLOSING;
    link->close_reason = reason;
    uv_idle_start(&link->net->reaper, links_reap);
}

void link_refuse(struct link *link, const char *refusal, const char *reason)
{
    Wire__Close farewell = WIRE__CLOSE__INIT;
    farewell.refusal = (char *)refusal;
    link_close(link, reason);
    if (!link->dialer && link->connections[0]) link_send(link, ENVELOPE(CLOSE, close, &farewell), NULL);
}

void link_reject(struct link *link, const char *fault)
{
    char refusal[256];
    snprintf(refusal, sizeof refusal, "it got %s from this process; run the same build of Belfry everywhere",
             fault);
    log_warning("ignoring a peer that sent %s", fault);
    link_refuse(link, refusal, "it broke the protocol");
}

void link_fault(struct link *link, enum connection_fault fault, const char *peer)
{
    if (link->state == LINK_CLOSING) return;
    switch (fault) {
    case FAULT_HANDSHAKE:
    case FAULT_DAMAGED:
        log_warning("closed the link to %s, since a message from there was damaged%s on its way; if this "
                    "recurs, check the network",
                    peer, link->net->keyed ? " or forged" : "");
        link_close(link, "its link had to be closed");
        break;
    case FAULT_MALFORMED: link_reject(link, "a malformed message"); break;
    case FAULT_NO_MEMORY: link_close(link, "there was no memory for a message"); break;
    case FAULT_GONE: link_close(link, "its connection closed"); break;
    }
}

static void take_ping(struct link *link, const Wire__Ping *ping)
{
    link->ping_seconds =
        fmin(fmax(ping->silence_seconds / PINGS_PER_SILENCE, NET_TICK_SECONDS), LONGEST_PING_SECONDS);
    uint64_t received_bytes = ping->received_bytes;
    if (received_bytes < link->acknowledged_bytes || received_bytes > link->sent_bytes) {
        link_reject(link, "credit for bytes that were never sent");
        return;
    }
    if (received_bytes > link->acknowledged_bytes) link->stalled_seconds = 0;
    link->acknowledged_bytes = received_bytes;
    if (!link->was_full || !link_has_room(link)) return;
    link->was_full = false;
    raise_event(link, (struct link_event){.kind = LINK_ROOM});
}

static void deliver(struct link *link, const Wire__Envelope *message, struct buffer *payload)
{
    size_t bytes = payload ? payload->bytes : 0;
    link->received_bytes += bytes;
    link->net->traffic.received_bytes += bytes;
    if (link->received_bytes - link->reported_bytes >= CREDIT_BYTES / 4) link_ping(link);
    raise_event(link, (struct link_event){.kind = LINK_MESSAGE, .message = message, .payload = payload});
}

void link_receive(struct link *link, const Wire__Envelope *message, struct buffer *frame)
{
    if (link->state == LINK_CLOSING) return;
    if (link->state == LINK_OPENING && !link->dialer) {
        link_reject(link, "a malformed message");
        return;
    }
    link->heard_at = monotonic_seconds();
    if (message->body_case == WIRE__ENVELOPE__BODY_CLOSE) {
        link_close(link, "it closed the link");
        if (link->dialer && *message->close->refusal) dialer_refused(link->dialer, message->close->refusal);
        return;
    }
    /* A call to a local port on which nobody listens connects to itself if the kernel happens to pick that
     * same port as its source. We then read our own Hello. */
    if (message->body_case == WIRE__ENVELOPE__BODY_HELLO) {
        link_close(link, "it reached itself");
        return;
    }
    /* The listener's first Ping opens the link, but a message on another connection may overtake it. */
    if (link->state == LINK_OPENING) link_open(link);
    if (link->state != LINK_OPEN) return;
    if (message->body_case == WIRE__ENVELOPE__BODY_PING) {
        take_ping(link, message->ping);
        return;
    }
    if (!message->pool_bytes) {
        deliver(link, message, frame);
        return;
    }
    struct buffer *payload = pools_take(link->pools, message);
    if (payload)
        deliver(link, message, payload);
    else
        link_reject(link, "a payload that cannot be taken from shared memory");
    buffer_unref(payload);
}

double net_patience_seconds(const struct net *net)
{
    return MIN_OF(6 * net->settings->silence_seconds + 10, 30000);
}

/* A frame whose length was raised on its way never ends, and no checksum or tag is ever reached. Pings still
 * pass on their own connection, so only the missing credit shows it. */
static bool is_stuck(struct link *link, double elapsed)
{
    uint64_t owed = link->sent_bytes - link->acknowledged_bytes;
    link->stalled_seconds = owed ? link->stalled_seconds + elapsed : 0;
    if (link->stalled_seconds < net_patience_seconds(link->net) + (double)owed / SLOWEST_BYTES_A_SECOND)
        return false;
    log_warning("closed a link on which no payload has arrived for %.0f s; if this recurs, check the network",
                link->stalled_seconds);
    return true;
}

void links_tick(struct net *net, double now, double elapsed, double absent)
{
    for (size_t slot = 0; slot < net->link_slots; slot++) {
        struct link *link = net->links[slot];
        if (!link || link->state == LINK_CLOSING) continue;
        link->heard_at = MIN_OF(link->heard_at + absent, now);
        if (now - link->heard_at > net->settings->silence_seconds)
            link_close(link, "it fell silent");
        else if (is_stuck(link, elapsed))
            link_close(link, "its payloads were stuck");
        else if (link->state == LINK_OPEN && ping_is_due(link, now))
            link_ping(link);
    }
}

/* A net that does not listen, and has had nothing but pings for long, ticks only as often as it must ping. It
 * wakes for any other message, for a try to dial, and well before a peer's silence is too long. */
void net_doze_if_quiet(struct net *net, double now)
{
    double silence = net->settings->silence_seconds, period = silence / PINGS_PER_SILENCE;
    bool is_quiet = !net->listener && net->quiet_seconds > DOZE_AFTER_SECONDS && dialers_are_linked(net);
    for (size_t slot = 0; is_quiet && slot < net->link_slots; slot++) {
        const struct link *link = net->links[slot];
        if (!link) continue;
        is_quiet = link->state == LINK_OPEN && now - link->heard_at < silence / 2;
        period = fmin(period, link->ping_seconds);
    }
    set_tick_period(net, is_quiet ? fmax(period, NET_TICK_SECONDS) : NET_TICK_SECONDS);
}
