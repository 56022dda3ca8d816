/* devices.c: what stands in for a worker's devices. Sums come out chunk by chunk, last first. */
#include <math.h>
#include <stdlib.h>

#include "common/util.h"
#include "tests/sim/world.h"

struct news {
    struct device_event event;
    uint64_t cancellations;
};

static void release_news(void *data)
{
    buffer_unref(((struct news *)data)->event.sum);
    free(data);
}

static void tell(struct world *world, struct event *event)
{
    struct news *news = event->data;
    struct process *process = event->process;
    if (process->stuck_until > world->now && news->cancellations == process->cancellations) {
        event->time = process->stuck_until;
        schedule(world, 0, *event);
        event->data = NULL;
        return;
    }
    protocol_on_device(process->protocol, &news->event, world->now);
    news->event.sum = NULL;
}

static void post(struct process *process, double seconds, struct device_event event)
{
    struct news *news = need(malloc(sizeof *news));
    *news = (struct news){event, process->cancellations};
    process->devices_free_at =
        MAX_OF(process->devices_free_at, process->world->now) + seconds / process->devices;
    schedule(process->world, 0,
             (struct event){.time = process->devices_free_at,
                            .process = process,
                            .fire = tell,
                            .release = release_news,
                            .data = news});
}

void worker_drop_towers(struct process *process)
{
    for (size_t i = 0; i < process->towers.count; i++) buffer_unref(process->towers.items[i].task.batch);
    process->towers.count = 0;
}

static void cancel(void *context)
{
    struct process *process = context;
    process->cancellations++;
    process->devices_free_at = 0;
    worker_drop_towers(process);
}

static void post_sums(struct process *process, const struct device_task *task, double seconds)
{
    const struct plan *plan = process->world->plan;
    struct buffer **gradients = need(calloc(task->node.count, sizeof(struct buffer *)));
    bool glitch = process->faulty && process->attempt == 1 && draw(process->world, 4) == 0;
    for (uint32_t chunk = plan->chunks.count; chunk-- > 0;) {
        if (!chunk_is_pushed(&plan->chunks.chunks[chunk])) continue;
        for (uint32_t i = 0; i < task->node.count; i++) {
            const struct tower *tower = &process->towers.items[i];
            gradients[i] = job_gradient(process->world, tower->weights_hash, tower->task.batch, chunk);
        }
        struct buffer *sum = job_sum(gradients, task->node.count);
        if (glitch && chunk == plan->chunks.count - 1 - plan->chunks.queued - 2) *(float *)sum->data = NAN;
        post(process, seconds / plan->chunks.count,
             (struct device_event){
                 .kind = DEVICE_SUM, .ticket = task->ticket, .node = task->node, .chunk = chunk, .sum = sum});
    }
    free(gradients);
    worker_drop_towers(process);
}

static void run(void *context, const struct device_task *task)
{
    struct process *process = context;
    struct world *world = process->world;
    uint64_t weights_hash = job_hash(task->weights->chunks, task->weights->chunk_count);
    struct device_event done = {.kind = DEVICE_DONE,
                                .ticket = task->ticket,
                                .unit = task->key.unit,
                                .seconds = draw_seconds(world, 0.04, 0.06) * process->slowness};
    double seconds = done.seconds;
    if (task->key.split == SPLIT_VAL) {
        done.counts = job_slice(world->plan, weights_hash, task->batch);
    } else if (!tree_is_node(task->node, world->plan->towers) ||
               task->key.unit != task->node.first + process->towers.count) {
        violate(world, "the devices were given tower %u out of its node's order", task->key.unit);
    } else {
        PUSH(&process->towers, (struct tower){*task, weights_hash});
        buffer_ref(task->batch);
        if (process->towers.count == task->node.count) {
            post_sums(process, task, seconds);
            seconds = 0;
        }
    }
    post(process, seconds, done);
}

static void fail(void *context, const struct error *err)
{
    violate(((struct process *)context)->world, "a worker failed: %s", err->message);
}

void worker_start(struct process *process)
{
    struct world *world = process->world;
    process->devices = world->scenario.workers || draw(world, 4) ? 1 : 2 + draw(world, 3);
    process->faulty = !world->scenario.calm && world->plan->job.training.precision != PRECISION_FP16 &&
                      draw(world, 10) == 0;
    process->protocol = need(
        protocol_create(&(struct protocol_config){world->plan,
                                                  process->identity,
                                                  process->devices,
                                                  "",
                                                  {&process->out, process, run, cancel, NULL, NULL, fail}}));
}
