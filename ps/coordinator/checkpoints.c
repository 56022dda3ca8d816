/* checkpoints.c: gathering one committed step from the shards while training goes on. */
#include "ps/coordinator/state.h"
#include "ps/optimizer/update.h"

bool checkpoints_busy(const struct coordinator *c)
{
    return c->checkpoints.gathering || c->checkpoints.saving;
}

bool checkpoints_current(const struct coordinator *c)
{
    const struct checkpoints *checkpoints = &c->checkpoints;
    return checkpoints->begun_valid && checkpoints->begun.step == c->progress.step &&
           checkpoints->begun.evaluated_step == c->progress.evaluated_step;
}

bool checkpoints_due_by_clock(const struct coordinator *c)
{
    const struct checkpoints *checkpoints = &c->checkpoints;
    /* Skipped steps may be a sick worker's doing, or the start of a divergence. */
    if (c->progress.skipped_in_a_row) return false;
    if (checkpoints->failing) return c->now >= checkpoints->retry_at;
    return c->run->checkpoint_minutes > 0 &&
           c->now - checkpoints->begun_at >= 60 * c->run->checkpoint_minutes;
}

static void save(struct coordinator *c, struct snapshot *snapshot)
{
    c->checkpoints.saving = true;
    c->config.io.save(c->config.io.context, snapshot, c->checkpoints.last);
}

/* Unless the state is here already, the next orders carry the pin. No step may commit before every shard has
 * seen one of them. */
void checkpoints_begin(struct coordinator *c, bool last)
{
    struct checkpoints *checkpoints = &c->checkpoints;
    struct snapshot *snapshot =
        checkpoints->unsaved ? snapshot_share(checkpoints->unsaved) : snapshot_create(c->layout->chunk_count);
    if (!snapshot) {
        fail_for_memory(c);
        return;
    }
    checkpoints->last = last;
    checkpoints->begun = snapshot->progress = c->progress;
    memcpy(snapshot->engines, c->engines, sizeof c->engines);
    checkpoints->begun_valid = true;
    checkpoints->begun_at = c->now;
    if (checkpoints->unsaved) {
        save(c, snapshot);
        return;
    }
    checkpoints->gathering = snapshot;
    checkpoints->pins++;
    checkpoints->pinned_late = c->round.name.generation != 0;
    checkpoints->missing = c->layout->chunk_count;
}

/* Returns true once the shards hold nothing that the chief does not have, on disk or in memory. */
bool checkpoints_drain_shards(struct coordinator *c)
{
    if (!c->input.generation || c->restoring || c->checkpoints.unsaved) return true;
    if (!checkpoints_current(c) && !checkpoints_busy(c)) {
        checkpoints_begin(c, false);
        places_send_orders(c);
    }
    return checkpoints_current(c) && !c->checkpoints.gathering;
}

void checkpoints_drop_unsaved(struct coordinator *c)
{
    snapshot_destroy(c->checkpoints.unsaved);
    c->checkpoints.unsaved = NULL;
}

void checkpoints_abandon(struct coordinator *c)
{
    snapshot_destroy(c->checkpoints.gathering);
    c->checkpoints.gathering = NULL;
}

bool checkpoints_on_piece(struct coordinator *c, const struct peer *peer, const struct link_event *event)
{
    const Wire__Piece *piece = event->message->state;
    struct checkpoints *checkpoints = &c->checkpoints;
    struct snapshot *snapshot = checkpoints->gathering;
    if (!snapshot || piece->pin != checkpoints->pins ||
        version_from_wire(piece->version).generation != c->input.generation)
        return true;
    if (piece->chunk >= snapshot->chunk_count || c->places[c->owners[piece->chunk]].peer != peer ||
        !payload_is(event, chunk_state_bytes(c->layout, piece->chunk)))
        return false;
    if (snapshot->chunks[piece->chunk]) return true;
    snapshot->chunks[piece->chunk] = buffer_ref(event->payload);
    c->moved_at = c->now;
    if (--checkpoints->missing > 0) return true;

    checkpoints->gathering = NULL;
    places_send_orders(c);
    if (checkpoints_current(c)) checkpoints->unsaved = snapshot_share(snapshot);
    save(c, snapshot);
    return true;
}
