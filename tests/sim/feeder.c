/* feeder.c: what stands in for a feeder, whose disk may hang. */
#include <stdlib.h>

#include "common/util.h"
#include "tests/sim/world.h"

/* Lost requests that lie this far apart have each stalled their worker. */
#define STALL_SECONDS 2.0

enum { MAX_STALLS = 3 }; /* On one link, once all other faults have passed. */

void feeder_hang(struct process *process)
{
    struct world *world = process->world;
    if (process->misfit || world->population[ROLE_FEEDER] == 1 || world->has_hung_feeder) return;
    world->has_hung_feeder = true;
    process->hangs_one_in = draw(world, 2) ? 1 : 5;
}

void feeder_on_chief(struct process *process, const struct link_event *event)
{
    if (event->kind != LINK_UP) return;
    Wire__Ready ready = ready_to_wire("", process->world->plan->layout->digest);
    outbox_send(&process->out, event->link, ENVELOPE(READY, ready, &ready), NULL);
}

static void send_batch(struct world *world, struct event *event)
{
    const struct batch_key *key = event->data;
    struct buffer *batch = job_batch(world->plan, *key);
    Wire__BatchKey wire = batch_key_to_wire(*key);
    outbox_send(&event->process->out, event->number, ENVELOPE(BATCH, batch, &wire), batch);
    buffer_unref(batch);
}

/* Returns whether the request is lost. A worker must stop asking a feeder that loses them. */
static bool hangs(struct process *process, link_id link)
{
    struct world *world = process->world;
    if (!process->hangs_one_in || draw(world, process->hangs_one_in) != 0) return false;
    struct end *end = &world->ends.items[link - 1];
    /* A healthy feeder can seem hung too: behind a slow link, or to a worker that takes nothing in. */
    const struct process *worker = world->ends.items[end->other - 1].process;
    bool slow = world->has_slow_feeder || worker->slowness > 1 || worker->wedged;
    if (slow || world->now < MAX_OF(end->stalled_at, world->troubled_until) + STALL_SECONDS) return true;
    end->stalled_at = world->now;
    if (++end->stalls > MAX_STALLS) violate(world, "a hung feeder stalls a worker again and again");
    return true;
}

void feeder_on_worker(struct process *process, const struct link_event *event)
{
    if (!event_is(event, WIRE__ENVELOPE__BODY_BATCH_REQUEST) || hangs(process, event->link)) return;
    struct batch_key *key = need(malloc(sizeof *key));
    *key = batch_key_from_wire(event->message->batch_request);
    schedule(process->world, draw_seconds(process->world, 1e-3, 0.05),
             (struct event){.time = process->stuck_until,
                            .process = process,
                            .fire = send_batch,
                            .release = free,
                            .data = key,
                            .number = event->link});
}
