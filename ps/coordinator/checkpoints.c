#include "ps/coordinator/checkpoints.h"

#include <assert.h>
#include <string.h>

#include "common/log.h"
#include "ps/optimizer/optimizer.h"

enum { RETRY_SOON_SECONDS = 2, RETRY_SECONDS = 30 };

void checkpoints_free(struct checkpoints *checkpoints)
{
    snapshot_destroy(checkpoints->gathered);
    snapshot_destroy(checkpoints->unsaved);
}

bool checkpoints_busy(const struct checkpoints *checkpoints)
{
    return checkpoints->stage != CHECKPOINT_IDLE;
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
    return context->run->checkpoint_minutes > 0 &&
           context->now - checkpoints->newest_at >= 60 * context->run->checkpoint_minutes;
}

uint64_t checkpoints_pin(const struct checkpoints *checkpoints)
{
    return checkpoints->stage == CHECKPOINT_GATHERING && checkpoints->missing_chunks ? checkpoints->pin : 0;
}

bool checkpoints_hold_round(const struct checkpoints *checkpoints)
{
    return checkpoints->stage == CHECKPOINT_GATHERING && checkpoints->pinned_mid_round;
}

static void set_newest(struct checkpoints *checkpoints, const struct progress *progress)
{
    checkpoints->newest = *progress;
    checkpoints->newest_is_valid = true;
    checkpoints->newest_at = checkpoints->context->now;
}

static void save(struct checkpoints *checkpoints, struct snapshot *snapshot)
{
    const struct coordinator_io *io = &checkpoints->context->config.io;
    checkpoints->stage = CHECKPOINT_SAVING;
    io->save(io->context, snapshot, checkpoints->is_last);
}

void checkpoints_begin(struct checkpoints *checkpoints, const struct progress *progress, bool is_last,
                       bool mid_round)
{
    const struct snapshot *unsaved = checkpoints->unsaved;
    assert(checkpoints->stage == CHECKPOINT_IDLE);
    assert(unsaved ? unsaved->progress.step == progress->step : slots_all_restored(checkpoints->slots));
    struct snapshot *snapshot =
        unsaved ? snapshot_share(unsaved) : snapshot_create(checkpoints->context->layout->chunk_count);
    if (!snapshot) {
        lifecycle_fail_for_memory(checkpoints->lifecycle);
        return;
    }
    snapshot->progress = *progress;
    memcpy(snapshot->engines, checkpoints->job->engines, sizeof snapshot->engines);
    checkpoints->is_last = is_last;
    set_newest(checkpoints, progress);
    if (unsaved) {
        save(checkpoints, snapshot);
        return;
    }
    checkpoints->stage = CHECKPOINT_GATHERING;
    checkpoints->pin++;
    checkpoints->gathered = snapshot;
    checkpoints->missing_chunks = snapshot->chunk_count;
    checkpoints->pinned_mid_round = mid_round;
}

bool checkpoints_on_chunk(struct checkpoints *checkpoints, const struct member_entry *shard,
                          const struct link_event *event)
{
    const Wire__Piece *piece = event->message->state;
    struct context *context = checkpoints->context;
    if (checkpoints->stage != CHECKPOINT_GATHERING || piece->pin != checkpoints->pin ||
        version_from_wire(piece->version).generation != checkpoints->slots->origin.generation)
        return true;
    struct snapshot *snapshot = checkpoints->gathered;
    if (piece->chunk >= snapshot->chunk_count ||
        slots_owner_of(checkpoints->slots, piece->chunk)->holder != shard ||
        !payload_is(event, chunk_state_bytes(context->layout, piece->chunk)))
        return false;
    if (snapshot->chunks[piece->chunk]) return true; /* Sent again, after a broken link. */
    snapshot->chunks[piece->chunk] = buffer_ref(event->payload);
    checkpoints->missing_chunks--;
    context->progressed_at = context->now;
    return true;
}

bool checkpoints_have_all_chunks(const struct checkpoints *checkpoints)
{
    return checkpoints->stage == CHECKPOINT_GATHERING && checkpoints->missing_chunks == 0;
}

void checkpoints_save_gathered(struct checkpoints *checkpoints, const struct progress *present)
{
    assert(checkpoints_have_all_chunks(checkpoints) && !checkpoints->unsaved);
    struct snapshot *snapshot = checkpoints->gathered;
    checkpoints->gathered = NULL;
    if (checkpoints_cover(checkpoints, present)) checkpoints->unsaved = snapshot_share(snapshot);
    save(checkpoints, snapshot);
}

void checkpoints_on_saved(struct checkpoints *checkpoints, const struct error *failure)
{
    assert(checkpoints->stage == CHECKPOINT_SAVING);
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

void checkpoints_drop_unsaved(struct checkpoints *checkpoints)
{
    snapshot_destroy(checkpoints->unsaved);
    checkpoints->unsaved = NULL;
}

void checkpoints_abandon_gathering(struct checkpoints *checkpoints)
{
    if (checkpoints->stage != CHECKPOINT_GATHERING) return;
    snapshot_destroy(checkpoints->gathered);
    checkpoints->gathered = NULL;
    checkpoints->stage = CHECKPOINT_IDLE;
}

void checkpoints_retry_now(struct checkpoints *checkpoints)
{
    checkpoints->retry_at = 0;
}
