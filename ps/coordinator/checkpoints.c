#include "ps/coordinator/checkpoints.h"

#include <assert.h>
#include <string.h>

#include "common/log.h"
#include "ps/optimizer/optimizer.h"

enum { RETRY_SOON_SECONDS = 2, RETRY_SECONDS = 30, MOST_WINDOWS_IN_MEMORY = 8 };

void checkpoints_free(struct checkpoints *checkpoints)
{
    snapshot_destroy(checkpoints->gathered);
    snapshot_destroy(checkpoints->unsaved);
}

bool checkpoints_busy(const struct checkpoints *checkpoints)
{
    return checkpoints->stage != CHECKPOINT_IDLE || checkpoints->awaits_write;
}

bool checkpoints_cover(const struct checkpoints *checkpoints, const struct progress *progress)
{
    return checkpoints->newest_is_valid && checkpoints->newest.step == progress->step &&
           checkpoints->newest.evaluated_step == progress->evaluated_step;
}

bool checkpoints_due_by_clock(const struct checkpoints *checkpoints, const struct progress *progress)
{
    const struct context *context = checkpoints->context;
    /* Skipped steps may be a sick worker's doing, or the start of a divergence. */
    if (progress->skipped_in_a_row) return false;
    if (checkpoints->disk_is_failing) return context->now >= checkpoints->retry_at;
    if (checkpoints->is_owed) return true;
    return context->run->checkpoint_minutes > 0 &&
           context->now - checkpoints->newest_at >= 60 * context->run->checkpoint_minutes;
}

uint64_t checkpoints_pin(const struct checkpoints *checkpoints)
{
    return checkpoints->stage == CHECKPOINT_GATHERING || checkpoints->streams ? checkpoints->pin : 0;
}

struct span checkpoints_wanted(const struct checkpoints *checkpoints)
{
    return checkpoints->gathered ? checkpoints->gathered->held
                                 : (struct span){checkpoints->context->layout->chunk_count, 0};
}

bool checkpoints_hold_round(const struct checkpoints *checkpoints)
{
    return checkpoints_pin(checkpoints) && checkpoints->pinned_mid_round;
}

bool checkpoints_hold_next_step(const struct checkpoints *checkpoints, const struct progress *progress)
{
    return checkpoints->streams && progress->step > checkpoints->newest.step;
}

static void set_newest(struct checkpoints *checkpoints, const struct progress *progress)
{
    checkpoints->newest = *progress;
    checkpoints->newest_is_valid = true;
    checkpoints->is_owed = false;
    checkpoints->newest_at = checkpoints->context->now;
}

static void save(struct checkpoints *checkpoints, struct snapshot *snapshot)
{
    const struct coordinator_io *io = &checkpoints->context->config.io;
    bool ends = snapshot_has_last_chunk(snapshot);
    if (ends) checkpoints->stage = CHECKPOINT_SAVING;
    checkpoints->awaits_write = true;
    io->save(io->context, snapshot, ends && checkpoints->is_last);
}

/* Makes room for these chunks of the pinned state, in place of any others. */
static void gather(struct checkpoints *checkpoints, struct span chunks)
{
    snapshot_destroy(checkpoints->gathered);
    struct snapshot *window = checkpoints->gathered =
        snapshot_create(checkpoints->context->layout->chunk_count);
    checkpoints->stage = CHECKPOINT_GATHERING;
    checkpoints->missing_chunks = chunks.count;
    if (!window) {
        lifecycle_fail_for_memory(checkpoints->lifecycle);
        return;
    }
    window->progress = checkpoints->newest;
    window->held = chunks;
    memcpy(window->engines, checkpoints->engines, sizeof window->engines);
}

static struct span all_chunks(const struct checkpoints *checkpoints)
{
    return (struct span){0, checkpoints->context->layout->chunk_count};
}

static struct span windows_from(const struct checkpoints *checkpoints, uint32_t first, size_t count)
{
    return window_from(checkpoints->context->layout, first,
                       count * checkpoints->context->config.window_bytes);
}

static void save_again(struct checkpoints *checkpoints)
{
    struct snapshot *snapshot = snapshot_share(checkpoints->unsaved);
    if (!snapshot) {
        lifecycle_fail_for_memory(checkpoints->lifecycle);
        return;
    }
    snapshot->progress = checkpoints->newest;
    memcpy(snapshot->engines, checkpoints->engines, sizeof snapshot->engines);
    save(checkpoints, snapshot);
}

void checkpoints_begin(struct checkpoints *checkpoints, const struct progress *progress, bool is_last,
                       bool mid_round)
{
    const struct snapshot *unsaved = checkpoints->unsaved;
    assert(!checkpoints_busy(checkpoints));
    assert(unsaved ? unsaved->progress.step == progress->step : slots_all_restored(checkpoints->slots));
    memcpy(checkpoints->engines, checkpoints->job->engines, sizeof checkpoints->engines);
    checkpoints->is_last = is_last;
    set_newest(checkpoints, progress);
    if (unsaved) {
        save_again(checkpoints);
        return;
    }
    checkpoints->pin++;
    replica_check_begin(checkpoints->check, checkpoints->pin);
    checkpoints->pinned_mid_round = mid_round;
    checkpoints->streams =
        !span_equal(windows_from(checkpoints, 0, MOST_WINDOWS_IN_MEMORY), all_chunks(checkpoints));
    gather(checkpoints, checkpoints->streams ? windows_from(checkpoints, 0, 1) : all_chunks(checkpoints));
}

bool checkpoints_on_chunk(struct checkpoints *checkpoints, const struct member_entry *shard,
                          const struct link_event *event)
{
    const Wire__Piece *piece = event->message->state;
    struct context *context = checkpoints->context;
    if (checkpoints->stage != CHECKPOINT_GATHERING || piece->pin != checkpoints->pin ||
        !checkpoints->slots->origin.generation ||
        version_from_wire(piece->version).generation != checkpoints->slots->origin.generation)
        return true;
    struct snapshot *snapshot = checkpoints->gathered;
    if (piece->chunk >= snapshot->chunk_count || !slots_find(checkpoints->slots, shard) ||
        !payload_is(event, chunk_state_bytes(context->layout, piece->chunk)))
        return false;
    /* It may have been sent again, after a broken link. */
    if (!span_contains(snapshot->held, (struct span){piece->chunk, 1}) || snapshot->chunks[piece->chunk])
        return true;
    snapshot->chunks[piece->chunk] = buffer_ref(event->payload);
    checkpoints->missing_chunks--;
    context->progressed_at = context->now;
    return true;
}

bool checkpoints_advance(struct checkpoints *checkpoints, const struct progress *present)
{
    struct snapshot *window = checkpoints->gathered;
    bool orders_are_stale = checkpoints->orders_are_stale;
    checkpoints->orders_are_stale = false;
    if (!window || checkpoints->missing_chunks || checkpoints->awaits_write) return orders_are_stale;
    if (checkpoints->check->pin && snapshot_has_last_chunk(window)) return orders_are_stale;
    assert(!checkpoints->unsaved && snapshot_is_whole(window) != checkpoints->streams);
    checkpoints->gathered = NULL;
    if (!snapshot_has_last_chunk(window))
        gather(checkpoints, windows_from(checkpoints, span_end(window->held), 1));
    if (!checkpoints->streams && checkpoints_cover(checkpoints, present))
        checkpoints->unsaved = snapshot_share(window);
    save(checkpoints, window);
    return true;
}

static void end_streaming(struct checkpoints *checkpoints)
{
    checkpoints->orders_are_stale |= checkpoints->streams;
    checkpoints->streams = false;
}

void checkpoints_on_written(struct checkpoints *checkpoints)
{
    assert(checkpoints->awaits_write);
    checkpoints->awaits_write = false;
    if (checkpoints->stage == CHECKPOINT_SAVING) end_streaming(checkpoints);
}

/* Whether the pinned state is one that no later checkpoint can make up for. */
static bool is_irreplaceable(const struct checkpoints *checkpoints)
{
    bool is_best = checkpoints->context->run->keep_best && progress_is_best(&checkpoints->newest);
    return is_best || checkpoints->is_last || checkpoints->lifecycle->phase == COORDINATOR_STOPPING_ALONE;
}

bool checkpoints_give_up(struct checkpoints *checkpoints)
{
    assert(checkpoints->awaits_write);
    checkpoints->awaits_write = false;
    if (checkpoints->stage == CHECKPOINT_IDLE) return false;
    bool gathers_again = checkpoints->streams && is_irreplaceable(checkpoints);
    end_streaming(checkpoints);
    if (gathers_again) {
        gather(checkpoints, all_chunks(checkpoints));
        return false;
    }
    checkpoints_abandon_gathering(checkpoints);
    checkpoints->stage = CHECKPOINT_SAVING;
    return true;
}

void checkpoints_on_saved(struct checkpoints *checkpoints, const struct error *failure)
{
    assert(checkpoints->stage == CHECKPOINT_SAVING && !checkpoints->awaits_write);
    checkpoints->stage = CHECKPOINT_IDLE;
    if (failure) {
        /* In a stop, stop.c tells the user. */
        if (is_running(checkpoints->lifecycle) && !checkpoints->disk_is_failing)
            log_warning("%s. Earlier checkpoints are kept, and this one will be tried again",
                        failure->message);
        checkpoints->newest_is_valid = false;
        bool urgent = checkpoints->is_last || is_stopping(checkpoints->lifecycle);
        checkpoints->retry_at = checkpoints->context->now + (urgent ? RETRY_SOON_SECONDS : RETRY_SECONDS);
    } else {
        checkpoints_drop_unsaved(checkpoints);
        if (checkpoints->disk_is_failing) log_info("checkpoints are being written again");
        if (checkpoints->is_last) lifecycle_end(checkpoints->lifecycle, JOB_DONE);
    }
    checkpoints->disk_is_failing = failure != NULL;
}

void checkpoints_on_loaded(struct checkpoints *checkpoints, const struct progress *progress)
{
    assert(!checkpoints->unsaved);
    set_newest(checkpoints, progress);
}

void checkpoints_on_adopted(struct checkpoints *checkpoints, const struct progress *progress, bool is_owed)
{
    set_newest(checkpoints, progress);
    checkpoints->newest_is_valid = progress->step == 0; /* Which needs no file. */
    checkpoints->is_owed = is_owed;
}

void checkpoints_drop_unsaved(struct checkpoints *checkpoints)
{
    snapshot_destroy(checkpoints->unsaved);
    checkpoints->unsaved = NULL;
}

void checkpoints_abandon_gathering(struct checkpoints *checkpoints)
{
    checkpoints->streams = false;
    replica_check_cancel(checkpoints->check);
    if (checkpoints->stage != CHECKPOINT_GATHERING) return;
    snapshot_destroy(checkpoints->gathered);
    checkpoints->gathered = NULL;
    checkpoints->stage = CHECKPOINT_IDLE;
}

void checkpoints_begin_anew(struct checkpoints *checkpoints)
{
    if (checkpoints->stage == CHECKPOINT_GATHERING) {
        checkpoints->newest_is_valid = false;
        checkpoints->is_owed = true;
    }
    checkpoints_abandon_gathering(checkpoints);
}

void checkpoints_retry_now(struct checkpoints *checkpoints)
{
    checkpoints->retry_at = 0;
}
