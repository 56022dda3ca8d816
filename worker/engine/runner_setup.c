/* Opens a runner's device, takes its memory, warms it up, and closes it. */
#include <stdlib.h>

#include "vision/tallies.h"
#include "worker/engine/runner_state.h"
#include "worker/engine/tower_inputs.h"

static struct device *open_device(const struct device_group *group, int index, uint32_t threads,
                                  struct error *err)
{
    const struct plan *plan = group->config.plan;
    struct device_config device = {.index = index,
                                   .images = plan->tower_images,
                                   .threads = threads,
                                   .precision = plan->job.training.precision,
                                   .engines = group->engines,
                                   .autotune = group->config.autotune};
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
        device.mean[channel] = (float)vision_of(&plan->job)->data.mean[channel];
        device.std[channel] = (float)vision_of(&plan->job)->data.std[channel];
    }
    return group->backend->open(&device, err);
}

static bool trains(const struct runner *runner)
{
    return !runner->group->config.only_evaluates;
}

/* One for the running tower, and one for each level at which an earlier sum may wait. */
static uint32_t sum_buffers(const struct runner *runner)
{
    return trains(runner) ? sums_levels(runner->plan->towers) + 1 : 0;
}

struct runner *runner_open(struct device_group *group, int index, const struct runner *first,
                           uint32_t threads, struct error *err)
{
    struct runner *runner = malloc(sizeof *runner);
    if (!runner) {
        error_fail(err, "no memory to open a device; free some and try again");
        return NULL;
    }
    *runner = (struct runner){.group = group,
                              .backend = group->backend,
                              .plan = group->config.plan,
                              .index = index,
                              .first = first ? first : runner};
    runner->device = open_device(group, index, threads, err);
    runner->resources = (struct device_resources){.backend = group->backend, .device = runner->device};
    struct executor_config config = {runner->plan->model, trains(runner), group->config.taps,
                                     group->config.tap_count};
    if (runner->device) runner->executor = executor_create(group->backend, runner->device, &config, err);
    if (runner->executor) return runner;
    runner_close(runner);
    return NULL;
}

void runner_close(struct runner *runner)
{
    if (!runner) return;
    struct error ignored;
    for (int queue = 0; runner->computed && queue < QUEUE_COUNT; queue++)
        runner_drain(runner, queue, &ignored);
    uploads_clear(&runner->uploads);
    if (runner->first == runner) {
        shared_weights_destroy(runner->group->weights, runner->device);
        gpu_weights_clear(runner->weights);
        gradient_pool_close(runner->outgoing);
    }
    gradient_pool_close(runner->spare);
    resources_release(&runner->resources);
    executor_destroy(runner->executor);
    if (runner->device) runner->backend->close(runner->device);
    free(runner);
}

struct memory_needs runner_needs(const struct runner *runner)
{
    uint64_t buffer = runner->plan->model->floats * sizeof(float);
    uint64_t packed = executor_packed_bytes(runner->executor);
    struct memory_needs needs = {.backend = runner->backend->name,
                                 .tower_bytes = executor_arena_bytes(runner->executor),
                                 .device_bytes = buffer,
                                 .available_bytes = runner->backend->available_bytes(runner->device)};
    if (runner->backend->host_memory) { /* The flat weights, and the two versions that a worker holds. */
        needs.shared_bytes = packed + (sum_buffers(runner) + 3) * buffer;
    } else {
        needs.shared_bytes = gpu_weights_device_bytes(runner->plan, runner->executor);
        needs.device_bytes += packed + sum_buffers(runner) * buffer + uploads_device_bytes(runner->plan);
    }
    return needs;
}

const char *runner_describe(const struct runner *runner)
{
    return runner->backend->describe(runner->device);
}

const char *runner_engines(const struct runner *runner)
{
    return runner->backend->engines ? runner->backend->engines(runner->device) : "";
}

static bool share_outgoing_buffers(struct runner *runner, struct error *err)
{
    runner->outgoing =
        runner->first == runner ? gradient_pool_create(runner->backend, err) : runner->first->outgoing;
    return runner->outgoing != NULL;
}

static bool take_sum_buffers(struct runner *runner, struct error *err)
{
    const struct plan *plan = runner->plan;
    runner->spare = gradient_pool_create(runner->backend, err);
    if (!runner->spare || !share_outgoing_buffers(runner, err)) return false;
    for (uint32_t i = 0; i < sum_buffers(runner); i++)
        if (!gradient_pool_add(runner->spare, runner->device, runner->index, plan->model->floats,
                               runner->group->segment_count, err))
            return false;
    /* Pinning is slow, so the first step should find a buffer ready. */
    struct gradient_buffer *pinned =
        gradient_pool_take_host(runner->outgoing, runner->device, plan->layout, err);
    gradient_buffer_unref(pinned);
    return pinned != NULL;
}

static bool allocate_on_gpu(struct runner *runner, struct error *err)
{
    const struct plan *plan = runner->plan;
    const struct device_group *group = runner->group;
    struct device_resources *resources = &runner->resources;
    struct pass *pass = &runner->passes.pass;
    runner->weights =
        runner->first == runner ? gpu_weights_create(plan, &runner->passes) : runner->first->weights;
    uploads_init(&runner->uploads, plan, resources);
    pass->packed = resources_allocate(resources, executor_packed_bytes(runner->executor));
    pass->gradient = resources_allocate(resources, plan->model->floats * sizeof(float));
    runner->device_inputs = resources_allocate(resources, tower_inputs_bytes(plan));
    runner->metrics = resources_allocate_pinned(resources, METRIC_COUNT * sizeof(float));
    if (group->config.tallies)
        runner->logits = resources_allocate_pinned(resources, runner_logit_bytes(runner));
    if (!resources_ok(resources, err) || (trains(runner) && !take_sum_buffers(runner, err))) return false;
    pass->tower = tower_inputs_locate(plan, runner->device_inputs, runner->uploads.pixels);
    return passes_warm_up(&runner->passes, group->segments, trains(runner) ? group->segment_count : 0,
                          group->config.settings->cuda_graphs, err);
}

/* There is no warm-up here: it would cost as much as a tower, and touch memory that a spare device never
 * needs. */
static bool allocate_in_host_memory(struct runner *runner, struct error *err)
{
    struct device_group *group = runner->group;
    /* No tower runs while weights are loaded, so they can pass through the first arena. */
    const bool has_room =
        executor_operand_bytes(runner->executor) >= runner->plan->model->floats * sizeof(float);
    if (runner->first == runner)
        group->weights = shared_weights_create(runner->backend, runner->plan, runner->device,
                                               executor_packed_bytes(runner->executor),
                                               has_room ? runner->passes.pass.arena : NULL, err);
    return group->weights && share_outgoing_buffers(runner, err);
}

static size_t tap_floats(const struct runner *runner, size_t tap)
{
    struct shape shape = runner->plan->model->layers[runner->group->config.taps[tap]].out;
    return runner->plan->tower_images * shape_count(shape);
}

bool runner_allocate(struct runner *runner, struct error *err)
{
    const struct device_group *group = runner->group;
    struct device_resources *resources = &runner->resources;
    runner->passes = (struct passes){.model = runner->plan->model,
                                     .executor = runner->executor,
                                     .resources = resources,
                                     .should_continue = runner_should_continue,
                                     .context = runner};
    passes_init(&runner->passes);
    runner->passes.pass.arena = resources_allocate(resources, executor_arena_bytes(runner->executor));
    runner->host_inputs = resources_allocate_pinned(resources, tower_inputs_bytes(runner->plan));
    runner->computed = resources_create_fence(resources);
    runner->summed = resources_calloc(resources, group->segment_count, sizeof(struct fence *));
    for (uint32_t i = 0; runner->summed && i < group->segment_count; i++)
        runner->summed[i] = resources_create_fence(resources);
    runner->reached_target = resources_calloc(resources, group->segment_count, sizeof(bool));
    runner->reduction.device = runner->device;
    runner->reduction.borrowed = resources_calloc(
        resources, (size_t)group->segment_count * sum_buffers(runner), sizeof(struct gradient_buffer *));
    if (group->config.tallies)
        runner->tallies = resources_calloc(resources, tallies_most_in_slice(runner->plan), sizeof(uint32_t));
    runner->taps = resources_calloc(resources, group->config.tap_count, sizeof(float *));
    for (size_t i = 0; runner->taps && i < group->config.tap_count; i++)
        runner->taps[i] = resources_calloc(resources, tap_floats(runner, i), sizeof(float));
    if (!resources_ok(resources, err)) return false;
    return runner->backend->host_memory ? allocate_in_host_memory(runner, err) : allocate_on_gpu(runner, err);
}
