/* rounds.c: opening and closing steps and evaluations. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/coordinator/state.h"
#include "ps/optimizer/update.h"
#include "ps/run/schedule.h"

#define RETRY_PAUSE_SECONDS 1.0

enum { ATTEMPTS_ON_ONE_WORKER = 3, ATTEMPTS_ON_ONE_THAT_WAS_SICK = 20 };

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

static void forget_attempts(struct coordinator *c)
{
    c->failed_attempts = 0;
    c->inquiry = (struct inquiry){0};
    c->retry_at = 0;
}

void rounds_open_step(struct coordinator *c)
{
    uint32_t attempt = c->failed_attempts + 1;
    uint64_t step = c->progress.step + 1;
    if (attempt == 1) c->step_opened_at = c->now;
    open_round(c, (struct round){.name = {c->input.generation, step, attempt},
                                 .units = c->layout->towers,
                                 .learning_rate = c->config.io.learning_rate(c->config.io.context, step),
                                 .finite = true});
}

void rounds_open_eval(struct coordinator *c)
{
    uint32_t units = c->layout->eval_slices;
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
    forget_attempts(c);
    leases_withdraw(c);
}

bool rounds_on_slice(struct coordinator *c, struct peer *peer, const Wire__SliceResult *result)
{
    struct round *round = &c->round;
    if (!round->slices || !version_equal(version_from_wire(result->round), round->name)) return true;
    struct metric_sums metrics;
    if (result->slice >= round->units || !metric_sums_from_wire(&metrics, result->metrics, result->n_metrics))
        return false;
    peer->worker.lease.moved_at = c->moved_at = c->now;
    struct slice *slice = &round->slices[result->slice];
    if (slice->done) return true;
    bool doubted = slice->inquiry.suspect_count > 0;
    slice->done = metric_sums_are_finite(&metrics);
    if (slice->done || !doubted) slice->metrics = metrics;
    if (slice->done) {
        round->slices_done++;
        round->slices_doubted -= doubted;
        inquiry_sideline_suspects(c, &slice->inquiry);
    } else {
        round->slices_doubted += !doubted;
        inquiry_add(c, &slice->inquiry, peer->address.identity);
    }
    return true;
}

static void close_eval(struct coordinator *c)
{
    /* In slice order, so that the loss does not depend on who was first. */
    struct eval_record record = {.step = c->progress.step, .seconds = c->now - c->round.opened_at};
    for (uint32_t i = 0; i < c->round.units; i++)
        metric_sums_add(&record.metrics, &c->round.slices[i].metrics);
    leases_close(c);
    clear_round(c);
    checkpoints_drop_unsaved(c);
    schedule_close_eval(c->layout, c->run, &c->progress, &record.metrics);
    c->config.io.log_eval(c->config.io.context, &record);
}

/* Returns whether the step, which is not finite, gets another attempt. */
static bool plan_retry(struct coordinator *c)
{
    c->failed_attempts++;
    inquiry_add(c, &c->inquiry, c->round.suspect);
    enum verdict verdict = inquiry_verdict(c, &c->inquiry);
    /* While it waits for another worker, the suspects may get well. */
    c->retry_at = verdict == VERDICT_WAIT ? c->now + RETRY_PAUSE_SECONDS : 0;
    uint32_t attempts_alone =
        suspects_was_sick(c, c->round.suspect) ? ATTEMPTS_ON_ONE_THAT_WAS_SICK : ATTEMPTS_ON_ONE_WORKER;
    return verdict != VERDICT_BELIEVE ||
           (c->inquiry.suspect_count == 1 && c->failed_attempts < attempts_alone);
}

static void note_skip(struct coordinator *c)
{
    const struct round *round = &c->round;
    char what[64] = "the update";
    if (round->culprit.count)
        snprintf(what, sizeof what, "the gradient of towers %u to %u", round->culprit.first,
                 span_end(round->culprit) - 1);
    char who[MAX_NAME_BYTES];
    snprintf(who, sizeof who, "%u workers", c->inquiry.suspect_count);
    if (c->inquiry.suspect_count == 1) {
        copy_text(who, sizeof who, members_worker_name(c, round->suspect));
        memcpy(c->only_witness, who, sizeof who);
    }
    log_warning("step %llu: %s is not finite, after %u attempts on %s; skipping the step, with the weights "
                "unchanged",
                (unsigned long long)round->name.step, what, c->failed_attempts, who);
}

static void close_step(struct coordinator *c)
{
    struct round round = c->round;
    bool retry = !round.finite && plan_retry(c);
    c->only_witness[0] = '\0';
    if (round.finite) suspects_on_finite_step(c);
    if (!round.finite && !retry) note_skip(c);
    struct time_split time_split = leases_time_split(c, c->now - c->step_opened_at);
    leases_close(c);
    clear_round(c);
    if (retry) return;
    forget_attempts(c);
    struct step_record record = {
        .step = round.name.step,
        .skipped = !round.finite,
        .metrics = round.metrics,
        .loss = layout_loss(c->layout, PHASE_TRAINING, &round.metrics),
        .learning_rate = round.learning_rate,
        .loss_scale = c->progress.loss_scale,
        .seconds = c->now - c->step_opened_at,
        .time_split = time_split,
        .disturbed = round.disturbed,
        .decay_term = update_measures_decay(round.name.step) ? round.decay_term : NAN,
        .workers = (uint32_t)members_count(c, WIRE__ROLE__ROLE_WORKER, true),
    };
    if (round.finite) c->input = round.name;
    checkpoints_drop_unsaved(c);
    schedule_close_step(c->layout, &c->progress, round.finite);
    c->config.io.log_step(c->config.io.context, &record);
}

static bool every_shard_is_done(const struct coordinator *c)
{
    for (uint32_t i = 0; i < c->place_count; i++)
        if (!version_equal(c->places[i].done, c->round.name)) return false;
    return true;
}

static bool some_slice_has_verdict(const struct coordinator *c, enum verdict verdict)
{
    for (uint32_t i = 0; c->round.slices_doubted && i < c->round.units; i++) {
        const struct slice *slice = &c->round.slices[i];
        if (!slice->done && slice->inquiry.suspect_count && inquiry_verdict(c, &slice->inquiry) == verdict)
            return true;
    }
    return false;
}

static bool every_slice_is_settled(const struct coordinator *c)
{
    return c->round.slices_done + c->round.slices_doubted == c->round.units &&
           !some_slice_has_verdict(c, VERDICT_ASK_ANOTHER) && !some_slice_has_verdict(c, VERDICT_WAIT);
}

bool rounds_await_second_opinion(const struct coordinator *c)
{
    return c->failed_attempts ? inquiry_verdict(c, &c->inquiry) == VERDICT_WAIT
                              : some_slice_has_verdict(c, VERDICT_WAIT);
}

void rounds_close_if_done(struct coordinator *c)
{
    if (!c->round.name.generation || (c->checkpoints.gathering && c->checkpoints.pinned_late)) return;
    if (round_is_eval(c->round.name)) {
        if (every_slice_is_settled(c)) close_eval(c);
    } else if (every_shard_is_done(c)) {
        close_step(c);
    }
}
