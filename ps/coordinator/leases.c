/* leases.c: who computes which towers or slices, and who takes over from the dead and the slow. */
#include <math.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/coordinator/cut.h"
#include "ps/coordinator/state.h"

#define RECUT_GAIN 0.9
#define LAG_MARGIN_SECONDS 1.0
#define FIRST_STEP_SECONDS 10.0 /* Stands in for the usual step until there has been one. */
#define FIRST_BENCH_SECONDS 5.0
#define MAX_BENCH_SECONDS 600.0
#define TIMING_LIFE_SECONDS 60.0 /* A worker left out as slow gets another chance within this. */

enum { RECUT_EVERY_STEPS = 8, TIMING_LIFE_STEPS = 200 };

/* In order of preference. A suspect has found the work in question not to be finite. */
enum standing {
    STANDING_FIT,
    STANDING_BENCHED,
    STANDING_SIDELINED,
    STANDING_OVERDUE_SUSPECT, /* The others have had their time. */
    STANDING_LAGGING,
    STANDING_SUSPECT,
    STANDING_LAGGING_SUSPECT,
    STANDING_NONE,
};

enum holding { HELD_BY_NOBODY, HELD_BY_LAGGARDS, HELD_WELL };

static bool is_busy(const struct worker *worker)
{
    return worker->lease.delivered < worker->lease.spans.count;
}

static double patience_seconds(const struct coordinator *c)
{
    if (c->round.first_delivery_seconds > 0 && !round_is_eval(c->round.name))
        return LAG_MARGIN_SECONDS + 2 * c->round.first_delivery_seconds;
    return LAG_MARGIN_SECONDS + 3 * (c->usual_step_seconds > 0 ? c->usual_step_seconds : FIRST_STEP_SECONDS);
}

static bool lags(const struct coordinator *c, const struct worker *worker)
{
    return is_busy(worker) && c->now - worker->lease.moved_at > patience_seconds(c);
}

bool leases_can_take_more(const struct coordinator *c, const struct peer *peer)
{
    return is_ready_worker(peer) && !lags(c, &peer->worker) &&
           peer->worker.lease.spans.count < MAX_LEASE_SPANS;
}

/* The slice's inquiry, or the step's. */
static const struct inquiry *inquiry_of(const struct coordinator *c, uint32_t unit)
{
    return c->round.slices ? &c->round.slices[unit].inquiry : &c->inquiry;
}

static enum standing standing_of(const struct coordinator *c, const struct peer *peer,
                                 const struct inquiry *inquiry)
{
    if (!is_ready_worker(peer)) return STANDING_NONE;
    if (inquiry_suspects(inquiry, peer->address.identity)) {
        /* An evaluation has no second attempt, and a lease never names a unit twice. */
        if (c->round.slices) return STANDING_NONE;
        if (lags(c, &peer->worker)) return STANDING_LAGGING_SUSPECT;
        return inquiry_is_overdue(c, inquiry) ? STANDING_OVERDUE_SUSPECT : STANDING_SUSPECT;
    }
    if (lags(c, &peer->worker)) return STANDING_LAGGING;
    if (suspects_is_sidelined(c, peer)) return STANDING_SIDELINED;
    return peer->worker.benched_until > c->now ? STANDING_BENCHED : STANDING_FIT;
}

static bool is_timed(const struct coordinator *c, const struct worker *worker)
{
    return worker->seconds_per_tower > 0 &&
           (worker->home.count ||
            c->now - worker->timed_at < fmin(TIMING_LIFE_SECONDS, TIMING_LIFE_STEPS * c->usual_step_seconds));
}

struct bids {
    struct bid *items; /* The caller frees it. */
    size_t count;
    enum standing standing;
};

/* The workers of the best standing that anyone has. One not yet timed is taken for average. */
static struct bids collect_bids(struct coordinator *c, const struct inquiry *inquiry)
{
    struct bids bids = {.items = calloc(c->peers.count + 1, sizeof(struct bid)), .standing = STANDING_NONE};
    if (!bids.items) {
        fail_for_memory(c);
        return bids;
    }
    double seconds = 0;
    size_t timed = 0;
    for (size_t i = 0; i < c->peers.count; i++) {
        const struct peer *peer = c->peers.items[i];
        enum standing standing = standing_of(c, peer, inquiry);
        bids.standing = MIN_OF(bids.standing, standing);
        if (!is_timed(c, &peer->worker)) continue;
        seconds += peer->worker.seconds_per_tower;
        timed++;
    }
    double average = timed ? seconds / (double)timed : 1;
    for (size_t i = 0; i < c->peers.count && bids.standing != STANDING_NONE; i++) {
        struct peer *peer = c->peers.items[i];
        const struct worker *worker = &peer->worker;
        if (standing_of(c, peer, inquiry) != bids.standing) continue;
        struct bid *bid = &bids.items[bids.count++];
        *bid = (struct bid){.worker = peer,
                            .devices = worker->devices,
                            .seconds_per_tower = is_timed(c, worker) ? worker->seconds_per_tower : average};
        /* Half of what it has is done, for all that is known. */
        for (size_t j = worker->lease.delivered; j < worker->lease.spans.count; j++)
            bid->busy_seconds +=
                (double)worker->lease.spans.items[j].count * bid->seconds_per_tower / bid->devices / 2;
    }
    return bids;
}

static void send_lease(struct coordinator *c, const struct peer *peer)
{
    const struct lease *lease = &peer->worker.lease;
    Wire__Span *spans = calloc(lease->spans.count + 1, sizeof *spans);
    Wire__Span **list = calloc(lease->spans.count + 1, sizeof(Wire__Span *));
    if (spans && list) {
        for (size_t i = 0; i < lease->spans.count; i++) {
            spans[i] = span_to_wire(lease->spans.items[i]);
            list[i] = &spans[i];
        }
        Wire__Version round = version_to_wire(c->round.name);
        Wire__Version input = version_to_wire(c->input);
        Wire__Span ahead = span_to_wire(peer->worker.home);
        Wire__Lease message = WIRE__LEASE__INIT;
        message.round = &round;
        message.input = &input;
        message.n_spans = lease->spans.count;
        message.spans = list;
        message.loss_scale = (float)c->progress.loss_scale;
        message.ahead = &ahead;
        outbox_send(c->out, peer->link, ENVELOPE(LEASE, lease, &message), NULL);
    } else {
        fail_for_memory(c);
    }
    free(list);
    free(spans);
}

static void send_all_leases(struct coordinator *c)
{
    for (size_t i = 0; i < c->peers.count; i++)
        if (is_ready_worker(c->peers.items[i])) send_lease(c, c->peers.items[i]);
}

static bool grant(struct coordinator *c, struct peer *peer, struct span span)
{
    struct lease *lease = &peer->worker.lease;
    if (!span.count || lease->spans.count == MAX_LEASE_SPANS) return false;
    if (!is_busy(&peer->worker)) lease->moved_at = c->now;
    if (VECTOR_PUSH(&lease->spans, span)) return true;
    fail_for_memory(c);
    return false;
}

/* Moving towers wastes prefetched batches and weights, so a small gain is not worth it. */
static void recut(struct coordinator *c, struct bids bids)
{
    double present = 0;
    uint32_t housed = 0;
    for (size_t i = 0; i < bids.count; i++) {
        uint32_t towers = ((struct peer *)bids.items[i].worker)->worker.home.count;
        present = MAX_OF(present, bid_seconds(&bids.items[i], towers));
        housed += towers;
    }
    bool forced = c->recut_due || housed != c->layout->towers;
    if (!forced && c->round.name.step % RECUT_EVERY_STEPS != 0) return;
    double fresh = cut_towers((struct span){0, c->layout->towers}, bids.items, bids.count);
    if (!forced && fresh >= RECUT_GAIN * present) return;
    c->recut_due = false;
    for (size_t i = 0; i < c->peers.count; i++) c->peers.items[i]->worker.home = (struct span){0};
    for (size_t i = 0; i < bids.count; i++)
        ((struct peer *)bids.items[i].worker)->worker.home = bids.items[i].share;
}

void leases_open(struct coordinator *c)
{
    struct bids bids = collect_bids(c, inquiry_of(c, 0));
    if (bids.count && c->round.name.attempt == 1) {
        recut(c, bids);
        for (size_t i = 0; i < bids.count; i++)
            grant(c, bids.items[i].worker, ((struct peer *)bids.items[i].worker)->worker.home);
    } else if (bids.count) {
        /* An evaluation or a further attempt leaves the workers' usual towers as they are. */
        cut_towers((struct span){0, c->round.units}, bids.items, bids.count);
        for (size_t i = 0; i < bids.count; i++) grant(c, bids.items[i].worker, bids.items[i].share);
    }
    free(bids.items);
    send_all_leases(c);
}

static void survey(const struct coordinator *c, uint8_t *holdings)
{
    for (uint32_t unit = 0; c->round.slices && unit < c->round.units; unit++)
        if (c->round.slices[unit].done) holdings[unit] = HELD_WELL;
    for (size_t i = 0; i < c->peers.count; i++) {
        const struct peer *peer = c->peers.items[i];
        const struct lease *lease = &peer->worker.lease;
        uint8_t holding = lags(c, &peer->worker) ? HELD_BY_LAGGARDS : HELD_WELL;
        for (size_t j = 0; j < lease->spans.count; j++)
            for (uint32_t unit = lease->spans.items[j].first; unit < span_end(lease->spans.items[j]); unit++)
                if (!c->round.slices || !inquiry_suspects(inquiry_of(c, unit), peer->address.identity))
                    holdings[unit] = MAX_OF(holdings[unit], holding);
    }
}

static void relieve_laggards(struct coordinator *c)
{
    for (size_t i = 0; i < c->peers.count; i++)
        if (lags(c, &c->peers.items[i]->worker)) c->peers.items[i]->worker.lease.relieved = true;
}

/* Laggards take only what nobody has, so no worker gets a unit twice. */
static void hand_over(struct coordinator *c, struct span units, enum holding holding)
{
    c->round.disturbed |= holding == HELD_BY_NOBODY;
    struct bids bids = collect_bids(c, inquiry_of(c, units.first));
    bool laggards = bids.standing == STANDING_LAGGING || bids.standing == STANDING_LAGGING_SUSPECT;
    if (bids.count && (!laggards || holding == HELD_BY_NOBODY)) {
        if (holding == HELD_BY_LAGGARDS) relieve_laggards(c);
        cut_towers(units, bids.items, bids.count);
        for (size_t i = 0; i < bids.count; i++)
            if (grant(c, bids.items[i].worker, bids.items[i].share)) send_lease(c, bids.items[i].worker);
    }
    free(bids.items);
}

static bool have_same_suspects(const struct coordinator *c, uint32_t unit, uint32_t other)
{
    const struct inquiry *inquiry = inquiry_of(c, unit);
    return memcmp(inquiry->suspects, inquiry_of(c, other)->suspects, sizeof inquiry->suspects) == 0;
}

/* A worker can freeze after it has said that it delivered, with its sums still in its own queue. While the
 * step stays open, each must say so again, and the one that does not will lag. */
static void call_the_roll(struct coordinator *c)
{
    for (size_t i = 0; i < c->peers.count && !round_is_eval(c->round.name); i++) {
        struct worker *worker = &c->peers.items[i]->worker;
        if (!worker->lease.spans.count || is_busy(worker) ||
            c->now - worker->lease.moved_at <= patience_seconds(c))
            continue;
        worker->lease.delivered = 0;
        worker->lease.moved_at = c->now;
        send_lease(c, c->peers.items[i]);
    }
}

void leases_cover(struct coordinator *c)
{
    if (!c->round.name.generation) return;
    uint8_t *holdings = calloc(c->round.units, 1);
    if (!holdings) {
        fail_for_memory(c);
        return;
    }
    survey(c, holdings);
    for (struct span run = {0}; span_end(run) < c->round.units;) {
        run = (struct span){span_end(run), 1};
        while (span_end(run) < c->round.units && holdings[span_end(run)] == holdings[run.first] &&
               have_same_suspects(c, span_end(run), run.first))
            run.count++;
        if (holdings[run.first] != HELD_WELL) hand_over(c, run, holdings[run.first]);
    }
    free(holdings);
    call_the_roll(c);
}

static void clear_leases(struct coordinator *c)
{
    for (size_t i = 0; i < c->peers.count; i++) {
        struct lease *lease = &c->peers.items[i]->worker.lease;
        lease->spans.count = lease->delivered = 0;
        lease->relieved = false;
    }
}

static void bench(struct coordinator *c, struct peer *peer)
{
    struct worker *worker = &peer->worker;
    worker->bench_seconds = fmin(fmax(2 * worker->bench_seconds, FIRST_BENCH_SECONDS), MAX_BENCH_SECONDS);
    worker->benched_until = c->now + worker->bench_seconds;
    log_warning("%s lags, so others have done its work; it gets none for %.0f s", peer->name,
                worker->bench_seconds);
}

void leases_close(struct coordinator *c)
{
    for (size_t i = 0; i < c->peers.count; i++) {
        struct worker *worker = &c->peers.items[i]->worker;
        if (worker->lease.relieved && is_busy(worker))
            bench(c, c->peers.items[i]);
        else if (worker->lease.spans.count)
            worker->bench_seconds = 0;
    }
    clear_leases(c);
    if (round_is_eval(c->round.name)) return;
    /* One stall must not teach the chief to expect them. */
    double seconds = c->now - c->round.opened_at;
    double usual = c->usual_step_seconds;
    c->usual_step_seconds =
        usual > 0 ? 0.8 * usual + 0.2 * fmin(seconds, 3 * usual) : fmin(seconds, FIRST_STEP_SECONDS);
}

void leases_withdraw(struct coordinator *c)
{
    clear_leases(c);
    send_all_leases(c);
}

bool leases_on_status(struct coordinator *c, struct peer *peer, const Wire__WorkerStatus *status)
{
    struct worker *worker = &peer->worker;
    if (!is_duration(status->seconds_per_tower) || !is_duration(status->compute_seconds) ||
        !is_duration(status->data_wait_seconds))
        return false;
    if (status->spans_delivered && !round_is_eval(version_from_wire(status->round))) {
        worker->lease.compute_seconds = status->compute_seconds;
        worker->lease.data_wait_seconds = status->data_wait_seconds;
    }
    worker->seconds_per_tower = status->seconds_per_tower;
    worker->timed_at = c->now;
    if (!c->round.name.generation || !version_equal(version_from_wire(status->round), c->round.name))
        return true;
    if (status->spans_delivered > worker->lease.spans.count) return false;
    worker->lease.delivered = status->spans_delivered;
    if (worker->lease.delivered && c->round.first_delivery_seconds == 0)
        c->round.first_delivery_seconds = c->now - worker->lease.moved_at;
    return true;
}

/* The mean over the workers that had towers. What none of them accounts for is exchange. */
struct time_split leases_time_split(const struct coordinator *c, double seconds)
{
    struct time_split sum = {0};
    size_t workers = 0;
    for (size_t i = 0; i < c->peers.count; i++) {
        const struct lease *lease = &c->peers.items[i]->worker.lease;
        if (!lease->spans.count) continue;
        sum.compute += lease->compute_seconds;
        sum.data_wait += lease->data_wait_seconds;
        workers++;
    }
    struct time_split split = {.compute = fmin(sum.compute / (double)MAX_OF(workers, 1), seconds)};
    split.data_wait = fmin(sum.data_wait / (double)MAX_OF(workers, 1), seconds - split.compute);
    double rest = seconds - split.compute - split.data_wait;
    split.update = fmin(c->round.update_seconds, rest);
    split.exchange = rest - split.update;
    return split;
}
