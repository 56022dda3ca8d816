#include "client/protocol/protocol.h"

#include <stdlib.h>
#include <xxhash.h>

#include "client/protocol/batches.h"
#include "client/protocol/exchange.h"
#include "common/log.h"
#include "common/util.h"

enum { STEPS_AHEAD = 2, TIMED_TOWERS = 9, ENOUGH_TIMED_TOWERS = 3 };

/* A position in the lease: a span's index, and a unit's within it. */
struct cursor {
    size_t span;
    uint32_t offset;
};

struct protocol {
    struct protocol_config config;
    struct readiness readiness;
    link_id chief;
    struct span first_weights_owed; /* The chunks that are still to be sent. */
    struct exchange exchange;
    struct batches batches;
    double tower_seconds[TIMED_TOWERS]; /* The latest, in a ring. */
    uint64_t towers_timed;
    bool said_spare;
    bool faulty;         /* A chief has said that this worker failed an audit. */
    uint64_t first_step; /* The earliest step in which it has started a tower; or 0. */

    struct version round;      /* Of a step, the version of its result. Zeros without a lease. */
    uint64_t ticket;           /* Marks the work of this lease; see protocol.h. */
    VECTOR(struct span) spans; /* The leased units: towers in a step, slices in an evaluation. */
    struct span ahead;         /* Its likely towers in the coming steps, whose batches it fetches early. */
    float loss_scale;
    bool audited;
    uint64_t *batch_digests; /* For each tower: that of its batch, if it was started under an audit. */
    struct cursor next;      /* The first unit that the devices do not have yet. */
    struct span node;        /* The tree node of the tower that was started last. */
    uint32_t running;        /* Units that the driver has been given, and has not finished. */
    uint32_t pushed_chunks;  /* How many of the layout's chunks have a gradient to push. */
    int64_t sums_owed;     /* Still to come from the driver: one for each such chunk of each started node. */
    size_t said_delivered; /* The number of spans that the chief was last told. */
    double compute_seconds, data_wait_seconds, accounted_until;
    /* Since accounted_until: the devices that the lease has work for, and how many of those have been
     * computing or waiting for data. */
    uint32_t leased_devices, busy_devices, starved_devices;
};

const struct error worker_out_of_memory = {
    ERROR_FAILED, "this worker has run out of memory; free some, or give the job more --towers"};

static void fail_for_memory(struct protocol *p)
{
    p->config.io.fail(p->config.io.context, &worker_out_of_memory);
}

static bool has_feeders(const struct protocol *p)
{
    return p->config.layout->batch_bytes > 0;
}

static struct batch_key key_at(const struct protocol *p, struct cursor at)
{
    uint32_t unit = p->spans.items[at.span].first + at.offset;
    if (round_recomputed_batch(p->round))
        return (struct batch_key){SPLIT_TRAIN, round_recomputed_batch(p->round), unit};
    return round_is_eval(p->round) ? (struct batch_key){SPLIT_VAL, 0, unit}
                                   : (struct batch_key){SPLIT_TRAIN, p->round.step, unit};
}

static struct cursor next_unit(const struct protocol *p, struct cursor at)
{
    return at.offset + 1 < p->spans.items[at.span].count ? (struct cursor){at.span, at.offset + 1}
                                                         : (struct cursor){at.span + 1, 0};
}

static void note_for_audits(struct protocol *p, struct batch_key key, const struct buffer *batch)
{
    if (!p->first_step || p->round.step < p->first_step) p->first_step = p->round.step;
    if (p->audited && batch)
        p->batch_digests[key.unit] = XXH3_64bits_withSeed(batch->data, batch->bytes, key.unit);
}

/* Hands the driver the lease's units in order, up to the first that lacks its weights or its batch. */
static void start_towers(struct protocol *p)
{
    struct weight_set *weights = exchange_input(&p->exchange);
    for (; weights && p->next.span < p->spans.count; p->next = next_unit(p, p->next)) {
        struct batch_key key = key_at(p, p->next);
        struct buffer *batch = has_feeders(p) ? batches_take(&p->batches, key) : NULL;
        if (has_feeders(p) && !batch) return;
        if (key.split == SPLIT_TRAIN && (p->next.offset == 0 || key.unit == span_end(p->node))) {
            struct span rest = {key.unit, p->spans.items[p->next.span].count - p->next.offset};
            p->node = tree_first_node(rest, p->config.layout->towers);
            p->sums_owed += p->pushed_chunks;
        }
        if (key.split == SPLIT_TRAIN) note_for_audits(p, key, batch);
        p->running++;
        p->config.io.run(
            p->config.io.context,
            &(struct tower_work){.ticket = p->ticket,
                                 .key = key,
                                 .node = p->node,
                                 .steps_done = p->round.step - !round_is_eval(p->round),
                                 .following = p->spans.items[p->next.span].count - p->next.offset - 1,
                                 .ahead = p->ahead,
                                 .weights = weights,
                                 .batch = batch,
                                 .loss_scale = p->loss_scale});
        buffer_unref(batch);
    }
}

static void fetch_batches(struct protocol *p, double now)
{
    if (!has_feeders(p)) return;
    struct batch_key keys[MAX_BATCH_REQUESTS];
    uint32_t room = p->batches.capacity - MIN_OF(p->running, p->batches.capacity);
    uint32_t count = 0;
    for (struct cursor at = p->next; at.span < p->spans.count && count < room; at = next_unit(p, at))
        keys[count++] = key_at(p, at);
    /* One recomputing round follows another, and will probably lease it the same towers. */
    uint32_t recomputed = round_recomputed_batch(p->round);
    for (struct cursor at = {0}; recomputed && recomputed < p->config.layout->recomputed_batches &&
                                 at.span < p->spans.count && count < room;
         at = next_unit(p, at))
        keys[count++] = (struct batch_key){SPLIT_TRAIN, recomputed + 1, key_at(p, at).unit};
    uint64_t last_step = recomputed ? 0 : MIN_OF(p->round.step + STEPS_AHEAD, p->config.layout->total_steps);
    for (uint64_t step = p->round.step + 1; step <= last_step; step++)
        for (uint32_t unit = p->ahead.first; unit < span_end(p->ahead) && count < room; unit++)
            keys[count++] = (struct batch_key){SPLIT_TRAIN, step, unit};
    batches_want(&p->batches, keys, count, now);
}

/* A median, so that one hiccup does not cost a worker its towers. 0 while too little is known. */
static double usual_tower_seconds(const struct protocol *p)
{
    size_t count = MIN_OF(p->towers_timed, TIMED_TOWERS);
    double median = 0;
    for (size_t i = 0; count >= ENOUGH_TIMED_TOWERS && i < count; i++) {
        size_t shorter = 0;
        for (size_t j = 0; j < count; j++) shorter += p->tower_seconds[j] < p->tower_seconds[i];
        if (shorter <= (count - 1) / 2) median = MAX_OF(median, p->tower_seconds[i]);
    }
    return median;
}

/* Once the whole lease is computed and pushed, tells the chief its number of spans. Reports 0 whenever sums
 * wait to be sent, as they all do again after a link to a shard has broken. */
static void send_status_if_changed(struct protocol *p)
{
    bool all_sent = exchange_all_sent(&p->exchange);
    bool computed = p->next.span == p->spans.count && p->running == 0;
    size_t delivered = all_sent ? (computed ? p->spans.count : p->said_delivered) : 0;
    if (delivered == p->said_delivered) return;
    p->said_delivered = delivered;
    Wire__Version round = version_to_wire(p->round);
    Wire__WorkerStatus status = WIRE__WORKER_STATUS__INIT;
    status.round = &round;
    status.spans_delivered = (uint32_t)delivered;
    status.compute_seconds = p->compute_seconds;
    status.data_wait_seconds = p->data_wait_seconds;
    status.seconds_per_tower = usual_tower_seconds(p);
    outbox_send(p->config.io.out, p->chief, ENVELOPE(WORKER_STATUS, worker_status, &status), NULL);
}

/* A device that has its weights and a tower to do, yet is idle, waits for data. */
static void account_for_time(struct protocol *p, double now)
{
    if (p->leased_devices) {
        p->compute_seconds += (now - p->accounted_until) * p->busy_devices / p->leased_devices;
        p->data_wait_seconds += (now - p->accounted_until) * p->starved_devices / p->leased_devices;
    }
    uint32_t units = 0;
    for (size_t i = 0; i < p->spans.count; i++) units += p->spans.items[i].count;
    p->accounted_until = now;
    p->leased_devices = MIN_OF(units, p->config.devices);
    p->busy_devices = MIN_OF(p->running, p->leased_devices);
    p->starved_devices = p->next.span < p->spans.count && exchange_input(&p->exchange)
                             ? p->leased_devices - p->busy_devices
                             : 0;
}

/* Does whatever the last event has made possible. */
static void advance(struct protocol *p, double now)
{
    start_towers(p);
    account_for_time(p, now);
    fetch_batches(p, now);
    send_status_if_changed(p);
}

static void drop_lease(struct protocol *p)
{
    if (p->config.io.cancel) p->config.io.cancel(p->config.io.context);
    p->ticket++;
    p->sums_owed = 0;
    p->round = (struct version){0};
    p->spans.count = p->said_delivered = p->running = p->leased_devices = 0;
    p->compute_seconds = p->data_wait_seconds = 0;
    p->next = (struct cursor){0};
    p->ahead = (struct span){0};
}

static bool on_roster(struct protocol *p, const Wire__Roster *roster)
{
    if (!exchange_roster_is_valid(&p->exchange, roster)) return false;
    if (roster->generation != p->exchange.generation) {
        drop_lease(p);
        if (!exchange_begin_generation(&p->exchange, roster)) fail_for_memory(p);
    }
    exchange_follow_moves(&p->exchange, roster);
    return batches_on_roster(&p->batches, roster);
}

static bool lies_within(struct span span, uint32_t units)
{
    return span.first <= units && span.count <= units - span.first;
}

static bool lease_is_valid(const struct protocol *p, const Wire__Lease *lease)
{
    const struct layout *layout = p->config.layout;
    struct version round = version_from_wire(lease->round);
    struct version input = version_from_wire(lease->input);
    uint32_t units = round_is_eval(round) ? layout->eval_slices : layout->towers;
    bool is_step = !round_is_eval(round) && !round_recomputed_batch(round);
    if (round.generation != p->exchange.generation || input.generation != round.generation ||
        round.step > layout->total_steps || (is_step && round.step <= input.step) ||
        round_recomputed_batch(round) > layout->recomputed_batches ||
        !lies_within(span_from_wire(lease->ahead), layout->towers) || lease->n_spans > MAX_LEASE_SPANS ||
        (version_equal(round, p->round) && lease->n_spans < p->spans.count))
        return false;
    for (size_t i = 0; i < lease->n_spans; i++) {
        struct span span = span_from_wire(lease->spans[i]);
        if (!span.count || !lies_within(span, units)) return false;
        for (size_t j = 0; j < i; j++)
            if (span.first < span_end(span_from_wire(lease->spans[j])) &&
                lease->spans[j]->first < span_end(span))
                return false;
    }
    return true;
}

static void say_if_spare(struct protocol *p)
{
    if (round_is_eval(p->round) || p->spans.count || p->said_spare || p->faulty) return;
    p->said_spare = true;
    log_info("standing by as a hot spare: the job's %u towers would be done no sooner with this worker",
             p->config.layout->towers);
}

static bool on_lease(struct protocol *p, const Wire__Lease *lease)
{
    const struct version none = {0};
    struct version round = version_from_wire(lease->round);
    if (lease->faulty && !p->faulty)
        log_warning("this worker has failed an audit, and gets no more work; the chief's log says why");
    p->faulty = lease->faulty;
    if (!round.generation) {
        drop_lease(p);
        return true;
    }
    if (!lease_is_valid(p, lease)) return false;
    bool fresh = !version_equal(round, p->round);
    if (fresh) drop_lease(p);
    p->round = round;
    p->said_delivered = 0; /* A repeated lease asks for the status again. */
    p->loss_scale = lease->loss_scale;
    p->audited = lease->audited;
    p->ahead = span_from_wire(lease->ahead);
    bool ok = true;
    if (p->spans.count == 0) { /* Otherwise the round has begun, and this lease only adds spans. */
        /* A spare fetches no weights. But a worker that is idle only in this round keeps its weights, since
         * it has towers in the next step. */
        bool works = lease->n_spans > 0;
        ok = exchange_begin_round(&p->exchange,
                                  works || p->ahead.count ? version_from_wire(lease->input) : none,
                                  works && !round_is_eval(round) ? round : none);
    }
    for (size_t i = p->spans.count; ok && i < lease->n_spans; i++)
        ok = VECTOR_PUSH(&p->spans, span_from_wire(lease->spans[i]));
    if (!ok) fail_for_memory(p);
    say_if_spare(p);
    return true;
}

static void send_ready(struct protocol *p)
{
    const struct readiness *readiness = &p->readiness;
    Wire__Ready ready =
        ready_to_wire(readiness->description ? readiness->description : "", readiness->layout_digest);
    ready.devices = p->config.devices;
    ready.impure = p->config.impure;
    ready.faulty = p->faulty;
    if (readiness->engines) ready.engines = (char *)readiness->engines;
    outbox_send(p->config.io.out, p->chief, ENVELOPE(READY, ready, &ready), NULL);
}

void protocol_set_readiness(struct protocol *p, struct readiness readiness)
{
    p->readiness = readiness;
}

void protocol_release_weights(struct protocol *p, uint64_t weights_id)
{
    exchange_release_input(&p->exchange, weights_id);
}

/* Sends the chunks that the chief has asked for, while the link has room. */
static void send_first_weights(struct protocol *p)
{
    struct buffer *flat = p->config.first_weights;
    while (p->first_weights_owed.count > 0 && outbox_has_room(p->config.io.out, p->chief)) {
        Wire__Piece piece = WIRE__PIECE__INIT;
        piece.chunk = p->first_weights_owed.first + --p->first_weights_owed.count;
        const struct chunk *chunk = &p->config.layout->chunks[piece.chunk];
        struct buffer *values =
            buffer_slice(flat, chunk->offset * sizeof(float), chunk->count * sizeof(float));
        if (!values) {
            fail_for_memory(p);
            return;
        }
        outbox_send(p->config.io.out, p->chief, ENVELOPE(FIRST_WEIGHTS, first_weights, &piece), values);
        buffer_unref(values);
    }
}

static bool on_first_weights_request(struct protocol *p, struct span chunks)
{
    bool valid =
        p->config.first_weights && (uint64_t)chunks.first + chunks.count <= p->config.layout->chunk_count;
    if (valid) p->first_weights_owed = chunks;
    return valid;
}

static bool on_message(struct protocol *p, const Wire__Envelope *message)
{
    switch (message->body_case) {
    case WIRE__ENVELOPE__BODY_ROSTER: return on_roster(p, message->roster);
    case WIRE__ENVELOPE__BODY_LEASE: return on_lease(p, message->lease);
    case WIRE__ENVELOPE__BODY_FIRST_WEIGHTS_REQUEST:
        return on_first_weights_request(p, span_from_wire(message->first_weights_request));
    default: return false;
    }
}

void protocol_on_chief(struct protocol *p, const struct link_event *event, double now)
{
    if (event->kind == LINK_UP) { /* The worker has joined, and has prepared for the job. */
        p->chief = event->link;
        send_ready(p);
    } else if (event->kind == LINK_DOWN) {
        /* The chief has given these towers to others, and will lease afresh. */
        drop_lease(p);
        p->first_weights_owed.count = 0;
    } else if (event->kind == LINK_MESSAGE && !on_message(p, event->message)) {
        p->config.io.out->reject(p->config.io.out->context, event->link,
                                 "a lease or roster that does not fit the job");
    }
    send_first_weights(p);
    advance(p, now);
}

/* The chief knows the peer's name, and its log is the one that users read. */
static void complain(struct protocol *p, uint64_t peer, const char *refusal)
{
    Wire__Complaint complaint = WIRE__COMPLAINT__INIT;
    complaint.peer = peer;
    complaint.refusal = (char *)refusal;
    outbox_send(p->config.io.out, p->chief, ENVELOPE(COMPLAINT, complaint, &complaint), NULL);
}

static void on_hung_feeder(void *protocol, uint64_t feeder)
{
    complain(protocol, feeder, "");
}

static bool check_batch(void *protocol, struct buffer *batch)
{
    const struct protocol *p = protocol;
    return p->config.io.check_batch(p->config.io.context, batch);
}

void protocol_on_peer(struct protocol *p, const struct link_event *event, double now)
{
    if (event->kind == LINK_REFUSED) complain(p, event->callee, event->reason);
    if (!exchange_on_link(&p->exchange, event, now)) {
        struct buffer *batch = batches_on_link(&p->batches, event, now);
        if (batch && p->config.io.on_batch) p->config.io.on_batch(p->config.io.context, batch);
    }
    advance(p, now);
}

static void send_slice(struct protocol *p, const struct tower_result *done)
{
    Wire__Version round = version_to_wire(p->round);
    Wire__SliceResult result = WIRE__SLICE_RESULT__INIT;
    result.round = &round;
    result.slice = done->unit;
    result.n_metrics = METRIC_SLOTS;
    result.metrics = (double *)done->metrics.slots;
    result.n_tallies = done->tally_count;
    result.tallies = (uint32_t *)done->tallies;
    outbox_send(p->config.io.out, p->chief, ENVELOPE(SLICE_RESULT, slice_result, &result), NULL);
}

static bool is_leased(const struct protocol *p, struct span units)
{
    for (size_t i = 0; i < p->spans.count; i++)
        if (lies_within(units, span_end(p->spans.items[i])) && units.first >= p->spans.items[i].first)
            return true;
    return false;
}

bool protocol_on_sum(struct protocol *p, uint64_t ticket, struct span node, uint32_t chunk,
                     struct buffer *values)
{
    bool current = ticket == p->ticket;
    if (!current || round_is_eval(p->round) || !tree_is_node(node, p->config.layout->towers) ||
        !is_leased(p, node)) {
        buffer_unref(values);
        return !current;
    }
    p->sums_owed--;
    struct sum sum = {node, chunk, values, .audited = p->audited, .first_step = p->first_step};
    for (uint32_t tower = node.first; p->audited && tower < span_end(node); tower++)
        sum.batches += p->batch_digests[tower];
    if (!exchange_push(&p->exchange, sum)) fail_for_memory(p);
    return true;
}

bool protocol_on_result(struct protocol *p, const struct tower_result *result, double now)
{
    if (result->ticket != p->ticket) return true;
    if (p->running == 0 || !is_leased(p, (struct span){result->unit, 1})) return false;
    if (p->running == 1 && p->next.span == p->spans.count && p->sums_owed > 0) return false;
    p->running--;
    if (round_is_eval(p->round))
        send_slice(p, result);
    else
        p->tower_seconds[p->towers_timed++ % TIMED_TOWERS] = result->seconds;
    advance(p, now);
    return true;
}

void protocol_on_tick(struct protocol *p, double now)
{
    exchange_on_tick(&p->exchange, now);
    batches_on_tick(&p->batches, now);
    fetch_batches(p, now);
}

struct protocol *protocol_create(const struct protocol_config *config)
{
    struct protocol *p = calloc(1, sizeof *p);
    if (p) p->batch_digests = calloc(config->layout->towers, sizeof *p->batch_digests);
    if (!p || !p->batch_digests) {
        free(p);
        return NULL;
    }
    p->config = *config;
    for (uint32_t i = 0; i < config->layout->chunk_count; i++)
        p->pushed_chunks += chunk_is_pushed(&config->layout->chunks[i]);
    p->exchange = (struct exchange){.layout = config->layout,
                                    .out = config->io.out,
                                    .identity = config->identity,
                                    .on_weights = config->io.on_weights,
                                    .context = config->io.context};
    batches_init(&p->batches, config->layout, config->io.out, config->identity, config->devices);
    p->batches.on_hung = on_hung_feeder;
    p->batches.check = config->io.check_batch ? check_batch : NULL;
    p->batches.context = p;
    return p;
}

void protocol_destroy(struct protocol *p)
{
    if (!p) return;
    exchange_reset(&p->exchange);
    batches_free(&p->batches);
    free(p->spans.items);
    free(p->batch_digests);
    free(p);
}
