/* roles.c: processes' lives, and what stands in for member.c, a shard's threads and a feeder. */
#include <stdlib.h>

#include "tests/sim/world.h"

static void on_updated(struct world *world, struct event *event)
{
    (void)world;
    struct update *update = event->data;
    event->data = NULL;
    update_run(update);
    shard_on_updated(event->process->shard, update);
}

static void release_update(void *update)
{
    update_destroy(update);
}

static void start_update(void *context, struct update *update)
{
    struct process *process = context;
    schedule(
        process->world, draw_seconds(process->world, 1e-4, 0.02),
        (struct event){.process = process, .fire = on_updated, .release = release_update, .data = update});
}

static void on_shard_failure(void *context, const struct error *err)
{
    violate(((struct process *)context)->world, "a shard failed: %s", err->message);
}

static void on_tick(struct world *world, struct event *event)
{
    struct process *process = event->process;
    if (process->leave_by > 0 && world->now > process->leave_by) process_kill(process, false);
    network_notice_silence(process);
    if (process->protocol) protocol_on_tick(process->protocol, world->now);
    if (process->coordinator) coordinator_on_tick(process->coordinator, world->now);
    schedule(world, process->coordinator ? 0.2 : 1, (struct event){.process = process, .fire = on_tick});
}

struct process *process_start(struct world *world, enum role role)
{
    struct process *process = need(calloc(1, sizeof *process));
    PUSH(&world->processes, process);
    *process = (struct process){.world = world,
                                .role = role,
                                .identity = world->processes.count,
                                .alive = true,
                                .slowness = draw(world, 8) ? 1 : draw_seconds(world, 1, 30),
                                .out = network_outbox(process)};
    if (role == ROLE_CHIEF) chief_start(process);
    if (role == ROLE_WORKER) worker_start(process);
    if (role == ROLE_CHIEF || role == ROLE_SHARD)
        process->shard = need(shard_create(
            world->plan, "", (struct shard_io){&process->out, process, start_update, on_shard_failure}));
    network_dial(process, WIRE__SERVICE__SERVICE_COORDINATOR, 0);
    schedule(world, 0, (struct event){.process = process, .fire = on_tick});
    return process;
}

static void free_machines(struct process *process)
{
    coordinator_destroy(process->coordinator);
    shard_destroy(process->shard);
    protocol_destroy(process->protocol);
    worker_drop_towers(process);
    process->coordinator = NULL;
    process->shard = NULL;
    process->protocol = NULL;
}

void process_free(struct process *process)
{
    free_machines(process);
    for (size_t i = 0; i < process->dialers.count; i++) free(process->dialers.items[i]);
    free(process->dialers.items);
    free(process->ends.items);
    free(process->towers.items);
    free(process->settings);
}

static void bury(struct world *world, struct event *event)
{
    (void)world;
    free_machines(event->data);
}

static void replace(struct world *world, struct event *event)
{
    struct process *process = event->data;
    if (process->role != ROLE_CHIEF || world->claimant == process) process_start(world, process->role);
}

void process_kill(struct process *process, bool silently)
{
    struct world *world = process->world;
    if (!process->alive) return;
    process->alive = false;
    network_close_all(process, silently);
    /* Later, since one of its machines may be the caller. */
    schedule(world, 0, (struct event){.fire = bury, .data = process});
    schedule(world, draw_seconds(world, 0.01, 10), (struct event){.fire = replace, .data = process});
}

static void send_join(struct process *process)
{
    static const Wire__Role roles[] = {WIRE__ROLE__ROLE_SHARD, WIRE__ROLE__ROLE_SHARD,
                                       WIRE__ROLE__ROLE_WORKER, WIRE__ROLE__ROLE_FEEDER};
    Wire__Address address = WIRE__ADDRESS__INIT;
    address.identity = process->identity;
    Wire__Join join = WIRE__JOIN__INIT;
    join.role = roles[process->role];
    join.name = (char *[]){"chief's shard", "shard", "worker", "feeder"}[process->role];
    join.address = &address;
    outbox_send(&process->out, process->chief_link, ENVELOPE(JOIN, join, &join), NULL);
}

static void tell_machine(struct process *process, const struct link_event *event)
{
    if (!process->knows_job) return;
    if (process->shard) shard_on_chief(process->shard, event);
    if (process->protocol) protocol_on_chief(process->protocol, event, process->world->now);
}

static void on_job(struct process *process, const Wire__Job *job)
{
    Wire__Facts facts = facts_to_wire(&process->world->plan->facts);
    Wire__Ready ready = WIRE__READY__INIT;
    if (process->knows_job) return;
    if (process->role == ROLE_FEEDER)
        outbox_send(&process->out, process->chief_link, ENVELOPE(FACTS, facts, &facts), NULL);
    process->knows_job = *job->settled != '\0';
    if (process->role == ROLE_FEEDER && process->knows_job)
        outbox_send(&process->out, process->chief_link, ENVELOPE(READY, ready, &ready), NULL);
    tell_machine(process, &(struct link_event){.kind = LINK_UP, .link = process->chief_link});
}

static void on_end(struct process *process, const Wire__End *end)
{
    if (!process->world->scenario.tamper && (*end->failure || !process->world->model_saved))
        violate(process->world, "the chief ended the job early: %s", end->failure);
    Wire__Leave leave = WIRE__LEAVE__INIT;
    outbox_send(&process->out, process->chief_link, ENVELOPE(LEAVE, leave, &leave), NULL);
    process->out.hang_up(process, 0);
}

static void on_chief(struct process *process, const struct link_event *event)
{
    Wire__Envelope__BodyCase body =
        event->message ? event->message->body_case : WIRE__ENVELOPE__BODY__NOT_SET;
    if (event->kind == LINK_DOWN && process->leave_by > 0) {
        process_kill(process, false);
    } else if (event->kind == LINK_UP) {
        process->chief_link = event->link;
        process->knows_job = false;
        send_join(process);
    } else if (body == WIRE__ENVELOPE__BODY_JOB) {
        on_job(process, event->message->job);
    } else if (body == WIRE__ENVELOPE__BODY_END) {
        on_end(process, event->message->end);
    } else {
        if (body == WIRE__ENVELOPE__BODY_LEASE)
            process->attempt = version_from_wire(event->message->lease->round).attempt;
        tell_machine(process, event);
    }
}

static void send_batch(struct world *world, struct event *event)
{
    const struct batch_key *key = event->data;
    struct buffer *batch = job_batch(world->plan, *key);
    Wire__BatchKey wire = batch_key_to_wire(*key);
    outbox_send(&event->process->out, event->number, ENVELOPE(BATCH, batch, &wire), batch);
    buffer_unref(batch);
}

static void feed(struct process *process, const struct link_event *event)
{
    if (!event->message || event->message->body_case != WIRE__ENVELOPE__BODY_BATCH_REQUEST) return;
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

void process_on_link(struct process *process, const struct end *end, const struct link_event *event)
{
    double now = process->world->now;
    if (!process->alive) return;
    if (end->service == WIRE__SERVICE__SERVICE_COORDINATOR && end->dialer)
        on_chief(process, event);
    else if (end->service == WIRE__SERVICE__SERVICE_COORDINATOR)
        coordinator_on_link(process->coordinator, event, now);
    else if (end->dialer)
        protocol_on_peer(process->protocol, event, now);
    else if (end->service == WIRE__SERVICE__SERVICE_SHARD && process->shard)
        shard_on_worker(process->shard, event);
    else
        feed(process, event);
}
