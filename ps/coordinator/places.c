/* places.c: which process is which shard; restoring the shards, and ordering them about. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ps/coordinator/state.h"

struct place *place_of(struct coordinator *c, const struct peer *peer)
{
    for (uint32_t i = 0; i < c->place_count; i++)
        if (c->places[i].peer == peer) return &c->places[i];
    return NULL;
}

uint32_t places_filled(const struct coordinator *c)
{
    uint32_t filled = 0;
    for (uint32_t i = 0; i < c->place_count; i++) filled += c->places[i].peer != NULL;
    return filled;
}

static void send_place(struct coordinator *c, struct place *place)
{
    if (!place->peer || !c->input.generation) return;
    Wire__Place message = WIRE__PLACE__INIT;
    message.generation = c->input.generation;
    message.step = c->input.step;
    message.chunks = calloc(c->layout->chunk_count, sizeof *message.chunks);
    if (!message.chunks) {
        fail_for_memory(c);
        return;
    }
    for (uint32_t chunk = 0; chunk < c->layout->chunk_count; chunk++)
        if (&c->places[c->owners[chunk]] == place) message.chunks[message.n_chunks++] = chunk;
    outbox_send(c->out, place->peer->link, ENVELOPE(PLACE, place, &message), NULL);
    free(message.chunks);
}

static void send_order(struct coordinator *c, const struct place *place)
{
    if (!place->peer || !place->restored || !c->input.generation) return;
    Wire__Version input = version_to_wire(c->input);
    Wire__Version open = version_to_wire(c->round.name);
    Wire__Order order = WIRE__ORDER__INIT;
    order.input = &input;
    order.open = round_is_eval(c->round.name) ? NULL : &open;
    order.learning_rate = c->round.learning_rate;
    order.loss_scale = c->progress.loss_scale;
    order.updates = c->progress.updates;
    order.pin = c->checkpoints.gathering ? c->checkpoints.pins : 0;
    outbox_send(c->out, place->peer->link, ENVELOPE(ORDER, order, &order), NULL);
}

void places_send_orders(struct coordinator *c)
{
    for (uint32_t i = 0; i < c->place_count; i++) send_order(c, &c->places[i]);
}

void places_begin_generation(struct coordinator *c)
{
    for (uint32_t i = 0; i < c->place_count; i++) {
        struct place *place = &c->places[i];
        place->restoring = place->restored = false;
        place->restore_cursor = 0;
        place->done = (struct version){0};
        send_place(c, place);
    }
}

static void seat(struct coordinator *c, struct place *place, struct peer *peer)
{
    bool moved = strcmp(place->address.host, peer->address.host) != 0;
    if (place->address.identity != peer->address.identity) roll_back(c);
    place->peer = peer;
    place->address = peer->address;
    memcpy(place->name, peer->name, sizeof place->name);
    if (moved && c->input.generation) members_send_roster(c);
    send_place(c, place);
    send_order(c, place);
}

/* A new process under the holder's name, or at its address, shows that the holder is no more. */
static bool is_successor(const struct place *place, const struct peer *peer)
{
    bool same_address = peer->address.port && peer->address.port == place->address.port &&
                        strcmp(peer->address.host, place->address.host) == 0;
    return !peer->returned && peer->joined_at >= place->vacated_at &&
           (same_address || strcmp(peer->name, place->name) == 0);
}

/* While a place's holder may still be back with its state, a spare would cost a needless rollback. */
static bool is_open_to(const struct coordinator *c, const struct place *place, const struct peer *peer)
{
    return !c->input.generation || c->now >= place->kept_until || is_successor(place, peer);
}

static struct place *free_place_for(struct coordinator *c, const struct peer *peer, bool only_its_own)
{
    /* The first place is kept for the shard inside the chief. */
    if (peer->address.identity == c->config.identity) return c->places[0].peer ? NULL : &c->places[0];
    for (struct place *place = c->places + 1; place < c->places + c->place_count; place++)
        if (!place->peer &&
            (only_its_own ? place->address.identity == peer->address.identity : is_open_to(c, place, peer)))
            return place;
    return NULL;
}

void places_fill(struct coordinator *c)
{
    for (int only_its_own = 1; only_its_own >= 0 && places_filled(c) < c->place_count; only_its_own--) {
        for (size_t i = 0; i < c->peers.count; i++) {
            struct peer *peer = c->peers.items[i];
            if (!peer->ready || peer->role != WIRE__ROLE__ROLE_SHARD || place_of(c, peer)) continue;
            struct place *place = free_place_for(c, peer, only_its_own);
            if (place) seat(c, place, peer);
        }
    }
}

void places_vacate(struct coordinator *c, const struct peer *peer)
{
    struct place *place = place_of(c, peer);
    if (!place) return;
    place->peer = NULL;
    place->restoring = false;
    place->restore_cursor = 0;
    /* The holder may learn of the break only from the silence, and must then dial. */
    place->vacated_at = c->now;
    place->kept_until = c->now + c->config.settings->cluster.silence_seconds + 2 * REDIAL_SECONDS;
    c->round.disturbed = true;
    if (peer->leaving) roll_back(c);
}

static void restore(struct coordinator *c, struct place *place)
{
    if (!c->restoring || !place->restoring) return;
    Wire__Version version = version_to_wire(c->input);
    for (; place->restore_cursor < c->layout->chunk_count; place->restore_cursor++) {
        if (&c->places[c->owners[place->restore_cursor]] != place) continue;
        if (!outbox_has_room(c->out, place->peer->link)) return;
        Wire__Piece piece = WIRE__PIECE__INIT;
        piece.version = &version;
        piece.chunk = place->restore_cursor;
        outbox_send(c->out, place->peer->link, ENVELOPE(STATE, state, &piece),
                    c->restoring->chunks[piece.chunk]);
    }
}

void places_on_room(struct coordinator *c, const struct peer *peer)
{
    struct place *place = place_of(c, peer);
    if (place) restore(c, place);
}

static void mark_restored(struct coordinator *c, struct place *place)
{
    place->restored = true;
    for (uint32_t i = 0; i < c->place_count; i++)
        if (!c->places[i].restored) return;
    snapshot_destroy(c->restoring);
    c->restoring = NULL;
}

static bool note_done(struct coordinator *c, struct place *place, const Wire__ShardStatus *status)
{
    struct round *round = &c->round;
    if (round_is_eval(round->name) || !version_equal(version_from_wire(status->done), round->name))
        return true;
    if (place == &c->places[c->owners[c->layout->chunk_count - 1]] &&
        !metric_sums_from_wire(&round->metrics, status->metrics, status->n_metrics))
        return false;
    if (!is_duration(status->update_seconds)) return false;
    if (!version_equal(place->done, round->name)) round->decay_term += status->decay_term;
    round->update_seconds = fmax(round->update_seconds, status->update_seconds);
    place->done = round->name;
    if (round->finite && !status->finite) round->suspect = status->suspect;
    round->finite &= status->finite != 0;
    struct span culprit = span_from_wire(status->culprit);
    if (!round->culprit.count && tree_is_node(culprit, c->layout->towers)) round->culprit = culprit;
    return true;
}

bool places_on_status(struct coordinator *c, const struct peer *peer, const Wire__ShardStatus *status)
{
    struct place *place = place_of(c, peer);
    if (!place || !c->input.generation || status->generation != c->input.generation) return true;
    if (status->restored) {
        if (!place->restored) mark_restored(c, place);
        return note_done(c, place, status);
    }
    if (place->restored) {
        /* It has served another chief in the meantime. */
        roll_back(c);
    } else {
        /* Only now, since a piece could overtake the message that begins its generation. */
        place->restoring = true;
        restore(c, place);
    }
    return true;
}
