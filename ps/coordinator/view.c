/* view.c: what the coordinator tells of itself, and of what it waits for. */
#include <stdio.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/coordinator/state.h"

#define SAY_WAITING_AFTER_SECONDS 2.0
#define SAY_STARTING_AFTER_SECONDS 15.0

/* Returns how long the wait may last unmentioned; `what` stays empty if nothing is missing. */
static double describe_wait(const struct coordinator *c, char *what, size_t capacity)
{
    bool no_feeder = members_count(c, WIRE__ROLE__ROLE_FEEDER, true) == 0;
    size_t shards = members_count(c, WIRE__ROLE__ROLE_SHARD, false);
    if (c->checkpoints.last && c->checkpoints.saving) return 0;
    if (members_count(c, WIRE__ROLE__ROLE_FEEDER, false) == 0) {
        snprintf(what, capacity, "a feeder: start `belfry feeder --join HOST:PORT`");
    } else if (shards < c->place_count) {
        snprintf(what, capacity, "%zu more of %u servers: start `belfry ps --join HOST:PORT`",
                 c->place_count - shards, c->place_count);
    } else if (members_count(c, WIRE__ROLE__ROLE_WORKER, false) == 0) {
        snprintf(what, capacity, "a worker: start `belfry worker --join HOST:PORT`");
    } else if (no_feeder || members_count(c, WIRE__ROLE__ROLE_WORKER, true) == 0) {
        const char *feeder =
            c->said_other_data ? "a feeder with the run's data" : "a feeder to open the data";
        snprintf(what, capacity, "%s", no_feeder ? feeder : "a worker to warm up");
        return SAY_STARTING_AFTER_SECONDS;
    } else if (rounds_await_second_opinion(c)) {
        snprintf(
            what, capacity,
            "another worker, to check values that are not finite: start `belfry worker --join HOST:PORT`");
        return 0;
    }
    return SAY_WAITING_AFTER_SECONDS;
}

void say_what_is_missing(struct coordinator *c)
{
    char what[sizeof c->said_waiting] = "";
    double patience = describe_wait(c, what, sizeof what);
    if (*what && c->now - c->moved_at < patience) return;
    if (*what && strcmp(what, c->said_waiting) != 0) log_info("waiting for %s", what);
    copy_text(c->said_waiting, sizeof c->said_waiting, what);
}

static const char *state_of(const struct coordinator *c, bool waits)
{
    if (c->stopping) return "stopping";
    if (c->ending || (c->checkpoints.last && checkpoints_busy(c))) return "finishing";
    if (waits) return "waiting";
    if (!c->input.generation || c->restoring) return "loading";
    return c->round.slices ? "evaluating" : "training";
}

struct coordinator_view coordinator_view(const struct coordinator *c)
{
    struct coordinator_view view = {.step = c->progress.step,
                                    .next_step = MAX_OF(c->progress.step, c->round.name.step) + 1,
                                    .generations = c->generations};
    if (!c->ending && !c->stopping) describe_wait(c, view.waiting_for, sizeof view.waiting_for);
    view.state = state_of(c, *view.waiting_for != '\0');
    return view;
}

bool coordinator_view_member(const struct coordinator *c, size_t index, struct member_view *view)
{
    if (index >= c->peers.count) return false;
    const struct peer *peer = c->peers.items[index];
    *view = (struct member_view){.name = peer->name,
                                 .role = peer->role,
                                 .ready = peer->ready,
                                 .devices = peer->worker.devices,
                                 .towers = peer->worker.home};
    for (uint32_t chunk = 0;
         c->plan && peer->role == WIRE__ROLE__ROLE_SHARD && chunk < c->layout->chunk_count; chunk++)
        view->chunks += c->places[c->owners[chunk]].peer == peer;
    return true;
}
