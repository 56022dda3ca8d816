/* Runs one tower or slice, and reports its sums as they become final. */
#include "common/half.h"
#include "common/util.h"
#include "worker/engine/draws.h"
#include "worker/engine/runner_state.h"

bool runner_drain(struct runner *runner, enum queue queue, struct error *err)
{
    runner->backend->fence_record(runner->device, queue, runner->computed);
    return runner->backend->fence_wait(runner->computed, err);
}

static bool cancelled(const struct runner *runner)
{
    return runner->climber.round != sums_round(runner->crew->sums);
}

void runner_allow_threads(struct runner *runner, uint32_t threads)
{
    atomic_store(&runner->allowed_threads, threads);
}

/* Only work that is done on the spot can be cut short between layers, or change its threads there. */
bool runner_goes_on(void *context)
{
    struct runner *runner = context;
    if (!runner->backend->host_memory) return true;
    runner->backend->use_threads(runner->device, atomic_load(&runner->allowed_threads));
    return !cancelled(runner);
}

bool runner_can_start(const struct runner *runner)
{
    return !runner->spare || slab_pool_has_spare(runner->spare);
}

void runner_preload_weights(struct runner *runner, uint32_t chunk, struct buffer *values)
{
    gpu_weights_send(runner->weights, &runner->passes, chunk, values);
}

void runner_preload_batch(struct runner *runner, struct buffer *batch)
{
    uploads_send_batch(&runner->uploads, batch);
}

/* A task while it runs. */
struct running {
    const struct device_task *task;
    bool (*meanwhile)(void *context);
    void *context;
    struct slab *outgoing; /* Where its final sums lie on the host. */
};

static bool begin_in_host_memory(struct runner *runner, struct running *running, struct error *err)
{
    const struct plan *plan = runner->plan;
    running->outgoing = slab_pool_take_host(runner->outgoing, runner->device, plan->layout, err);
    if (!running->outgoing) return false;
    runner->climber.own = slab_ref(running->outgoing);
    runner->passes.pass.gradient = running->outgoing->values;
    runner->passes.pass.tower =
        draws_locate(plan, runner->draws, batch_pixels(running->task->batch->data, plan->tower_images));
    runner->backend->use_threads(runner->device, atomic_load(&runner->allowed_threads));
    shared_weights_acquire(runner->crew->weights, running->task->weights, runner->executor,
                           &runner->passes.pass);
    return true;
}

static void begin_in_own_memory(struct runner *runner, const struct device_task *task)
{
    if (runner->spare) runner->climber.own = slab_pool_take(runner->spare);
    if (runner->loaded_set != task->weights->id) {
        gpu_weights_use(runner->weights, &runner->passes, task->weights);
        runner->loaded_set = task->weights->id;
    }
    runner->backend->upload(runner->device, QUEUE_COMPUTE, runner->device_draws, runner->draws,
                            draws_bytes(runner->plan));
    uploads_use_batch(&runner->uploads, task->batch);
}

/* Polls rather than sleeps, since most of the next step's weights arrive during the last, longest stretch. */
static bool preload_until(const struct runner *runner, const struct running *running, struct fence *fence,
                          struct error *err)
{
    static const struct timespec pause = {.tv_nsec = 50000};
    const struct backend *backend = runner->backend;
    for (bool busy = !backend->host_memory; busy;) {
        bool preloaded = running->meanwhile(running->context);
        busy = backend->fence_passed ? !backend->fence_passed(fence) : preloaded;
        if (busy && !preloaded) nanosleep(&pause, NULL);
    }
    return backend->fence_wait(fence, err);
}

static bool queue_stretch(struct runner *runner, struct running *running, uint32_t index, struct error *err)
{
    const struct stretch *stretch = &runner->crew->stretches[index];
    passes_backward(&runner->passes, stretch);
    passes_hand_over(&runner->passes, QUEUE_OUT);
    runner->reached_goal[index] = sums_climb(runner->crew->sums, &runner->climber, index);
    if (runner->reached_goal[index] && !runner->backend->host_memory) {
        if (!running->outgoing)
            running->outgoing =
                slab_pool_take_host(runner->outgoing, runner->device, runner->plan->layout, err);
        if (!running->outgoing) return false;
        runner->backend->download(runner->device, QUEUE_OUT, running->outgoing->values + stretch->offset,
                                  runner->passes.pass.gradient + stretch->offset,
                                  stretch->count * sizeof(float));
    }
    runner->backend->fence_record(runner->device, QUEUE_OUT, runner->summed[index]);
    return true;
}

static struct buffer *as_pushed(const struct plan *plan, struct slab *sums, uint32_t index)
{
    const struct chunk *chunk = &plan->layout->chunks[index];
    if (!chunk_rounds_gradient(plan->layout, index)) return slab_slice(sums, chunk);
    struct buffer *rounded = buffer_create(chunk_gradient_bytes(plan->layout, index));
    if (rounded) bf16_from_floats(rounded->data, sums->values + chunk->offset, chunk->count);
    return rounded;
}

static bool report_stretch(struct runner *runner, const struct running *running, uint32_t index,
                           struct error *err)
{
    if (!preload_until(runner, running, runner->summed[index], err)) return false;
    if (!runner->reached_goal[index] || cancelled(runner)) return true;
    const struct crew *crew = runner->crew;
    const struct stretch *stretch = &crew->stretches[index];
    struct device_event event = {
        .kind = DEVICE_SUM, .ticket = running->task->ticket, .node = running->task->node};
    for (uint32_t i = 0; i < stretch->chunk_count; i++) {
        event.chunk = stretch->first_chunk + i;
        event.sum = as_pushed(runner->plan, running->outgoing, event.chunk);
        if (!event.sum)
            return error_fail(err, "no memory to send a gradient; free some, or use fewer workers");
        crew->config.callback(crew->config.context, &event);
    }
    return true;
}

/* A device that works by itself is given the whole tower first, so that it never waits for this thread. */
static bool train(struct runner *runner, struct running *running, struct error *err)
{
    uint32_t count = runner->crew->stretch_count;
    bool immediate = runner->backend->host_memory;
    runner->climber.gradient = runner->passes.pass.gradient;
    passes_forward(&runner->passes, true);
    for (uint32_t i = 0; i < count && runner_goes_on(runner); i++) {
        if (!queue_stretch(runner, running, i, err)) return false;
        if (immediate && !report_stretch(runner, running, i, err)) return false;
    }
    for (uint32_t i = 0; i < count && !immediate; i++)
        if (!report_stretch(runner, running, i, err)) return false;
    return true;
}

static uint64_t count_damaged(const struct runner *runner)
{
    const int32_t *labels = draws_locate(runner->plan, runner->draws, NULL).labels;
    uint64_t damaged = 0;
    for (uint32_t i = 0; i < runner->plan->tower_images; i++) damaged += labels[i] == LABEL_DAMAGED;
    return damaged;
}

static bool evaluate(struct runner *runner, const struct running *running, struct device_event *done,
                     struct error *err)
{
    const struct backend *backend = runner->backend;
    const struct model *model = runner->plan->model;
    const float *metrics = runner->passes.pass.gradient + model_metrics(model)->offset;
    passes_forward(&runner->passes, false);
    passes_hand_over(&runner->passes, QUEUE_OUT);
    if (!backend->host_memory) {
        backend->download(runner->device, QUEUE_OUT, runner->metrics, metrics, METRIC_COUNT * sizeof(float));
        metrics = runner->metrics;
    }
    backend->fence_record(runner->device, QUEUE_OUT, runner->computed);
    if (!preload_until(runner, running, runner->computed, err)) return false;
    if (cancelled(runner)) return true;

    done->counts = (struct eval_counts){.samples = (uint64_t)metrics[METRIC_SAMPLES],
                                        .correct1 = (uint64_t)metrics[METRIC_CORRECT1],
                                        .correct5 = (uint64_t)metrics[METRIC_CORRECT5],
                                        .damaged = count_damaged(runner),
                                        .loss_sum = metrics[METRIC_LOSS]};
    const struct devices_config *config = &runner->crew->config;
    for (size_t i = 0; i < config->tap_count; i++)
        if (!backend->read_activation(
                runner->device, &model->layers[config->taps[i]], runner->taps[i],
                executor_output(runner->executor, &runner->passes.pass, config->taps[i]), err))
            return false;
    done->taps = runner->taps;
    return true;
}

bool runner_run(struct runner *runner, const struct device_task *task, uint64_t round,
                bool (*meanwhile)(void *context), void *context, struct device_event *done, struct error *err)
{
    struct running running = {task, meanwhile, context, NULL};
    struct climber *climber = &runner->climber;
    climber->round = round;
    climber->tower = task->key.unit;
    climber->goal = task->node;
    draws_fill(runner->plan, task, runner->draws);
    if (!runner->backend->host_memory)
        begin_in_own_memory(runner, task);
    else if (!begin_in_host_memory(runner, &running, err))
        return false;

    bool ran =
        task->key.split == SPLIT_TRAIN ? train(runner, &running, err) : evaluate(runner, &running, done, err);

    struct error ignored;
    if (!ran) runner_drain(runner, QUEUE_OUT, &ignored);
    if (runner->backend->host_memory) shared_weights_release(runner->crew->weights);
    while (climber->borrowed_count > 0) slab_unref(climber->borrowed[--climber->borrowed_count]);
    slab_unref(climber->own);
    climber->own = NULL;
    slab_unref(running.outgoing);
    return ran;
}
