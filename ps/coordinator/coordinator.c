/* coordinator.c: what comes next: a rollback, a step, an evaluation, a checkpoint or the end. */
#include <stdlib.h>

#include "common/log.h"
#include "common/random.h"
#include "common/util.h"
#include "ps/coordinator/state.h"
#include "ps/run/schedule.h"

void end_job(struct coordinator *c, const struct error *failure)
{
    if (c->ending) return;
    c->ending = true;
    c->exit_by = c->now + (failure ? REDIAL_SECONDS : c->config.settings->cluster.silence_seconds);
    if (failure) {
        c->failure = *failure;
        log_failure(failure);
    }
    for (size_t i = 0; i < c->peers.count; i++) members_send_end(c, c->peers.items[i]);
}

void fail_for_memory(struct coordinator *c)
{
    struct error err;
    error_fail(&err, "the chief has run out of memory; free some and run the same command again");
    end_job(c, &err);
}

void roll_back(struct coordinator *c)
{
    if (!c->input.generation) return;
    c->input = (struct version){0};
    rounds_abandon(c);
    checkpoints_abandon(c);
    snapshot_destroy(c->restoring);
    c->restoring = NULL;
    members_send_roster(c);
}

bool gives_up(const struct coordinator *c, double since)
{
    double limit = c->config.settings->cluster.give_up_seconds;
    return limit > 0 && c->now - since > limit;
}

static void fail_as_diverged(struct coordinator *c)
{
    bool fixed_scale = c->layout->precision == PRECISION_FP16 && !c->layout->dynamic_loss_scale;
    struct error err;
    error_fail(
        &err,
        "%llu steps in a row, up to step %llu, gave values that are not finite; the checkpoints are kept. "
        "%s",
        (unsigned long long)c->progress.skipped_in_a_row, (unsigned long long)c->progress.step,
        fixed_scale ? "Lower --loss-scale or make it dynamic, or lower --lr"
                    : "Lower --lr or add --warmup-epochs");
    if (*c->only_witness)
        error_fail(&err, "%s; or, if %s may be faulty, run the same command with another worker", err.message,
                   c->only_witness);
    end_job(c, &err);
}

/* If one sick worker is why the job fails, its checkpoints must not hold steps that were wrongly skipped. */
static bool doubts_last_step(const struct coordinator *c)
{
    return c->progress.skipped_in_a_row && *c->only_witness;
}

static void advance_between_rounds(struct coordinator *c)
{
    bool busy = checkpoints_busy(c);
    if (schedule_diverged(c->layout, c->run, &c->progress)) {
        if (!c->checkpoints.saving) fail_as_diverged(c);
    } else if (schedule_eval_due(c->layout, c->run, &c->progress)) {
        rounds_open_eval(c);
    } else if (schedule_finished(c->layout, &c->progress)) {
        if (busy || (c->checkpoints.last && c->now < c->checkpoints.retry_at)) return;
        checkpoints_begin(c, true);
        places_send_orders(c);
    } else if (!c->held && c->now >= c->retry_at) {
        /* A checkpoint that was asked for by step is worth waiting for; one by the clock can come later. */
        bool unsaved = !checkpoints_current(c) && !c->failed_attempts && !doubts_last_step(c);
        bool by_step = unsaved && schedule_checkpoint_due(c->layout, c->run, &c->progress);
        if (by_step && busy) return;
        if (by_step || (unsaved && !busy && checkpoints_due_by_clock(c))) checkpoints_begin(c, false);
        rounds_open_step(c);
    }
}

/* Takes the snapshot. */
static void begin_generation(struct coordinator *c, struct snapshot *snapshot, uint64_t generation)
{
    c->restoring = snapshot;
    c->last_generation = generation;
    c->input = (struct version){generation, snapshot->progress.step, 0};
    places_begin_generation(c);
    members_send_roster(c);
}

/* After a rollback whose state the disk has not taken, but the chief still has. No step is repeated. */
static void restore_unsaved(struct coordinator *c)
{
    if (c->checkpoints.saving || places_filled(c) < c->place_count) return;
    struct snapshot *snapshot = snapshot_share(c->checkpoints.unsaved);
    if (snapshot)
        begin_generation(c, snapshot, random_at(c->last_generation, 0) | 1);
    else
        fail_for_memory(c);
}

/* A finished run needs no shards, and no feeder either; but one that is there may show that the data changed.
 */
static void advance_without_state(struct coordinator *c)
{
    /* Loading applies --overwrite, so that waits until a worker has shown that it can do the job. */
    bool may_load = !c->run->overwrite || c->generations || members_count(c, WIRE__ROLE__ROLE_WORKER, true);
    if (c->plan && (c->config.finished || (may_load && places_filled(c) == c->place_count))) {
        c->loading = true;
        c->config.io.load(c->config.io.context);
    } else if (c->config.finished && c->now >= c->exit_not_before &&
               members_count(c, WIRE__ROLE__ROLE_FEEDER, false) == 0) {
        end_job(c, NULL);
    }
}

static void advance_job(struct coordinator *c)
{
    /* A job that stops keeps its shards to the end, for their copies, unless it must wait for the disk. */
    if (members_leaving(c) && (!c->stopping || c->checkpoints.failing)) stop_release_leavers(c);
    if (c->ending) return;
    if (c->stopping) {
        stop_advance(c);
    } else if (members_leaving(c)) {
        return;
    } else if (c->input.generation) {
        rounds_close_if_done(c);
        if (!c->ending && !c->restoring && !c->round.name.generation) advance_between_rounds(c);
    } else if (c->checkpoints.unsaved) {
        restore_unsaved(c);
    } else if (!c->loading) {
        advance_without_state(c);
    }
}

static void advance(struct coordinator *c)
{
    if (!c->ending) advance_job(c);
    if (!c->ending || c->exited) return;
    bool members_told = c->now >= c->exit_not_before && (members_all_gone(c) || c->now >= c->exit_by);
    if (!members_told && (!c->stopping || c->dismisses_members)) return;
    c->exited = true;
    enum job_end outcome = c->stopped ? JOB_STOPPED : JOB_DONE;
    c->config.io.exit(c->config.io.context, c->failure.code ? JOB_FAILED : outcome, (int)c->failure.code);
}

void coordinator_on_link(struct coordinator *c, const struct link_event *event, double now)
{
    c->now = now;
    members_on_link(c, event);
    advance(c);
}

void coordinator_on_tick(struct coordinator *c, double now)
{
    c->now = now;
    if (!c->ending && !c->stopping) {
        data_settle_if_due(c);
        places_fill(c);
        leases_cover(c);
        say_what_is_missing(c);
    }
    advance(c);
}

void coordinator_on_loaded(struct coordinator *c, struct snapshot *snapshot, uint64_t generation, double now)
{
    c->now = c->moved_at = now;
    c->loading = false;
    if (!snapshot) return;
    if (c->config.finished && schedule_finished(c->layout, &snapshot->progress)) end_job(c, NULL);
    c->config.finished = false;
    if (c->ending || places_filled(c) < c->place_count) {
        snapshot_destroy(snapshot);
        advance(c);
        return;
    }
    unsigned long long step = snapshot->progress.step;
    if (c->generations++ > 0)
        log_info("a server is new, so all go on from the checkpoint of step %llu", step);
    else if (step > 0)
        c->exit_not_before = now + REDIAL_SECONDS;
    members_adopt_engines(c, snapshot->engines);
    c->progress = c->checkpoints.begun = snapshot->progress;
    c->checkpoints.begun_valid = true;
    c->checkpoints.begun_at = now;
    c->only_witness[0] = '\0';
    begin_generation(c, snapshot, generation);
    advance(c);
}

void coordinator_on_saved(struct coordinator *c, const struct error *failure, double now)
{
    enum { RETRY_SOON_SECONDS = 2, RETRY_SECONDS = 30 };
    struct checkpoints *checkpoints = &c->checkpoints;
    c->now = c->moved_at = now;
    checkpoints->saving = false;
    if (!failure) {
        checkpoints_drop_unsaved(c);
        if (checkpoints->failing) log_info("checkpoints are being written again");
        if (checkpoints->last) end_job(c, NULL);
    } else {
        if (c->stopping) stop_on_failed_save(c, failure);
        if (!c->stopping && !checkpoints->failing)
            log_warning("%s. Earlier checkpoints are kept, and this one will be tried again",
                        failure->message);
        checkpoints->begun_valid = false;
        checkpoints->retry_at = now + (checkpoints->last || c->stopping ? RETRY_SOON_SECONDS : RETRY_SECONDS);
    }
    checkpoints->failing = failure != NULL;
    advance(c);
}

void coordinator_hold(struct coordinator *c)
{
    c->held = true;
}

void coordinator_release(struct coordinator *c, double now)
{
    c->now = now;
    c->held = false;
    advance(c);
}

void coordinator_stop(struct coordinator *c, enum stop_kind kind, double now)
{
    c->now = c->moved_at = now;
    c->dismisses_members = kind == STOP_WITH_MEMBERS;
    c->stopping = true;
    c->checkpoints.retry_at = 0;
    if (kind == STOP_ALONE && c->signalled_at == 0) c->signalled_at = now;
    advance(c);
}

void coordinator_fail(struct coordinator *c, const struct error *err, double now)
{
    c->now = now;
    end_job(c, err);
    advance(c);
}

struct coordinator *coordinator_create(const struct coordinator_config *config, double now)
{
    struct coordinator *c = malloc(sizeof *c);
    if (!c) return NULL;
    uint32_t shards = (uint32_t)config->settings->cluster.shards;
    *c = (struct coordinator){.config = *config,
                              .out = config->io.out,
                              .run = &config->settings->run,
                              .now = now,
                              .started_at = now,
                              .moved_at = now,
                              .requested_job = job_to_json(&config->settings->job),
                              .places = calloc(shards, sizeof(struct place)),
                              .place_count = shards};
    if (!c->requested_job || !c->places) {
        coordinator_destroy(c);
        return NULL;
    }
    if (config->engines) copy_text(c->engines, sizeof c->engines, config->engines);
    if (config->finished) c->exit_not_before = now + 1.5 * REDIAL_SECONDS;
    return c;
}

void coordinator_destroy(struct coordinator *c)
{
    if (!c) return;
    members_free(c);
    snapshot_destroy(c->restoring);
    snapshot_destroy(c->checkpoints.gathering);
    snapshot_destroy(c->checkpoints.unsaved);
    free(c->sick_workers.items);
    free(c->round.slices);
    free(c->owners);
    free(c->layout_message);
    free(c->places);
    free(c->requested_job);
    free(c->settled_job);
    free(c);
}
