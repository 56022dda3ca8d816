/* Opens a runner's device, takes its memory, warms it up, and closes it. */
#include <stdlib.h>

#include "worker/engine/draws.h"
#include "worker/engine/runner_state.h"

static struct device *open_device(const struct crew *crew, int index, uint32_t threads, struct error *err)
{
    const struct plan *plan = crew->config.plan;
    struct device_config device = {.index = index,
                                   .images = plan->tower_images,
                                   .threads = threads,
                                   .precision = plan->job.training.precision,
                                   .engines = crew->engines,
                                   .autotune = crew->config.autotune};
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

struct runner *runner_open(struct crew *crew, int index, const struct runner *first, uint32_t threads,
                           struct error *err)
{
    struct runner *runner = malloc(sizeof *runner);
    if (!runner) {
        error_fail(err, "no memory to open a device; free some and try again");
        return NULL;
    }
    *runner = (struct runner){.crew = crew,
                              .backend = crew->backend,
                              .plan = crew->config.plan,
                              .index = index,
                              .first = first ? first : runner};
    runner->device = open_device(crew, index, threads, err);
    runner->holdings = (struct holdings){.backend = crew->backend, .device = runner->device};
    struct executor_config config = {runner->plan->model, trains(runner), crew->config.taps,
                                     crew->config.tap_count};
    if (runner->device) runner->executor = executor_create(crew->backend, runner->device, &config, err);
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
        shared_weights_destroy(runner->crew->weights, runner->device);
        gpu_weights_clear(runner->weights);
        slab_pool_close(runner->outgoing);
    }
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
    if (runner->backend->host_memory) { /* The flat weights, and the two versions that a worker holds. */
        needs.shared_bytes = packed + (sum_slabs(runner) + 3) * slab;
    } else {
        needs.shared_bytes = gpu_weights_device_bytes(runner->plan, runner->executor);
        needs.device_bytes += packed + sum_slabs(runner) * slab + uploads_device_bytes(runner->plan);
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

static bool share_outgoing_slabs(struct runner *runner, struct error *err)
{
    runner->outgoing =
        runner->first == runner ? slab_pool_create(runner->backend, err) : runner->first->outgoing;
    return runner->outgoing != NULL;
}

static bool take_sum_slabs(struct runner *runner, struct error *err)
{
    const struct plan *plan = runner->plan;
    runner->spare = slab_pool_create(runner->backend, err);
    if (!runner->spare || !share_outgoing_slabs(runner, err)) return false;
    for (uint32_t i = 0; i < sum_slabs(runner); i++)
        if (!slab_pool_add(runner->spare, runner->device, runner->index, plan->model->floats,
                           runner->crew->stretch_count, err))
            return false;
    /* Pinning is slow, so the first step should find a slab ready. */
    struct slab *pinned = slab_pool_take_host(runner->outgoing, runner->device, plan->layout, err);
    slab_unref(pinned);
    return pinned != NULL;
}

static bool equip_own_memory(struct runner *runner, struct error *err)
{
    const struct plan *plan = runner->plan;
    const struct crew *crew = runner->crew;
    struct holdings *holdings = &runner->holdings;
    struct pass *pass = &runner->passes.pass;
    runner->weights =
        runner->first == runner ? gpu_weights_create(plan, &runner->passes) : runner->first->weights;
    uploads_init(&runner->uploads, plan, holdings);
    pass->packed = hold_memory(holdings, executor_packed_bytes(runner->executor));
    pass->gradient = hold_memory(holdings, plan->model->floats * sizeof(float));
    runner->device_draws = hold_memory(holdings, draws_bytes(plan));
    runner->metrics = hold_pinned(holdings, METRIC_COUNT * sizeof(float));
    if (!holdings_sound(holdings, err) || (trains(runner) && !take_sum_slabs(runner, err))) return false;
    pass->tower = draws_locate(plan, runner->device_draws, runner->uploads.pixels);
    return passes_warm_up(&runner->passes, crew->stretches, trains(runner) ? crew->stretch_count : 0,
                          crew->config.settings->cuda_graphs, err);
}

/* There is no warm-up here: it would cost as much as a tower, and touch memory that a spare device never
 * needs. */
static bool equip_host_memory(struct runner *runner, struct error *err)
{
    struct crew *crew = runner->crew;
    if (runner->first == runner)
        crew->weights = shared_weights_create(runner->backend, runner->plan, runner->device,
                                              executor_packed_bytes(runner->executor), err);
    return crew->weights && share_outgoing_slabs(runner, err);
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
    runner->passes = (struct passes){.model = runner->plan->model,
                                     .executor = runner->executor,
                                     .holdings = holdings,
                                     .goes_on = runner_goes_on,
                                     .context = runner};
    passes_init(&runner->passes);
    runner->passes.pass.arena = hold_memory(holdings, executor_arena_bytes(runner->executor));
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
