#include "worker/cuda/conv_cache.h"

#include <math.h>
#include <stdlib.h>

enum { TIMED_RUNS = 5 };

struct cached_plan {
    struct cached_plan *next;
    struct conv_shape shape;
    enum conv_pass pass;
    struct conv_plans found;
    const struct conv_plan *chosen;
};

struct trial {
    struct device *device;
    void *tensors[CONV_TENSOR_COUNT], *workspace;
    cudaEvent_t start, end;
};

/* Infinite for a plan that refuses to run. The first run loads the kernels, and is not timed. */
static float milliseconds_of(const struct trial *trial, const struct conv_plan *plan)
{
    struct device *device = trial->device;
    cudaStream_t stream = device->streams[QUEUE_COMPUTE];
    for (int run = 0; run <= TIMED_RUNS; run++) {
        if (conv_execute(device->cudnn, plan, trial->tensors, trial->workspace) != CUDNN_STATUS_SUCCESS) {
            cudaGetLastError();
            return INFINITY;
        }
        if (run == 0) cuda_check(device, cudaEventRecord(trial->start, stream), "timing");
    }
    float milliseconds = INFINITY;
    if (cuda_check(device, cudaEventRecord(trial->end, stream), "timing") &&
        cuda_check(device, cudaEventSynchronize(trial->end), "timing"))
        cuda_check(device, cudaEventElapsedTime(&milliseconds, trial->start, trial->end), "timing");
    return milliseconds;
}

static bool trial_begin(struct trial *trial, const struct cached_plan *entry, struct error *err)
{
    struct device *device = trial->device;
    for (int tensor = 0; tensor < CONV_TENSOR_COUNT; tensor++) {
        trial->tensors[tensor] =
            device_allocate(device, conv_tensor_bytes(&entry->shape, tensor, device->element), err);
        if (!trial->tensors[tensor]) return false;
    }
    size_t workspace_bytes = 0;
    for (int i = 0; i < entry->found.count; i++)
        workspace_bytes = MAX_OF(workspace_bytes, entry->found.plans[i].workspace_bytes);
    trial->workspace = device_allocate(device, workspace_bytes, err);
    if (!trial->workspace) return false;
    cuda_check(device, cudaEventCreateWithFlags(&trial->start, cudaEventDefault), "timing");
    cuda_check(device, cudaEventCreateWithFlags(&trial->end, cudaEventDefault), "timing");
    return device_healthy(device, err);
}

static void trial_end(struct trial *trial)
{
    if (trial->start) cudaEventDestroy(trial->start);
    if (trial->end) cudaEventDestroy(trial->end);
    device_deallocate(trial->device, trial->workspace);
    for (int tensor = 0; tensor < CONV_TENSOR_COUNT; tensor++)
        device_deallocate(trial->device, trial->tensors[tensor]);
}

static bool choose_fastest(struct device *device, struct cached_plan *entry, struct error *err)
{
    struct trial trial = {.device = device};
    const bool ready = trial_begin(&trial, entry, err);
    float best = INFINITY;
    for (int i = 0; ready && i < entry->found.count; i++) {
        const float milliseconds = milliseconds_of(&trial, &entry->found.plans[i]);
        if (milliseconds >= best) continue;
        best = milliseconds;
        entry->chosen = &entry->found.plans[i];
    }
    trial_end(&trial);
    return ready && device_healthy(device, err);
}

const struct conv_plan *conv_cache_find(struct device *device, const struct conv_shape *shape,
                                        enum conv_pass pass, struct error *err)
{
    for (const struct cached_plan *known = device->plans; known; known = known->next)
        if (known->pass == pass && memcmp(&known->shape, shape, sizeof *shape) == 0) return known->chosen;

    struct cached_plan *entry = malloc(sizeof *entry);
    if (!entry) {
        error_format(err, ERROR_FAILED, "no memory to plan a convolution; free some");
        return NULL;
    }
    *entry = (struct cached_plan){
        .next = device->plans, .shape = *shape, .pass = pass, .chosen = entry->found.plans};
    const struct conv_request request = {.handle = device->cudnn,
                                         .shape = *shape,
                                         .pass = pass,
                                         .precision = device->precision,
                                         .for_timing = device->autotune};
    device_select(device);
    if (!conv_plans_find(&entry->found, &request, err) ||
        (entry->found.count > 1 && !choose_fastest(device, entry, err))) {
        conv_plans_free(&entry->found);
        free(entry);
        return NULL;
    }
    device->plans = entry;
    return entry->chosen;
}

void conv_cache_clear(struct device *device)
{
    while (device->plans) {
        struct cached_plan *entry = device->plans;
        device->plans = entry->next;
        conv_plans_free(&entry->found);
        free(entry);
    }
}
