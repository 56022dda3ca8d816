#include "worker/engine/runner.h"

#include <stdlib.h>

#include "common/half.h"
#include "common/util.h"
#include "worker/engine/draws.h"
#include "worker/engine/uploads.h"

/* The runs of layers that are each recorded once. Stretch i of backward is PART_BACKWARD + i. */
enum { PART_LOAD, PART_EVALUATE, PART_FORWARD, PART_BACKWARD };

struct runner {
    struct crew *crew;
    const struct backend *backend;
    const struct plan *plan;
    struct device *device;
    struct executor *executor;
    struct holdings holdings;
    struct pass pass;
    bool owns_shared;
    atomic_uint allowed_threads;

    void *draws;  /* On the host. */
    float **taps; /* Likewise. */
    struct fence *computed;
    struct fence **summed; /* For each stretch. */
    bool *reached_goal;    /* Likewise, for the running task. */
    struct climber climber;
    struct slab_pool *outgoing;

    /* Only for a device with memory of its own. */
    struct uploads uploads;
    void *device_draws;
    float *metrics; /* Pinned. */
    struct slab_pool *spare;
    struct recording **recordings; /* By part. */
    uint64_t loaded_set;
};

static struct device *open_device(const struct crew *crew, int index, uint32_t threads, struct error *err)
{
    const struct plan *plan = crew->config.plan;
    struct device_config device = {.index = index,
                                   .images = plan->tower_images,
                                   .threads = threads,
                                   .precision = plan->job.training.precision,
                                   .settings = crew->config.settings};
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
        device.mean[channel] = (float)plan->job.data.mean[channel];
        device.std[channel] = (float)plan->job.data.std[channel];
    }
    return crew->backend->open(&device, err);
}

static bool trains(const struct runner *runner)
{
    return !runner->crew->config.only_evaluates;
}

/* One for the running tower, and one for each level at which an earlier sum may wait. */
static uint32_t sum_slabs(const struct runner *runner)
{
    return trains(runner) ? sums_levels(runner->plan->towers) + 1 : 0;
}

struct runner *runner_open(struct crew *crew, int index, uint32_t threads, struct error *err)
{
    struct runner *runner = malloc(sizeof *runner);
    if (!runner) {
        error_fail(err, "no memory to open a device; free some and try again");
        return NULL;
    }
    *runner = (struct runner){.crew = crew, .backend = crew->backend, .plan = crew->config.plan};
    runner->device = open_device(crew, index, threads, err);
    runner->holdings = (struct holdings){.backend = crew->backend, .device = runner->device};
    struct executor_config config = {runner->plan->model, trains(runner), crew->config.taps,
                                     crew->config.tap_count};
    if (runner->device) runner->executor = executor_create(crew->backend, runner->device, &config, err);
    if (runner->executor) return runner;
    runner_close(runner);
    return NULL;
}

static bool drain(struct runner *runner, enum queue queue, struct error *err)
{
    runner->backend->fence_record(runner->device, queue, runner->computed);
    return runner->backend->fence_wait(runner->computed, err);
}

void runner_close(struct runner *runner)
{
    if (!runner) return;
    struct error ignored;
    for (int queue = 0; runner->computed && queue < QUEUE_COUNT; queue++) drain(runner, queue, &ignored);
    uploads_clear(&runner->uploads);
    if (runner->owns_shared) shared_weights_destroy(runner->crew->weights, runner->device);
    if (runner->owns_shared || !runner->backend->host_memory) slab_pool_close(runner->outgoing);
    slab_pool_close(runner->spare);
    holdings_release(&runner->holdings);
    executor_destroy(runner->executor);
    if (runner->device) runner->backend->close(runner->device);
    free(runner);
}

struct memory_needs runner_needs(const struct runner *runner)
{
    uint64_t slab = runner->plan->model->floats * sizeof(float);
    uint64_t packed = executor_packed_bytes(runner->executor);
    struct memory_needs needs = {.backend = runner->backend->name,
                                 .tower_bytes = executor_arena_bytes(runner->executor),
                                 .device_bytes = slab,
                                 .available_bytes = runner->backend->available_bytes(runner->device)};
    if (runner->backend->host_memory) /* The flat weights, and the two versions that a worker holds. */
        needs.shared_bytes = packed + (sum_slabs(runner) + 3) * slab;
    else
        needs.device_bytes += packed + sum_slabs(runner) * slab + uploads_device_bytes(runner->plan);
    return needs;
}

const char *runner_describe(const struct runner *runner)
{
    return runner->backend->describe(runner->device);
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
static bool goes_on(struct runner *runner)
{
    if (!runner->backend->host_memory) return true;
    runner->backend->use_threads(runner->device, atomic_load(&runner->allowed_threads));
    return !cancelled(runner);
}

static void queue_layers(struct runner *runner, uint32_t part)
{
    int layers = runner->plan->model->layer_count;
    struct pass *pass = &runner->pass;
    pass->training = part >= PART_FORWARD;
    if (part == PART_LOAD) {
        for (int i = 0; i < layers; i++) executor_load(runner->executor, pass, i, runner->uploads.weights);
    } else if (part < PART_BACKWARD) {
        for (int i = 0; i < layers && goes_on(runner); i++) executor_forward(runner->executor, pass, i);
    } else {
        const struct stretch *stretch = &runner->crew->stretches[part - PART_BACKWARD];
        for (int i = stretch->from_layer - 1; i >= stretch->to_layer && goes_on(runner); i--)
            executor_backward(runner->executor, pass, i);
    }
}

static void queue_part(struct runner *runner, uint32_t part)
{
    if (runner->recordings && runner->recordings[part])
        runner->backend->replay(runner->device, runner->recordings[part]);
    else
        queue_layers(runner, part);
}

static bool part_is_empty(const struct runner *runner, uint32_t part)
{
    if (part < PART_BACKWARD) return false;
    const struct stretch *stretch = &runner->crew->stretches[part - PART_BACKWARD];
    return stretch->from_layer == stretch->to_layer;
}

/* Runs everything once on zeros, so that libraries load their kernels before they are recorded or timed. */
static bool warm_up_and_record(struct runner *runner, struct error *err)
{
    uint32_t parts = trains(runner) ? PART_BACKWARD + runner->crew->stretch_count : PART_FORWARD;
    for (uint32_t part = 0; part < parts; part++) queue_layers(runner, part);
    if (!drain(runner, QUEUE_COMPUTE, err)) return false;
    if (!runner->backend->record_begin) return true;
    runner->recordings = hold_array(&runner->holdings, parts, sizeof(struct recording *));
    for (uint32_t part = 0; part < parts && holdings_sound(&runner->holdings, err); part++) {
        if (part_is_empty(runner, part)) continue;
        runner->backend->record_begin(runner->device);
        queue_layers(runner, part);
        runner->recordings[part] = hold_recording(&runner->holdings);
    }
    return holdings_sound(&runner->holdings, err);
}

static bool equip_own_memory(struct runner *runner, struct error *err)
{
    const struct plan *plan = runner->plan;
    struct holdings *holdings = &runner->holdings;
    uploads_init(&runner->uploads, plan, holdings);
    runner->pass.packed = hold_memory(holdings, executor_packed_bytes(runner->executor));
    runner->pass.gradient = hold_memory(holdings, plan->model->floats * sizeof(float));
    runner->device_draws = hold_memory(holdings, draws_bytes(plan));
    runner->metrics = hold_pinned(holdings, METRIC_COUNT * sizeof(float));
    if (!holdings_sound(holdings, err)) return false;
    runner->pass.tower = draws_locate(plan, runner->device_draws, runner->uploads.pixels);
    if (!trains(runner)) return warm_up_and_record(runner, err);

    runner->spare = slab_pool_create(runner->backend, err);
    runner->outgoing = slab_pool_create(runner->backend, err);
    if (!runner->spare || !runner->outgoing) return false;
    for (uint32_t i = 0; i < sum_slabs(runner); i++)
        if (!slab_pool_add(runner->spare, runner->device, plan->model->floats, runner->crew->stretch_count,
                           err))
            return false;
    /* Pinning is slow, so the first step should find a slab ready. */
    struct slab *first = slab_pool_take_host(runner->outgoing, runner->device, &plan->chunks, err);
    slab_unref(first);
    return first && warm_up_and_record(runner, err);
}

/* There is no warm-up here: it would cost as much as a tower, and touch memory that a spare device never
 * needs. */
static bool equip_host_memory(struct runner *runner, struct error *err)
{
    struct crew *crew = runner->crew;
    runner->owns_shared = !crew->slabs;
    if (runner->owns_shared) {
        crew->slabs = slab_pool_create(runner->backend, err);
        crew->weights = shared_weights_create(runner->backend, runner->plan, runner->device,
                                              executor_packed_bytes(runner->executor), err);
    }
    runner->outgoing = crew->slabs;
    return crew->slabs && crew->weights;
}

static size_t tap_floats(const struct runner *runner, size_t tap)
{
    struct shape shape = runner->plan->model->layers[runner->crew->config.taps[tap]].out;
    return runner->plan->tower_images * shape_count(shape);
}

bool runner_equip(struct runner *runner, struct error *err)
{
    const struct crew *crew = runner->crew;
    struct holdings *holdings = &runner->holdings;
    runner->pass.arena = hold_memory(holdings, executor_arena_bytes(runner->executor));
    runner->draws = hold_pinned(holdings, draws_bytes(runner->plan));
    runner->computed = hold_fence(holdings);
    runner->summed = hold_array(holdings, crew->stretch_count, sizeof(struct fence *));
    for (uint32_t i = 0; runner->summed && i < crew->stretch_count; i++)
        runner->summed[i] = hold_fence(holdings);
    runner->reached_goal = hold_array(holdings, crew->stretch_count, sizeof(bool));
    runner->climber.device = runner->device;
    runner->climber.borrowed =
        hold_array(holdings, (size_t)crew->stretch_count * sum_slabs(runner), sizeof(struct slab *));
    runner->taps = hold_array(holdings, crew->config.tap_count, sizeof(float *));
    for (size_t i = 0; runner->taps && i < crew->config.tap_count; i++)
        runner->taps[i] = hold_array(holdings, tap_floats(runner, i), sizeof(float));
    if (!holdings_sound(holdings, err)) return false;
    return runner->backend->host_memory ? equip_host_memory(runner, err) : equip_own_memory(runner, err);
}

bool runner_can_start(const struct runner *runner)
{
    return !runner->spare || slab_pool_has_spare(runner->spare);
}

void runner_preload_weights(struct runner *runner, uint32_t chunk, struct buffer *values)
{
    uploads_send_chunk(&runner->uploads, chunk, values);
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
    running->outgoing = slab_pool_take_host(runner->outgoing, runner->device, &plan->chunks, err);
    if (!running->outgoing) return false;
    runner->climber.own = slab_ref(running->outgoing);
    runner->pass.gradient = running->outgoing->values;
    runner->pass.tower =
        draws_locate(plan, runner->draws, batch_pixels(running->task->batch->data, plan->tower_images));
    runner->backend->use_threads(runner->device, atomic_load(&runner->allowed_threads));
    shared_weights_acquire(runner->crew->weights, running->task->weights, runner->device, runner->executor,
                           &runner->pass);
    return true;
}

static void begin_in_own_memory(struct runner *runner, const struct device_task *task)
{
    if (runner->spare) runner->climber.own = slab_pool_take(runner->spare);
    if (runner->loaded_set != task->weights->id) {
        uploads_lend_weights(&runner->uploads, task->weights);
        queue_part(runner, PART_LOAD);
        uploads_return_weights(&runner->uploads);
        runner->loaded_set = task->weights->id;
    }
    runner->backend->upload(runner->device, QUEUE_COMPUTE, runner->device_draws, runner->draws,
                            draws_bytes(runner->plan));
    uploads_use_batch(&runner->uploads, task->batch);
}

static void hand_to_queue_out(struct runner *runner)
{
    runner->backend->fence_record(runner->device, QUEUE_COMPUTE, runner->computed);
    runner->backend->fence_await(runner->device, QUEUE_OUT, runner->computed);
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
    queue_part(runner, PART_BACKWARD + index);
    hand_to_queue_out(runner);
    runner->reached_goal[index] = sums_climb(runner->crew->sums, &runner->climber, index);
    if (runner->reached_goal[index] && !runner->backend->host_memory) {
        if (!running->outgoing)
            running->outgoing =
                slab_pool_take_host(runner->outgoing, runner->device, &runner->plan->chunks, err);
        if (!running->outgoing) return false;
        runner->backend->download(runner->device, QUEUE_OUT, running->outgoing->values + stretch->offset,
                                  runner->pass.gradient + stretch->offset, stretch->count * sizeof(float));
    }
    runner->backend->fence_record(runner->device, QUEUE_OUT, runner->summed[index]);
    return true;
}

static struct buffer *as_pushed(const struct plan *plan, struct slab *sums, uint32_t index)
{
    const struct chunk *chunk = &plan->chunks.chunks[index];
    if (!plan_rounds_push(plan, index)) return slab_slice(sums, chunk);
    struct buffer *rounded = buffer_create(plan_push_bytes(plan, index));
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
    runner->climber.gradient = runner->pass.gradient;
    queue_part(runner, PART_FORWARD);
    for (uint32_t i = 0; i < count && goes_on(runner); i++) {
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
    const float *metrics = runner->pass.gradient + model_metrics(model)->offset;
    queue_part(runner, PART_EVALUATE);
    hand_to_queue_out(runner);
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
        if (!backend->read_activation(runner->device, &model->layers[config->taps[i]], runner->taps[i],
                                      executor_output(runner->executor, &runner->pass, config->taps[i]), err))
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
    if (!ran) drain(runner, QUEUE_OUT, &ignored);
    if (runner->backend->host_memory) shared_weights_release(runner->crew->weights);
    while (climber->borrowed_count > 0) slab_unref(climber->borrowed[--climber->borrowed_count]);
    slab_unref(climber->own);
    climber->own = NULL;
    slab_unref(running.outgoing);
    return ran;
}
