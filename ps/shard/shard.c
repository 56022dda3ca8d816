#include "ps/shard/shard.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "ps/shard/subscriber.h"

struct slot {
    bool owned;
    enum { GATHERING, UPDATING, UPDATED } stage; /* Of a pushed chunk, in the open step. */
    struct parts parts;
    struct chunk_value input, result;
    struct buffer *pinned; /* For a checkpoint. */
};

struct shard {
    const struct plan *plan;
    const char *description;
    struct shard_io io;
    link_id chief;
    VECTOR(struct subscriber) subscribers;

    struct slot *slots; /* For each of the model's chunks. */
    uint32_t chunk_count, unrestored;
    struct version input; /* Its generation is the shard's. */

    struct version open;
    struct step_hyper hyper;
    uint32_t unfinished;
    bool finite;
    struct span culprit;
    uint64_t suspect;
    float metrics[METRIC_COUNT];
    double decay_term, last_update_seconds;

    uint64_t pin;
    uint32_t pin_cursor;
};

static void fail_for_memory(struct shard *shard)
{
    struct error err;
    error_fail(&err,
               "no memory for this server's part of the model; free some memory or add servers with --ps");
    shard->io.fail(shard->io.context, &err);
}

static void reject(struct shard *shard, link_id link, const char *fault)
{
    shard->io.out->reject(shard->io.out->context, link, fault);
}

static const struct chunk *layout_of(const struct shard *shard, uint32_t chunk)
{
    return &shard->plan->chunks.chunks[chunk];
}

static bool is_open(const struct shard *shard, struct version round)
{
    return round.generation != 0 && version_equal(round, shard->open);
}

static void send_status(struct shard *shard)
{
    Wire__Version done = version_to_wire(shard->open);
    Wire__Span culprit = span_to_wire(shard->culprit);
    Wire__ShardStatus status = WIRE__SHARD_STATUS__INIT;
    status.generation = shard->input.generation;
    status.restored = shard->unrestored == 0;
    if (shard->open.generation && shard->unfinished == 0) {
        status.done = &done;
        status.finite = shard->finite;
        status.culprit = &culprit;
        status.suspect = shard->suspect;
        status.n_metrics = shard->slots[shard->chunk_count - 1].owned ? METRIC_COUNT : 0;
        status.metrics = shard->metrics;
        status.decay_term = shard->decay_term;
        status.update_seconds = shard->last_update_seconds;
    }
    outbox_send(shard->io.out, shard->chief, ENVELOPE(SHARD_STATUS, shard_status, &status), NULL);
}

static Wire__Piece make_piece(Wire__Version *version, uint32_t chunk, uint64_t pin)
{
    Wire__Piece piece = WIRE__PIECE__INIT;
    piece.version = version;
    piece.chunk = chunk;
    piece.pin = pin;
    return piece;
}

static void send_pinned(struct shard *shard)
{
    Wire__Version version = version_to_wire((struct version){.generation = shard->input.generation});
    for (; shard->pin && shard->pin_cursor < shard->chunk_count; shard->pin_cursor++) {
        struct buffer *state = shard->slots[shard->pin_cursor].pinned;
        if (!state) continue;
        if (!outbox_has_room(shard->io.out, shard->chief)) return;
        Wire__Piece piece = make_piece(&version, shard->pin_cursor, shard->pin);
        outbox_send(shard->io.out, shard->chief, ENVELOPE(STATE, state, &piece), state);
    }
}

/* Lowest chunks first, since a forward pass needs them first. */
static void send_weights(struct shard *shard, struct subscriber *subscriber, enum wish wish)
{
    struct version wanted = subscriber->wishes[wish];
    bool is_input = wanted.generation != 0 && version_equal(wanted, shard->input);
    if (!is_input && !is_open(shard, wanted)) return;
    Wire__Version version = version_to_wire(wanted);
    for (uint32_t chunk = 0; chunk < shard->chunk_count; chunk++) {
        const struct slot *slot = &shard->slots[chunk];
        struct buffer *weights = is_input ? slot->input.wire : slot->result.wire;
        if (!weights || !subscriber_awaits(subscriber, wish, chunk)) continue;
        if (!outbox_has_room(shard->io.out, subscriber->link)) return;
        subscriber_note_sent(subscriber, wish, chunk);
        Wire__Piece piece = make_piece(&version, chunk, 0);
        outbox_send(shard->io.out, subscriber->link, ENVELOPE(WEIGHTS, weights, &piece), weights);
    }
}

static void serve(struct shard *shard, struct subscriber *subscriber)
{
    /* Workers push only when told, so no push can overtake the order that opens its step. */
    if (is_open(shard, subscriber->wishes[WISH_RESULT]) && !is_open(shard, subscriber->told_open)) {
        subscriber->told_open = shard->open;
        Wire__Version open = version_to_wire(shard->open);
        outbox_send(shard->io.out, subscriber->link, ENVELOPE(ACCEPTING, accepting, &open), NULL);
    }
    send_weights(shard, subscriber, WISH_INPUT);
    send_weights(shard, subscriber, WISH_RESULT);
}

static void serve_all(struct shard *shard)
{
    for (size_t i = 0; i < shard->subscribers.count; i++) serve(shard, &shard->subscribers.items[i]);
}

static void close_step(struct shard *shard)
{
    shard->open = (struct version){0};
    for (uint32_t chunk = 0; chunk < shard->chunk_count; chunk++) {
        struct slot *slot = &shard->slots[chunk];
        parts_free(&slot->parts);
        chunk_value_drop(&slot->result);
        slot->stage = GATHERING;
    }
}

static void open_step(struct shard *shard, const Wire__Order *order)
{
    shard->open = version_from_wire(order->open);
    shard->hyper = (struct step_hyper){order->learning_rate, order->loss_scale, order->updates};
    shard->finite = true;
    shard->culprit = (struct span){0};
    shard->suspect = 0;
    shard->decay_term = shard->last_update_seconds = 0;
    shard->unfinished = 0;
    for (uint32_t chunk = 0; chunk < shard->chunk_count; chunk++) {
        struct slot *slot = &shard->slots[chunk];
        shard->unfinished += slot->owned && chunk_is_pushed(layout_of(shard, chunk));
        if (!chunk_changes(&shard->plan->chunks, chunk, shard->open.step))
            slot->result = chunk_value_share(slot->input);
    }
    if (shard->unfinished == 0) send_status(shard);
}

static void commit(struct shard *shard)
{
    shard->input = shard->open;
    for (uint32_t chunk = 0; chunk < shard->chunk_count; chunk++) {
        struct slot *slot = &shard->slots[chunk];
        chunk_value_drop(&slot->input);
        slot->input = chunk_value_share(slot->result);
    }
}

static void set_pin(struct shard *shard, uint64_t pin)
{
    shard->pin = pin;
    shard->pin_cursor = 0;
    for (uint32_t chunk = 0; chunk < shard->chunk_count; chunk++)
        buffer_replace(&shard->slots[chunk].pinned, pin ? shard->slots[chunk].input.state : NULL);
}

static bool on_order(struct shard *shard, const Wire__Order *order)
{
    struct version input = version_from_wire(order->input);
    struct version open = version_from_wire(order->open);
    if (input.generation == 0 || shard->unrestored ||
        (open.generation && open.generation != input.generation))
        return false;
    if (is_open(shard, input) && shard->unfinished == 0 && shard->finite) commit(shard);
    if (!version_equal(input, shard->input) || version_equal(input, open)) return false;
    if (order->pin != shard->pin) set_pin(shard, order->pin);
    if (!is_open(shard, open)) {
        close_step(shard);
        if (open.generation) open_step(shard, order);
    }
    serve_all(shard);
    send_pinned(shard);
    return true;
}

static void drop_everything(struct shard *shard)
{
    close_step(shard);
    set_pin(shard, 0);
    shard->input = (struct version){0};
    shard->unrestored = 0;
    for (uint32_t chunk = 0; chunk < shard->chunk_count; chunk++) {
        chunk_value_drop(&shard->slots[chunk].input);
        shard->slots[chunk].owned = false;
    }
    for (size_t i = 0; i < shard->subscribers.count; i++)
        subscriber_forget_sent(&shard->subscribers.items[i], &shard->plan->chunks);
}

static void say_share(const struct shard *shard, const Wire__Place *place)
{
    if (place->n_chunks == shard->chunk_count) return;
    size_t floats = 0;
    for (size_t i = 0; i < place->n_chunks; i++) floats += shard->plan->chunks.chunks[place->chunks[i]].count;
    log_info("holds %zu of %u chunks (%.2f MB of weights)", place->n_chunks, shard->chunk_count,
             (double)floats * sizeof(float) / 1e6);
}

static bool owns_whole_families(const struct shard *shard)
{
    for (uint32_t chunk = 0; chunk < shard->chunk_count; chunk++)
        if (shard->slots[chunk].owned != shard->slots[layout_of(shard, chunk)->source].owned) return false;
    return true;
}

static bool on_place(struct shard *shard, const Wire__Place *place)
{
    for (size_t i = 0; i < place->n_chunks; i++)
        if (place->chunks[i] >= shard->chunk_count || (i > 0 && place->chunks[i] <= place->chunks[i - 1]))
            return false;
    if (place->generation != shard->input.generation) {
        drop_everything(shard);
        shard->input = (struct version){place->generation, place->step, 0};
        for (size_t i = 0; i < place->n_chunks; i++) shard->slots[place->chunks[i]].owned = true;
        if (!owns_whole_families(shard)) {
            drop_everything(shard);
            return false;
        }
        shard->unrestored = (uint32_t)place->n_chunks;
        say_share(shard, place);
    }
    send_status(shard);
    return true;
}

static bool on_state(struct shard *shard, const struct link_event *event)
{
    const Wire__Piece *piece = event->message->state;
    if (version_from_wire(piece->version).generation != shard->input.generation) return true;
    if (piece->chunk >= shard->chunk_count || !shard->slots[piece->chunk].owned ||
        !payload_is(event, chunk_state_bytes(shard->plan, piece->chunk)))
        return false;
    struct slot *slot = &shard->slots[piece->chunk];
    if (slot->input.state) return true;
    if (!chunk_value_make(&slot->input, shard->plan, piece->chunk, event->payload))
        fail_for_memory(shard);
    else if (--shard->unrestored == 0)
        send_status(shard);
    return true;
}

static bool on_chief_message(struct shard *shard, const struct link_event *event)
{
    switch (event->message->body_case) {
    case WIRE__ENVELOPE__BODY_PLACE: return on_place(shard, event->message->place);
    case WIRE__ENVELOPE__BODY_ORDER: return on_order(shard, event->message->order);
    case WIRE__ENVELOPE__BODY_STATE: return on_state(shard, event);
    default: return false;
    }
}

void shard_on_chief(struct shard *shard, const struct link_event *event)
{
    if (event->kind == LINK_UP) {
        shard->chief = event->link;
        shard->pin_cursor = 0;
        Wire__Ready ready = WIRE__READY__INIT;
        ready.description = (char *)shard->description;
        outbox_send(shard->io.out, shard->chief, ENVELOPE(READY, ready, &ready), NULL);
    } else if (event->kind == LINK_MESSAGE) {
        if (!on_chief_message(shard, event)) reject(shard, event->link, "an order that no shard can follow");
    } else if (event->kind == LINK_ROOM) {
        send_pinned(shard);
    }
}

static void start_update(struct shard *shard, struct span group)
{
    for (uint32_t chunk = group.first; chunk < span_end(group); chunk++)
        if (shard->slots[chunk].parts.covered < shard->plan->towers) return;
    struct update *update = update_create(shard->plan, shard->open, shard->hyper, group);
    if (!update) {
        fail_for_memory(shard);
        return;
    }
    for (uint32_t i = 0; i < group.count; i++) {
        struct slot *slot = &shard->slots[group.first + i];
        update->items[i].parts = slot->parts;
        update->items[i].before = buffer_ref(slot->input.state);
        uint32_t follower = chunk_follower(&shard->plan->chunks, group.first + i, shard->open.step);
        update->items[i].follower = follower;
        update->items[i].follower_before = buffer_ref(shard->slots[follower].input.state);
        slot->parts = (struct parts){0};
        slot->stage = UPDATING;
    }
    shard->io.start_update(shard->io.context, update);
}

static bool on_push(struct shard *shard, const struct link_event *event)
{
    const Wire__Push *push = event->message->push;
    struct span node = span_from_wire(push->node);
    if (push->chunk >= shard->chunk_count || !chunk_is_pushed(layout_of(shard, push->chunk)) ||
        !tree_is_node(node, shard->plan->towers) ||
        !payload_is(event, plan_push_bytes(shard->plan, push->chunk)))
        return false;
    struct slot *slot = &shard->slots[push->chunk];
    if (!is_open(shard, version_from_wire(push->round)) || slot->stage != GATHERING) return true;
    if (!slot->owned) return false;
    struct part part = {node, event->payload, plan_rounds_push(shard->plan, push->chunk), push->sender};
    if (parts_add(&slot->parts, part, shard->plan->towers))
        start_update(shard, update_group(shard->plan, push->chunk));
    else
        fail_for_memory(shard);
    return true;
}

static bool on_want(struct shard *shard, struct subscriber *subscriber, const Wire__Want *want)
{
    if (!subscriber_on_want(subscriber, &shard->plan->chunks, want)) return false;
    serve(shard, subscriber);
    return true;
}

static void subscribe(struct shard *shard, link_id link)
{
    struct subscriber subscriber = {.link = link, .marks = calloc(shard->chunk_count, 1)};
    if (subscriber.marks && VECTOR_PUSH(&shard->subscribers, subscriber)) return;
    free(subscriber.marks);
    fail_for_memory(shard);
}

void shard_on_worker(struct shard *shard, const struct link_event *event)
{
    if (event->kind == LINK_UP) subscribe(shard, event->link);
    size_t index = 0;
    while (index < shard->subscribers.count && shard->subscribers.items[index].link != event->link) index++;
    if (index == shard->subscribers.count) return;
    struct subscriber *subscriber = &shard->subscribers.items[index];

    if (event->kind == LINK_ROOM) {
        serve(shard, subscriber);
    } else if (event->kind == LINK_DOWN) {
        free(subscriber->marks);
        VECTOR_REMOVE(&shard->subscribers, index);
    } else if (event->kind == LINK_MESSAGE) {
        const Wire__Envelope *message = event->message;
        bool sound = message->body_case == WIRE__ENVELOPE__BODY_PUSH
                         ? on_push(shard, event)
                         : message->body_case == WIRE__ENVELOPE__BODY_WANT &&
                               on_want(shard, subscriber, message->want);
        if (!sound) reject(shard, event->link, "a gradient or a request that does not fit the job");
    }
}

/* The sender of the worst value that went into a failed update. A finite one can make it overflow too. */
static uint64_t find_suspect(const struct update *update)
{
    uint64_t suspect = 0;
    float worst = -1;
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        const struct parts *parts = &update->items[i].parts;
        for (size_t j = 0; j < parts->list.count; j++) {
            float peak = part_peak(&parts->list.items[j]);
            if (peak <= worst) continue;
            worst = peak;
            suspect = parts->list.items[j].sender;
        }
    }
    return suspect;
}

static void take_results(struct shard *shard, struct update *update)
{
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        const struct update_chunk *item = &update->items[i];
        struct slot *slot = &shard->slots[update->chunks.first + i];
        slot->stage = UPDATED;
        if (!slot->result.state) slot->result = chunk_value_share(item->after);
        if (item->follower_after.state)
            shard->slots[item->follower].result = chunk_value_share(item->follower_after);
    }
    if (span_end(update->chunks) == shard->chunk_count)
        memcpy(shard->metrics, update->metrics, sizeof shard->metrics);
    shard->decay_term += update->decay_term;
    shard->last_update_seconds = update->seconds;
    if (shard->finite && !update->finite) shard->suspect = find_suspect(update);
    shard->finite &= update->finite;
    if (!shard->culprit.count) shard->culprit = update->culprit;
    shard->unfinished -= update->chunks.count;
    if (shard->unfinished == 0) send_status(shard);
    serve_all(shard);
}

void shard_on_updated(struct shard *shard, struct update *update)
{
    if (update->out_of_memory)
        fail_for_memory(shard);
    else if (is_open(shard, update->round) && shard->slots[update->chunks.first].stage == UPDATING)
        take_results(shard, update);
    update_destroy(update);
}

struct shard *shard_create(const struct plan *plan, const char *description, struct shard_io io)
{
    struct shard *shard = malloc(sizeof *shard);
    if (!shard) return NULL;
    *shard = (struct shard){.plan = plan,
                            .description = description,
                            .io = io,
                            .chunk_count = plan->chunks.count,
                            .slots = calloc(plan->chunks.count, sizeof(struct slot))};
    if (shard->slots) return shard;
    free(shard);
    return NULL;
}

void shard_destroy(struct shard *shard)
{
    if (!shard) return;
    drop_everything(shard);
    for (size_t i = 0; i < shard->subscribers.count; i++) free(shard->subscribers.items[i].marks);
    free(shard->subscribers.items);
    free(shard->slots);
    free(shard);
}
