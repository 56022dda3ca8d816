#include "worker/protocol/protocol.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "worker/protocol/batches.h"
#include "worker/protocol/exchange.h"

enum { STEPS_AHEAD = 2, TIMED_TOWERS = 9, ENOUGH_TIMED_TOWERS = 3 };

/* A place in the lease: a span's index, and a unit's within it. */
struct cursor {
    size_t span;
    uint32_t offset;
};

struct protocol {
    struct protocol_config config;
    const char *engines; /* NULL without GPUs. */
    link_id chief;
    struct exchange exchange;
    struct batches batches;
    double tower_seconds[TIMED_TOWERS]; /* The latest, in a ring. */
    uint64_t towers_timed;
    bool said_spare;

    struct version round; /* Zeros without a lease. */
    uint64_t ticket;
    VECTOR(struct span) spans;
    struct span ahead;
    float loss_scale;
    struct cursor next; /* The first unit that the devices do not have yet. */
    struct span node;   /* That of the last tower that they were given. */
    uint32_t running;
    size_t said_delivered;
    double compute_seconds, data_wait_seconds, accounted_until;
    uint32_t busy_share, starved_share, shares; /* Of its devices, since then. */
};

static void fail_for_memory(struct protocol *p)
{
    struct error err;
    error_fail(&err, "this worker has run out of memory; free some, or give the job more --towers");
    p->config.io.fail(p->config.io.context, &err);
}

static struct batch_key key_at(const struct protocol *p, struct cursor at)
{
    uint32_t unit = p->spans.items[at.span].first + at.offset;
    return round_is_eval(p->round) ? (struct batch_key){SPLIT_VAL, 0, unit}
                                   : (struct batch_key){SPLIT_TRAIN, p->round.step, unit};
}

static struct cursor after(const struct protocol *p, struct cursor at)
{
    return at.offset + 1 < p->spans.items[at.span].count ? (struct cursor){at.span, at.offset + 1}
                                                         : (struct cursor){at.span + 1, 0};
}

static void start_towers(struct protocol *p)
{
    struct weight_set *weights = exchange_input(&p->exchange);
    for (; weights && p->next.span < p->spans.count; p->next = after(p, p->next)) {
        struct batch_key key = key_at(p, p->next);
        struct buffer *batch = batches_take(&p->batches, key);
        if (!batch) return;
        if (key.split == SPLIT_TRAIN && (p->next.offset == 0 || key.unit == span_end(p->node))) {
            struct span rest = {key.unit, p->spans.items[p->next.span].count - p->next.offset};
            p->node = tree_first_node(rest, p->config.layout->towers);
        }
        p->running++;
        p->config.io.run(p->config.io.context, &(struct device_task){.ticket = p->ticket,
                                                                     .key = key,
                                                                     .node = p->node,
                                                                     .weights = weights,
                                                                     .batch = batch,
                                                                     .loss_scale = p->loss_scale});
        buffer_unref(batch);
    }
}

static void fetch_batches(struct protocol *p, double now)
{
    struct batch_key keys[MAX_BATCH_REQUESTS];
    uint32_t room = p->batches.capacity - MIN_OF(p->running, p->batches.capacity);
    uint32_t count = 0;
    for (struct cursor at = p->next; at.span < p->spans.count && count < room; at = after(p, at))
        keys[count++] = key_at(p, at);
    uint64_t last_step = MIN_OF(p->round.step + STEPS_AHEAD, p->config.layout->total_steps);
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

/* A broken link to a shard takes the word back. */
static void report(struct protocol *p)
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
    if (p->shares) {
        p->compute_seconds += (now - p->accounted_until) * p->busy_share / p->shares;
        p->data_wait_seconds += (now - p->accounted_until) * p->starved_share / p->shares;
    }
    uint32_t units = 0;
    for (size_t i = 0; i < p->spans.count; i++) units += p->spans.items[i].count;
    p->accounted_until = now;
    p->shares = MIN_OF(units, p->config.devices);
    p->busy_share = MIN_OF(p->running, p->shares);
    p->starved_share =
        p->next.span < p->spans.count && exchange_input(&p->exchange) ? p->shares - p->busy_share : 0;
}

static void advance(struct protocol *p, double now)
{
    start_towers(p);
    account_for_time(p, now);
    fetch_batches(p, now);
    report(p);
}

static void drop_lease(struct protocol *p)
{
    if (p->config.io.cancel) p->config.io.cancel(p->config.io.context);
    p->ticket++;
    p->round = (struct version){0};
    p->spans.count = p->said_delivered = p->running = p->shares = 0;
    p->compute_seconds = p->data_wait_seconds = 0;
    p->next = (struct cursor){0};
    p->ahead = (struct span){0};
}

static bool on_roster(struct protocol *p, const Wire__Roster *roster)
{
    if (!exchange_roster_is_sound(&p->exchange, roster)) return false;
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

static bool lease_is_sound(const struct protocol *p, const Wire__Lease *lease)
{
    const struct layout *layout = p->config.layout;
    struct version round = version_from_wire(lease->round);
    struct version input = version_from_wire(lease->input);
    uint32_t units = round_is_eval(round) ? layout->eval_slices : layout->towers;
    if (round.generation != p->exchange.generation || input.generation != round.generation ||
        round.step > layout->total_steps || (!round_is_eval(round) && round.step <= input.step) ||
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
    if (round_is_eval(p->round) || p->spans.count || p->said_spare) return;
    p->said_spare = true;
    log_info("standing by as a hot spare: the job's %u towers would be done no sooner with this worker",
             p->config.layout->towers);
}

static bool on_lease(struct protocol *p, const Wire__Lease *lease)
{
    const struct version none = {0};
    struct version round = version_from_wire(lease->round);
    if (!round.generation) {
        drop_lease(p);
        return true;
    }
    if (!lease_is_sound(p, lease)) return false;
    bool fresh = !version_equal(round, p->round);
    if (fresh) drop_lease(p);
    p->round = round;
    p->said_delivered = 0; /* A repeated lease asks to hear it again. */
    p->loss_scale = lease->loss_scale;
    p->ahead = span_from_wire(lease->ahead);
    bool ok = true;
    if (p->spans.count == 0) {
        /* A spare fetches no weights; one that has towers in the next step keeps them through an evaluation.
         */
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
    Wire__Ready ready = ready_to_wire(p->config.description, p->config.layout->digest);
    ready.devices = p->config.devices;
    if (p->engines) ready.engines = (char *)p->engines;
    outbox_send(p->config.io.out, p->chief, ENVELOPE(READY, ready, &ready), NULL);
}

void protocol_set_engines(struct protocol *p, const char *engines)
{
    p->engines = engines;
}

void protocol_on_chief(struct protocol *p, const struct link_event *event, double now)
{
    const Wire__Envelope *message = event->message;
    if (event->kind == LINK_UP) {
        p->chief = event->link;
        send_ready(p);
    } else if (event->kind == LINK_DOWN) {
        /* The chief has given these towers to others, and will lease afresh. */
        drop_lease(p);
    } else if (event->kind == LINK_MESSAGE) {
        bool sound = message->body_case == WIRE__ENVELOPE__BODY_ROSTER
                         ? on_roster(p, message->roster)
                         : message->body_case == WIRE__ENVELOPE__BODY_LEASE && on_lease(p, message->lease);
        if (!sound)
            p->config.io.out->reject(p->config.io.out->context, event->link,
                                     "a lease or roster that does not fit the job");
    }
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

void protocol_on_peer(struct protocol *p, const struct link_event *event, double now)
{
    if (event->kind == LINK_REFUSED) complain(p, event->callee, event->reason);
    if (!exchange_on_link(&p->exchange, event, now)) {
        struct buffer *batch = batches_on_link(&p->batches, event, now);
        if (batch && p->config.io.preload_batch) p->config.io.preload_batch(p->config.io.context, batch);
    }
    advance(p, now);
}

static void send_slice(struct protocol *p, const struct device_event *event)
{
    Wire__Version round = version_to_wire(p->round);
    Wire__SliceResult result = WIRE__SLICE_RESULT__INIT;
    result.round = &round;
    result.slice = event->unit;
    struct metric_sums metrics = eval_counts_to_sums(&event->counts);
    result.n_metrics = METRIC_SLOTS;
    result.metrics = metrics.slots;
    outbox_send(p->config.io.out, p->chief, ENVELOPE(SLICE_RESULT, slice_result, &result), NULL);
}

void protocol_on_device(struct protocol *p, const struct device_event *event, double now)
{
    if (event->kind == DEVICE_FAILED) {
        p->config.io.fail(p->config.io.context, event->error);
    } else if (event->ticket != p->ticket) {
        buffer_unref(event->kind == DEVICE_SUM ? event->sum : NULL);
    } else if (event->kind == DEVICE_SUM) {
        if (!exchange_push(&p->exchange, (struct sum){event->node, event->chunk, event->sum}))
            fail_for_memory(p);
    } else {
        p->running--;
        if (round_is_eval(p->round))
            send_slice(p, event);
        else
            p->tower_seconds[p->towers_timed++ % TIMED_TOWERS] = event->seconds;
        advance(p, now);
    }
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
    if (!p) return NULL;
    p->config = *config;
    p->exchange = (struct exchange){.layout = config->layout,
                                    .out = config->io.out,
                                    .identity = config->identity,
                                    .on_weights = config->io.preload_weights,
                                    .context = config->io.context};
    batches_init(&p->batches, config->layout, config->io.out, config->identity, config->devices);
    p->batches.on_hung = on_hung_feeder;
    p->batches.context = p;
    return p;
}

void protocol_destroy(struct protocol *p)
{
    if (!p) return;
    exchange_reset(&p->exchange);
    batches_free(&p->batches);
    free(p->spans.items);
    free(p);
}
