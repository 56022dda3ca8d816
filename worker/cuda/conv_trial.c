#include "worker/cuda/conv_trial.h"

#include <math.h>

#include "worker/cuda/launch.h"

enum { TIMED_RUNS = 5 };

struct trial {
    struct device *device;
    enum queue queue;
    void *tensors[CONV_TENSOR_COUNT], *workspace;
    cudaEvent_t start, end;
};

static bool trial_begin(struct trial *trial, const struct conv_shape *shape, const struct conv_plans *found)
{
    struct device *device = trial->device;
    struct error ignored;
    for (int tensor = 0; tensor < CONV_TENSOR_COUNT; tensor++) {
        const size_t bytes = conv_tensor_bytes(shape, tensor, device->element);
        trial->tensors[tensor] = device_allocate(device, bytes, &ignored);
        if (!trial->tensors[tensor]) return false;
        if (found->count == 1) continue;
        struct fill_random_args fill = {.tensor = trial->tensors[tensor],
                                        .count = (uint32_t)(bytes / PACK_BYTES)};
        launch(device, trial->queue, KERNEL_fill_random, device->element, thread_each(fill.count), &fill);
    }
    size_t workspace_bytes = 0;
    for (int i = 0; i < found->count; i++)
        workspace_bytes = MAX_OF(workspace_bytes, found->plans[i].workspace_bytes);
    trial->workspace = device_allocate(device, workspace_bytes, &ignored);
    return trial->workspace &&
           cuda_check(device, cudaEventCreateWithFlags(&trial->start, cudaEventDefault), "timing") &&
           cuda_check(device, cudaEventCreateWithFlags(&trial->end, cudaEventDefault), "timing");
}

static void trial_end(struct trial *trial)
{
    if (trial->start) cudaEventDestroy(trial->start);
    if (trial->end) cudaEventDestroy(trial->end);
    device_deallocate(trial->device, trial->workspace);
    for (int tensor = 0; tensor < CONV_TENSOR_COUNT; tensor++)
        device_deallocate(trial->device, trial->tensors[tensor]);
}

/* A lack of memory fails the device. Passing on to the next engine would let free memory choose the bits. */
static void note_refusal(struct device *device, cudnnStatus_t status, struct cudnn_cause *refusal)
{
    const cudaError_t underlying = cudaGetLastError();
    if (underlying == cudaErrorMemoryAllocation)
        cuda_check(device, underlying, "trying an engine");
    else if (cudnn_blames_host(status))
        cudnn_check(device, status, "trying an engine");
    else
        *refusal = cudnn_cause(status);
}

/* Infinite for a plan that refuses to run. The first run loads the kernels, and is not timed. */
static float milliseconds_of(const struct trial *trial, const struct conv_plan *plan, int timed_runs,
                             struct cudnn_cause *refusal)
{
    struct device *device = trial->device;
    cudaStream_t stream = device->streams[trial->queue];
    for (int run = 0; run <= timed_runs; run++) {
        const cudnnStatus_t status =
            conv_execute(device->cudnn[trial->queue], plan, trial->tensors, trial->workspace);
        if (status != CUDNN_STATUS_SUCCESS) {
            note_refusal(device, status, refusal);
            cuda_check(device, cudaStreamSynchronize(stream), "trying an engine");
            return INFINITY;
        }
        if (run == 0) cuda_check(device, cudaEventRecord(trial->start, stream), "timing");
    }
    float milliseconds = INFINITY;
    if (cuda_check(device, cudaEventRecord(trial->end, stream), "timing") &&
        cuda_check(device, cudaEventSynchronize(trial->end), "trying an engine"))
        cuda_check(device, cudaEventElapsedTime(&milliseconds, trial->start, trial->end), "timing");
    return milliseconds;
}

enum trial_outcome conv_trial(struct device *device, const struct conv_request *request,
                              const struct conv_plans *found, int *chosen, struct cudnn_cause *refusal)
{
    struct trial trial = {.device = device, .queue = conv_queue(request->pass)};
    const bool ready = trial_begin(&trial, &request->shape, found);
    float best = INFINITY;
    *chosen = ready ? NONE : 0;
    for (int i = 0; ready && i < found->count && device->health == HEALTH_GOOD; i++) {
        const float milliseconds =
            milliseconds_of(&trial, &found->plans[i], found->count > 1 ? TIMED_RUNS : 0, refusal);
        if (milliseconds >= best) continue;
        best = milliseconds;
        *chosen = i;
    }
    trial_end(&trial);
    if (device->health != HEALTH_GOOD) return TRIAL_FAILED;
    return *chosen == NONE ? TRIAL_ALL_REFUSED : TRIAL_CHOSE;
}
