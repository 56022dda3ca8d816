#include "worker/cuda/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "worker/cuda/conv_cache.h"

enum {
    OLDEST_CAPABILITY = 75,
    MAX_GRID_DEPTH = 65535,            /* Some kernels give each image a block along z. */
    CUBLAS_WORKSPACE_BYTES = 32 << 20, /* What NVIDIA recommends from Hopper on. */
};

static void keep_failure(struct device *device, const struct error *failure)
{
    enum health expected = HEALTH_GOOD;
    if (!atomic_compare_exchange_strong(&device->health, &expected, HEALTH_FAILING)) return;
    device->failure = *failure;
    device->health = HEALTH_FAILED;
}

static _Thread_local const char *current_layer, *current_pass;

void device_name_work(const char *layer, const char *pass)
{
    current_layer = layer;
    current_pass = pass;
}

static bool device_fail(struct device *device, const char *doing, const char *cause, const char *remedy)
{
    char place[2 * TENSOR_NAME_BYTES] = "";
    if (current_layer) snprintf(place, sizeof place, " in layer %s (%s)", current_layer, current_pass);
    struct error failure;
    error_format(&failure, ERROR_FAILED, "GPU %d failed while %s%s: %s; %s", device->index, doing, place,
                 cause, remedy);
    keep_failure(device, &failure);
    return false;
}

static const char MEMORY_REMEDY[] = "free the GPU of other programs (see nvidia-smi), or use smaller towers";
static const char GENERAL_REMEDY[] = "check the GPU with nvidia-smi, or use --device cpu";
static const char COMPUTING_REMEDY[] = "check the GPU with nvidia-smi, or try --no-cuda-graphs";
static const char GRAPH_REMEDY[] = "run without graphs, by --no-cuda-graphs";

bool cuda_check(struct device *device, cudaError_t status, const char *doing)
{
    if (status == cudaSuccess) return true;
    const char *remedy = device->plans ? COMPUTING_REMEDY : GENERAL_REMEDY;
    return device_fail(device, doing, cudaGetErrorString(status),
                       status == cudaErrorMemoryAllocation ? MEMORY_REMEDY : remedy);
}

bool graph_check(struct device *device, cudaError_t status, const char *doing)
{
    return status == cudaSuccess || device_fail(device, doing, cudaGetErrorString(status), GRAPH_REMEDY);
}

bool cublas_check(struct device *device, cublasStatus_t status, const char *doing)
{
    if (status == CUBLAS_STATUS_SUCCESS) return true;
    return device_fail(device, doing, cublasGetStatusName(status),
                       status == CUBLAS_STATUS_ALLOC_FAILED ? MEMORY_REMEDY : GENERAL_REMEDY);
}

bool cudnn_check(struct device *device, cudnnStatus_t status, const char *doing)
{
    if (status == CUDNN_STATUS_SUCCESS) return true;
    const char *remedy = current_layer ? "try --no-cuda-graphs or another cuDNN, or " CUDNN_LOG_REMEDY
                                       : "check the GPU with nvidia-smi, or " CUDNN_LOG_REMEDY;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) remedy = MEMORY_REMEDY;
    return device_fail(device, doing, cudnn_cause(status).text, remedy);
}

bool device_healthy(struct device *device, struct error *err)
{
    if (device->health == HEALTH_GOOD) return true;
    while (device->health == HEALTH_FAILING) continue; /* Another thread is writing one line. */
    *err = device->failure;
    return false;
}

void device_depend_on(struct device *device, struct device *other)
{
    struct error failure;
    if (!device_healthy(other, &failure)) keep_failure(device, &failure);
}

void device_select(struct device *device)
{
    cuda_check(device, cudaSetDevice(device->index), "being selected");
}

bool device_count(int *count, struct error *err)
{
    *count = 0; /* A failing call leaves it unwritten. */
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaSuccess) return true;
    return error_fail(err, "CUDA cannot list the GPUs: %s; %s", cudaGetErrorString(status), GENERAL_REMEDY);
}

static bool read_usable_gpu(int index, struct cudaDeviceProp *gpu, struct error *err)
{
    const cudaError_t status = cudaGetDeviceProperties(gpu, index);
    if (status != cudaSuccess) {
        cudaGetLastError();
        return error_fail(err, "GPU %d cannot describe itself: %s; %s", index, cudaGetErrorString(status),
                          GENERAL_REMEDY);
    }
    return gpu->major * 10 + gpu->minor >= OLDEST_CAPABILITY ||
           error_fail(err,
                      "GPU %d (%s) has compute capability %d.%d, and CUDA 13 needs 7.5; name newer GPUs "
                      "in --device, or use --device cpu",
                      index, gpu->name, gpu->major, gpu->minor);
}

bool device_check(int index, struct error *err)
{
    struct cudaDeviceProp gpu;
    return read_usable_gpu(index, &gpu, err);
}

static bool read_properties(struct device *device, struct error *err)
{
    struct cudaDeviceProp gpu;
    if (!read_usable_gpu(device->index, &gpu, err)) return false;
    if (gpu.major < 8 && device->precision == PRECISION_BF16)
        return error_fail(err, "GPU %d (%s) has no bf16; use --precision fp16, or leave it out",
                          device->index, gpu.name);
    if (gpu.major < 8 && device->precision == PRECISION_TF32) device->precision = PRECISION_FP32;
    device->multiprocessors = (uint32_t)gpu.multiProcessorCount;

    int cublas[3] = {0};
    const libraryPropertyType parts[] = {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL};
    for (size_t i = 0; i < COUNT_OF(parts); i++) cublasGetProperty(parts[i], &cublas[i]);
    size_t cudnn = cudnnGetVersion();
    snprintf(device->description, sizeof device->description,
             "%s with %d multiprocessors, cuDNN %zu.%zu.%zu, cuBLAS %d.%d.%d", gpu.name,
             gpu.multiProcessorCount, cudnn / 10000, cudnn / 100 % 100, cudnn % 100, cublas[0], cublas[1],
             cublas[2]);
    return true;
}

static bool create_streams(struct device *device)
{
    int lowest = 0, highest = 0;
    if (!cuda_check(device, cudaDeviceGetStreamPriorityRange(&lowest, &highest), "starting")) return false;
    for (int queue = 0; queue < QUEUE_COUNT; queue++) {
        /* The copy queues' few small kernels must not wait behind a whole backward pass, and that pass not
         * behind weight gradients. A smaller number is more urgent. */
        int priority = queue == QUEUE_COMPUTE ? MAX_OF(lowest - 1, highest) : highest;
        if (queue == QUEUE_WEIGHT_GRADIENTS) priority = lowest;
        cudaError_t status =
            cudaStreamCreateWithPriority(&device->streams[queue], cudaStreamNonBlocking, priority);
        if (!cuda_check(device, status, "creating a stream")) return false;
    }
    return true;
}

/* With a workspace of its own cuBLAS repeats its bits and allocates nothing inside a graph. Setting the
 * stream discards the workspace, so the order matters. */
static bool start_cublas(struct device *device)
{
    const char *doing = "starting cuBLAS";
    const cublasMath_t math = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    return cuda_check(device, cudaMalloc(&device->cublas_workspace, CUBLAS_WORKSPACE_BYTES), doing) &&
           cublas_check(device, cublasCreate(&device->cublas), doing) &&
           cublas_check(device, cublasSetStream(device->cublas, device->streams[QUEUE_COMPUTE]), doing) &&
           cublas_check(device,
                        cublasSetWorkspace(device->cublas, device->cublas_workspace, CUBLAS_WORKSPACE_BYTES),
                        doing) &&
           cublas_check(device, cublasSetMathMode(device->cublas, math), doing);
}

static bool start_cudnn(struct device *device, enum queue queue)
{
    return cudnn_check(device, cudnnCreate(&device->cudnn[queue]), "starting cuDNN") &&
           cudnn_check(device, cudnnSetStream(device->cudnn[queue], device->streams[queue]),
                       "starting cuDNN");
}

static bool start(struct device *device, struct error *err)
{
    if (device->images > MAX_GRID_DEPTH)
        return error_usage(err, "a GPU takes at most %d images at once, not %u; use more --towers",
                           MAX_GRID_DEPTH, device->images);
    if (!read_properties(device, err)) return false;
    if (cuda_check(device, cudaSetDevice(device->index), "starting") && create_streams(device) &&
        start_cublas(device) && start_cudnn(device, QUEUE_COMPUTE))
        start_cudnn(device, QUEUE_WEIGHT_GRADIENTS);
    return device_healthy(device, err);
}

struct device *device_open(const struct device_config *config, struct error *err)
{
    struct device *device = calloc(1, sizeof *device);
    if (!device) {
        error_format(err, ERROR_FAILED, "no memory to open GPU %d; free some", config->index);
        return NULL;
    }
    device->index = config->index;
    device->images = config->images;
    device->precision = config->precision;
    device->element = element_of(config->precision);
    engine_list_init(&device->engines, config->engines, config->autotune);
    memcpy(device->mean, config->mean, sizeof device->mean);
    memcpy(device->std, config->std, sizeof device->std);
    if (start(device, err)) return device;
    device_close(device);
    return NULL;
}

void device_close(struct device *device)
{
    if (!device) return;
    if (device->streams[0]) device_select(device);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        if (device->streams[queue]) cudaStreamSynchronize(device->streams[queue]);
    conv_cache_clear(device);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        if (device->cudnn[queue]) cudnnDestroy(device->cudnn[queue]);
    if (device->cublas) cublasDestroy(device->cublas);
    if (device->cublas_workspace) cudaFree(device->cublas_workspace);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        if (device->streams[queue]) cudaStreamDestroy(device->streams[queue]);
    free(device);
}

const char *device_describe(struct device *device)
{
    return device->description;
}
