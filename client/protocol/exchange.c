#include "client/protocol/exchange.h"

#include <stdlib.h>
#include <string.h>

#include "common/settings/cluster.h"

static void drop_sums(struct shard_peer *shard)
{
    for (size_t i = 0; i < shard->sums.count; i++) buffer_unref(shard->sums.items[i].values);
    shard->sums.count = shard->sent = 0;
}

static void drop_weights(struct held_weights *held)
{
    weight_set_unref(held->set);
    *held = (struct held_weights){0};
}

void exchange_reset(struct exchange *exchange)
{
    for (size_t i = 0; i < exchange->shard_count; i++) {
        exchange->out->hang_up(exchange->out->context, exchange->shards[i].callee.address.identity);
        drop_sums(&exchange->shards[i]);
        free(exchange->shards[i].sums.items);
    }
    drop_weights(&exchange->input);
    drop_weights(&exchange->result);
    weight_set_unref(exchange->frozen);
    free(exchange->missing);
    free(exchange->shards);
    free(exchange->owners);
    *exchange = (struct exchange){.layout = exchange->layout,
                                  .out = exchange->out,
                                  .identity = exchange->identity,
                                  .on_weights = exchange->on_weights,
                                  .context = exchange->context};
}

bool exchange_roster_is_valid(const struct exchange *exchange, const Wire__Roster *roster)
{
    if (!roster->generation) return true;
    if (roster->n_shards > MAX_SHARDS || roster->n_owners != exchange->layout->chunk_count) return false;
    for (size_t i = 0; i < roster->n_owners; i++)
        if (roster->owners[i] >= roster->n_shards) return false;
    struct address address;
    for (size_t i = 0; i < roster->n_shards; i++)
        if (!address_from_wire(&address, roster->shards[i])) return false;
    return true;
}

/* Sizes the shared memory of a link to a shard. A share of the towers splits into at most two tree nodes of
 * each size, and each node is a whole gradient. A worker holds two versions of the weights, and its devices
 * may still be reading a third. */
static struct link_load shard_load(const struct layout *layout)
{
    size_t model_bytes = layout->floats * sizeof(float), nodes = 1;
    for (uint32_t size = 2; size < layout->towers; size *= 2) nodes += 2;
    return (struct link_load){.to_callee = nodes * model_bytes, .to_caller = 3 * model_bytes};
}

bool exchange_begin_generation(struct exchange *exchange, const Wire__Roster *roster)
{
    exchange_reset(exchange);
    if (!roster->generation) return true;
    exchange->shards = calloc(roster->n_shards, sizeof *exchange->shards);
    exchange->owners = calloc(roster->n_owners, sizeof *exchange->owners);
    exchange->missing = calloc(roster->n_owners, sizeof *exchange->missing);
    exchange->frozen = weight_set_create(exchange->layout->chunk_count);
    if (!exchange->shards || !exchange->owners || !exchange->missing || !exchange->frozen) return false;
    exchange->generation = roster->generation;
    exchange->shard_count = roster->n_shards;
    memcpy(exchange->owners, roster->owners, roster->n_owners * sizeof *exchange->owners);
    for (size_t i = 0; i < roster->n_shards; i++) {
        struct callee *callee = &exchange->shards[i].callee;
        *callee =
            (struct callee){.service = WIRE__SERVICE__SERVICE_SHARD, .load = shard_load(exchange->layout)};
        if (address_from_wire(&callee->address, roster->shards[i])) callee_dial(callee, exchange->out);
    }
    return true;
}

static void send_subscription(struct exchange *exchange, const struct shard_peer *shard)
{
    Wire__Version input = version_to_wire(exchange->input.version);
    Wire__Version result = version_to_wire(exchange->result.version);
    Wire__Subscription subscription = WIRE__SUBSCRIPTION__INIT;
    subscription.input = &input;
    subscription.result = &result;
    subscription.missing = exchange->missing;
    const struct weight_set *set = exchange->input.set;
    for (uint32_t chunk = 0; set && set->missing && chunk < set->chunk_count; chunk++)
        if (!set->chunks[chunk] && &exchange->shards[exchange->owners[chunk]] == shard)
            subscription.missing[subscription.n_missing++] = chunk;
    outbox_send(exchange->out, shard->link, ENVELOPE(SUBSCRIPTION, subscription, &subscription), NULL);
}

/* Adds a chunk to a set that lacks it, and tells the driver. `set` may be NULL. */
static void add_chunk(struct exchange *exchange, struct weight_set *set, uint32_t chunk,
                      struct buffer *values)
{
    if (!set || set->chunks[chunk]) return;
    weight_set_put(set, chunk, values);
    if (exchange->on_weights) exchange->on_weights(exchange->context, chunk, values);
}

/* Fills in a chunk from what the worker has already, so that no shard need send it: the input gets a frozen
 * chunk, and the result gets the input's chunk if this step does not change it. */
static void carry_over(struct exchange *exchange, uint32_t chunk)
{
    const struct held_weights *input = &exchange->input, *result = &exchange->result;
    if (exchange->frozen->chunks[chunk])
        add_chunk(exchange, input->set, chunk, exchange->frozen->chunks[chunk]);
    if (input->set && result->set && input->set->chunks[chunk] &&
        !chunk_changes(&exchange->layout->chunks[chunk], result->version.step))
        weight_set_put(result->set, chunk, input->set->chunks[chunk]);
}

/* Gives `held` the set for a version: the present input's or result's if it is one of those, or else an empty
 * one. A version of zeros gets no set. False when memory is short. */
static bool hold_version(struct exchange *exchange, struct held_weights *held, struct version version)
{
    *held = (struct held_weights){.version = version};
    if (!version.generation) return true;
    if (version_equal(version, exchange->input.version)) held->set = exchange->input.set;
    if (version_equal(version, exchange->result.version)) held->set = exchange->result.set;
    held->set = held->set ? weight_set_ref(held->set) : weight_set_create(exchange->layout->chunk_count);
    return held->set != NULL;
}

bool exchange_begin_round(struct exchange *exchange, struct version input, struct version result)
{
    struct held_weights next_input = {0};
    struct held_weights next_result = {0};
    bool held = hold_version(exchange, &next_input, input);
    drop_weights(&exchange->input); /* It may have been released, so it must not become a result. */
    held = held && hold_version(exchange, &next_result, result);
    drop_weights(&exchange->result);
    exchange->input = next_input;
    exchange->result = next_result;
    for (uint32_t chunk = 0; chunk < exchange->layout->chunk_count; chunk++) carry_over(exchange, chunk);
    for (size_t i = 0; i < exchange->shard_count; i++) {
        drop_sums(&exchange->shards[i]);
        send_subscription(exchange, &exchange->shards[i]);
    }
    return held;
}

/* Sends nothing until the shard accepts this round, and pauses while the link is full. */
static void send_sums(struct exchange *exchange, struct shard_peer *shard)
{
    if (!version_equal(shard->accepting, exchange->result.version)) return;
    Wire__Version round = version_to_wire(exchange->result.version);
    for (; shard->sent < shard->sums.count && outbox_has_room(exchange->out, shard->link); shard->sent++) {
        const struct sum *sum = &shard->sums.items[shard->sent];
        Wire__Span node = span_to_wire(sum->node);
        Wire__Push push = WIRE__PUSH__INIT;
        push.round = &round;
        push.node = &node;
        push.chunk = sum->chunk;
        push.sender = exchange->identity;
        Wire__Audited audited = WIRE__AUDITED__INIT;
        audited.batches = sum->batches;
        audited.first_step = sum->first_step;
        push.audited = sum->audited ? &audited : NULL;
        outbox_send(exchange->out, shard->link, ENVELOPE(PUSH, push, &push), sum->values);
    }
}

bool exchange_push(struct exchange *exchange, struct sum sum)
{
    struct shard_peer *shard = &exchange->shards[exchange->owners[sum.chunk]];
    if (!VECTOR_PUSH(&shard->sums, sum)) {
        buffer_unref(sum.values);
        return false;
    }
    send_sums(exchange, shard);
    return true;
}

/* Takes one chunk from a shard. False if the message is invalid. */
static bool receive_weights(struct exchange *exchange, const struct link_event *event)
{
    const struct layout *layout = exchange->layout;
    const Wire__Piece *piece = event->message->weights;
    if (piece->chunk >= layout->chunk_count) return false;
    const struct chunk *chunk = &layout->chunks[piece->chunk];
    if (!payload_is(event, chunk_weights_bytes(layout, chunk))) return false;
    struct version version = version_from_wire(piece->version);
    if (version.generation != exchange->generation) return true;
    if (chunk->role == CHUNK_CONSTANT) weight_set_put(exchange->frozen, piece->chunk, event->payload);
    if (version_equal(version, exchange->input.version))
        add_chunk(exchange, exchange->input.set, piece->chunk, event->payload);
    if (version_equal(version, exchange->result.version))
        add_chunk(exchange, exchange->result.set, piece->chunk, event->payload);
    carry_over(exchange, piece->chunk);
    return true;
}

static void lose_link(struct shard_peer *shard)
{
    shard->link = 0;
    shard->accepting = (struct version){0};
    shard->sent = 0; /* Any of the sums may have been lost, so the next link sends them all. */
}

static void back_off(struct exchange *exchange, struct shard_peer *shard, double now)
{
    callee_back_off(&shard->callee, exchange->out, now);
    lose_link(shard);
}

void exchange_follow_moves(struct exchange *exchange, const Wire__Roster *roster)
{
    for (size_t i = 0; i < exchange->shard_count && i < roster->n_shards; i++) {
        struct callee *callee = &exchange->shards[i].callee;
        struct address address;
        if (!address_from_wire(&address, roster->shards[i]) || address.identity != callee->address.identity ||
            strcmp(address.host, callee->address.host) == 0)
            continue;
        exchange->out->hang_up(exchange->out->context, address.identity);
        lose_link(&exchange->shards[i]);
        callee->address = address;
        callee_dial(callee, exchange->out);
    }
}

void exchange_on_tick(struct exchange *exchange, double now)
{
    for (size_t i = 0; i < exchange->shard_count; i++)
        callee_on_tick(&exchange->shards[i].callee, exchange->out, now);
}

bool exchange_on_link(struct exchange *exchange, const struct link_event *event, double now)
{
    size_t index = 0;
    while (index < exchange->shard_count && exchange->shards[index].callee.address.identity != event->callee)
        index++;
    if (index == exchange->shard_count) return false;
    struct shard_peer *shard = &exchange->shards[index];
    if (event->kind == LINK_UP) {
        shard->link = event->link;
        send_subscription(exchange, shard);
    } else if (event->kind == LINK_DOWN) {
        lose_link(shard);
    } else if (event->kind == LINK_REFUSED) {
        back_off(exchange, shard, now);
    } else if (event->kind == LINK_ROOM) {
        send_sums(exchange, shard);
    } else if (event->message->body_case == WIRE__ENVELOPE__BODY_ACCEPTING) {
        shard->accepting = version_from_wire(event->message->accepting);
        send_sums(exchange, shard);
    } else if (event->message->body_case != WIRE__ENVELOPE__BODY_WEIGHTS ||
               !receive_weights(exchange, event)) {
        exchange->out->reject(exchange->out->context, event->link, "weights that do not fit the job");
        back_off(exchange, shard, now);
    }
    return true;
}

void exchange_release_input(struct exchange *exchange, uint64_t set_id)
{
    struct weight_set *set = exchange_input(exchange);
    struct buffer *empty = set && set->id == set_id ? buffer_create(0) : NULL;
    /* The others may be carried over to the result. */
    for (uint32_t chunk = 0; empty && chunk < set->chunk_count; chunk++)
        if (exchange->layout->chunks[chunk].role == CHUNK_TRAINED) buffer_replace(&set->chunks[chunk], empty);
    buffer_unref(empty);
}

struct weight_set *exchange_input(const struct exchange *exchange)
{
    return exchange->input.set && exchange->input.set->missing == 0 ? exchange->input.set : NULL;
}

bool exchange_all_sent(const struct exchange *exchange)
{
    for (size_t i = 0; i < exchange->shard_count; i++)
        if (exchange->shards[i].sent < exchange->shards[i].sums.count) return false;
    return true;
}
