/* rounds.c: opening and closing steps and evaluations. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/coordinator/state.h"
#include "ps/schedule.h"
#include "ps/shard/update.h"

static void open_round(struct coordinator *c, struct round round)
{
    c->round = round;
    c->round.opened_at = c->moved_at = c->now;
    places_send_orders(c);
    leases_open(c);
}

static void clear_round(struct coordinator *c)
{
    free(c->round.slices);
    c->round = (struct round){0};
}

void rounds_open_step(struct coordinator *c, uint32_t attempt)
{
    uint64_t step = c->progress.step + 1;
    if (attempt == 1) c->step_opened_at = c->now;
    open_round(c, (struct round){.name = {c->input.generation, step, attempt},
                                 .units = c->plan->towers,
                                 .learning_rate = c->config.io.learning_rate(c->config.io.context, step),
                                 .finite = true});
}

void rounds_open_eval(struct coordinator *c)
{
    uint32_t units = c->plan->eval_slices;
    struct slice *slices = calloc(units, sizeof *slices);
    if (slices)
        open_round(c, (struct round){.name = {c->input.generation, c->progress.step, 0},
                                     .units = units,
                                     .slices = slices});
    else
        fail_for_memory(c);
}

void rounds_abandon(struct coordinator *c)
{
    clear_round(c);
    leases_withdraw(c);
}

bool rounds_on_slice(struct coordinator *c, struct peer *peer, const Wire__SliceResult *result)
{
    struct round *round = &c->round;
    if (!round->slices || !version_equal(version_from_wire(result->round), round->name)) return true;
    uint64_t images = c->plan->tower_images;
    if (result->slice >= round->units || result->samples > images || result->damaged > images ||
        result->correct5 > result->samples || result->correct1 > result->samples)
        return false;
    peer->worker.lease.moved_at = c->moved_at = c->now;
    struct slice *slice = &round->slices[result->slice];
    if (slice->done) return true;
    *slice = (struct slice){true,
                            {.samples = result->samples,
                             .correct1 = result->correct1,
                             .correct5 = result->correct5,
                             .damaged = result->damaged,
                             .loss_sum = result->loss_sum}};
    round->slices_done++;
    return true;
}

static void close_eval(struct coordinator *c)
{
    /* In slice order, so that the loss does not depend on who was first. */
    struct eval_counts total = {0};
    for (uint32_t i = 0; i < c->round.units; i++) {
        const struct eval_counts *counts = &c->round.slices[i].counts;
        total.samples += counts->samples;
        total.correct1 += counts->correct1;
        total.correct5 += counts->correct5;
        total.damaged += counts->damaged;
        total.loss_sum += counts->loss_sum;
    }
    double seconds = c->now - c->round.opened_at;
    leases_close(c);
    clear_round(c);
    schedule_close_eval(c->run, &c->progress, &total);
    c->config.io.log_eval(c->config.io.context, c->progress.step, &total, seconds);
}

static void warn_not_finite(const struct coordinator *c, bool retry)
{
    const struct round *round = &c->round;
    char source[MAX_NAME_BYTES + 64] = "the update";
    if (round->culprit.count)
        snprintf(source, sizeof source, "the gradient from %s (towers %u to %u)",
                 leases_holder(c, round->culprit), round->culprit.first, span_end(round->culprit) - 1);
    log_warning("step %llu: %s is not finite; %s", (unsigned long long)round->name.step, source,
                retry ? "trying the step once more" : "skipping the step, with the weights unchanged");
}

static void close_step(struct coordinator *c)
{
    struct round round = c->round;
    /* In fp16 an overflow comes from the loss scale, and would only come again. */
    bool retry =
        !round.finite && round.name.attempt == 1 && c->plan->job.training.precision != PRECISION_FP16;
    if (!round.finite) warn_not_finite(c, retry);
    struct time_split time_split = leases_time_split(c, c->now - c->step_opened_at);
    leases_close(c);
    clear_round(c);
    if (retry) {
        rounds_open_step(c, 2);
        return;
    }
    double samples = MAX_OF(round.metrics[METRIC_SAMPLES], 1);
    struct step_record record = {
        .step = round.name.step,
        .skipped = !round.finite,
        .loss = round.metrics[METRIC_LOSS] / samples,
        .accuracy = round.metrics[METRIC_CORRECT1] / samples,
        .learning_rate = round.learning_rate,
        .loss_scale = c->progress.loss_scale,
        .seconds = c->now - c->step_opened_at,
        .time_split = time_split,
        .disturbed = round.disturbed,
        .decay_term = update_measures_decay(round.name.step) ? round.decay_term : NAN,
        .workers = (uint32_t)members_count(c, WIRE__ROLE__ROLE_WORKER, true),
    };
    if (round.finite) c->input = round.name;
    schedule_close_step(c->plan, &c->progress, round.finite);
    c->config.io.log_step(c->config.io.context, &record);
}

static bool every_shard_is_done(const struct coordinator *c)
{
    for (uint32_t i = 0; i < c->place_count; i++)
        if (!version_equal(c->places[i].done, c->round.name)) return false;
    return true;
}

void rounds_close_if_done(struct coordinator *c)
{
    if (!c->round.name.generation) return;
    if (round_is_eval(c->round.name)) {
        if (c->round.slices_done == c->round.units) close_eval(c);
    } else if (every_shard_is_done(c)) {
        close_step(c);
    }
}
