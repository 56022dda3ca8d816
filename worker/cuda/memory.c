/* memory.c: device memory, pinned memory, and activations as the host sees them. */
#include <stdlib.h>

#include "worker/cuda/launch.h"

/* Libraries load their kernels at first use, and graphs are made after the arena is. */
enum { LATER_NEEDS_BYTES = 512 << 20 };

static uint64_t free_bytes(struct device *device)
{
    size_t unused = 0, total = 0;
    device_select(device);
    cuda_check(device, cudaMemGetInfo(&unused, &total), "reporting its memory");
    return unused;
}

uint64_t device_available_bytes(struct device *device)
{
    uint64_t unused = free_bytes(device);
    return unused - MIN_OF(unused / 2, LATER_NEEDS_BYTES);
}

void *device_allocate(struct device *device, size_t bytes, struct error *err)
{
    void *memory = NULL;
    bytes = MAX_OF(bytes, 1);
    device_select(device);
    cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
        /* Clear the error: the GPU is still usable, and the libraries would take it for their own. */
        cudaGetLastError();
        error_format(
            err, ERROR_FAILED,
            "GPU %d has %llu MiB free, and %zu MiB are needed; use more --towers, a smaller --batch or "
            "--precision bf16",
            device->index, (unsigned long long)(free_bytes(device) >> 20), (bytes - 1) / (1 << 20) + 1);
        return NULL;
    }
    cudaStream_t stream = device->streams[QUEUE_COMPUTE];
    if (cuda_check(device, status, "allocating") &&
        cuda_check(device, cudaMemsetAsync(memory, 0, bytes, stream), "clearing memory"))
        cuda_check(device, cudaStreamSynchronize(stream), "clearing memory");
    if (device_healthy(device, err)) return memory;
    if (status == cudaSuccess) cudaFree(memory);
    return NULL;
}

void device_deallocate(struct device *device, void *memory)
{
    if (!memory) return;
    device_select(device);
    cudaFree(memory);
}

/* Pinned memory remembers its GPU in front of itself: a thread that has selected none would otherwise start
 * GPU 0 just to free it. */
void *device_allocate_host(struct device *device, size_t bytes, struct error *err)
{
    void *block = NULL;
    device_select(device);
    cudaError_t status = cudaHostAlloc(&block, DEVICE_ALIGNMENT + bytes, cudaHostAllocPortable);
    if (status != cudaSuccess) {
        cudaGetLastError();
        error_format(err, ERROR_FAILED,
                     "cannot pin %zu bytes of this host's memory for GPU %d: %s; free some memory", bytes,
                     device->index, cudaGetErrorString(status));
        return NULL;
    }
    *(int *)block = device->index;
    return (char *)block + DEVICE_ALIGNMENT;
}

void device_deallocate_host(void *memory)
{
    if (!memory) return;
    void *block = (char *)memory - DEVICE_ALIGNMENT;
    cudaSetDevice(*(int *)block);
    cudaFreeHost(block);
}

static size_t activation_rows(const struct device *device, const struct layer *layer)
{
    return (size_t)device->images * layer->out.height * layer->out.width;
}

static enum element activation_element(const struct device *device, const struct layer *layer)
{
    return layer->logits ? ELEMENT_FP32 : device->element;
}

size_t activation_bytes(struct device *device, const struct layer *layer)
{
    return activation_rows(device, layer) * padded_channels(device->element, layer->out.channels) *
           element_bytes(activation_element(device, layer));
}

/* An activation is laid out like a filter with one tap and a row for each pixel, so the same kernels convert
 * it. */
static struct filter_shape activation_shape(const struct device *device, const struct layer *layer)
{
    uint32_t rows = (uint32_t)activation_rows(device, layer);
    return (struct filter_shape){.outputs = rows,
                                 .group_outputs = rows,
                                 .group_inputs = layer->out.channels,
                                 .taps = 1,
                                 .merged_groups = 1,
                                 .packed_taps = 1,
                                 .packed_outputs = rows,
                                 .packed_inputs = padded_channels(device->element, layer->out.channels)};
}

static bool finish_conversion(struct device *device, void *plain, struct error *err)
{
    cuda_check(device, cudaStreamSynchronize(device->streams[QUEUE_COMPUTE]), "computing");
    device_deallocate(device, plain);
    return device_healthy(device, err);
}

bool activation_write(struct device *device, const struct layer *layer, void *to, const float *from,
                      struct error *err)
{
    const struct filter_shape shape = activation_shape(device, layer);
    const size_t bytes = (size_t)shape.outputs * shape.group_inputs * sizeof(float);
    float *plain = device_allocate(device, bytes, err);
    if (!plain) return false;
    cuda_check(device,
               cudaMemcpyAsync(plain, from, bytes, cudaMemcpyHostToDevice, device->streams[QUEUE_COMPUTE]),
               "receiving an activation");
    struct pack_filter_args arguments = {.weights = plain, .filter = to, .shape = shape};
    launch(device, QUEUE_COMPUTE, KERNEL_pack_filter, activation_element(device, layer),
           thread_each(activation_bytes(device, layer) / PACK_BYTES), &arguments);
    return finish_conversion(device, plain, err);
}

bool activation_read(struct device *device, const struct layer *layer, float *to, const void *from,
                     struct error *err)
{
    const struct filter_shape shape = activation_shape(device, layer);
    const size_t count = (size_t)shape.outputs * shape.group_inputs;
    float *plain = device_allocate(device, count * sizeof(float), err);
    if (!plain) return false;
    struct unpack_filter_args arguments = {.filter = from, .gradient = plain, .shape = shape};
    launch(device, QUEUE_COMPUTE, KERNEL_unpack_filter, activation_element(device, layer), thread_each(count),
           &arguments);
    cuda_check(device,
               cudaMemcpyAsync(to, plain, count * sizeof(float), cudaMemcpyDeviceToHost,
                               device->streams[QUEUE_COMPUTE]),
               "sending an activation");
    return finish_conversion(device, plain, err);
}
