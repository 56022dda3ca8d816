/* checkpoints.c: gathering one committed step from the shards while training goes on. */
#include "ps/coordinator/state.h"
#include "ps/shard/update.h"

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
    if (checkpoints->failing) return c->now >= checkpoints->retry_at;
    return c->run->checkpoint_minutes > 0 &&
           c->now - checkpoints->begun_at >= 60 * c->run->checkpoint_minutes;
}

/* The next orders carry the pin. No step can commit before every shard has seen one of them. */
void checkpoints_begin(struct coordinator *c, bool last)
{
    struct checkpoints *checkpoints = &c->checkpoints;
    checkpoints->gathering = snapshot_create(c->plan->chunks.count);
    if (!checkpoints->gathering) {
        fail_for_memory(c);
        return;
    }
    checkpoints->pins++;
    checkpoints->missing = c->plan->chunks.count;
    checkpoints->last = last;
    checkpoints->begun = checkpoints->gathering->progress = c->progress;
    memcpy(checkpoints->gathering->engines, c->engines, sizeof c->engines);
    checkpoints->begun_valid = true;
    checkpoints->begun_at = c->now;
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
        !payload_is(event, chunk_state_bytes(c->plan, piece->chunk)))
        return false;
    if (snapshot->chunks[piece->chunk]) return true;
    snapshot->chunks[piece->chunk] = buffer_ref(event->payload);
    c->moved_at = c->now;
    if (--checkpoints->missing > 0) return true;

    checkpoints->gathering = NULL;
    checkpoints->saving = true;
    places_send_orders(c);
    c->config.io.save(c->config.io.context, snapshot, checkpoints->last);
    return true;
}
