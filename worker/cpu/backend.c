/* The CPU backend's table: devices, memory and copies. All work is done when its call returns. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/half.h"
#include "common/host.h"
#include "worker/cpu/device.h"
#include "worker/cpu/onednn.h"

struct fence {
    struct device *device;
};

static bool count_devices(int *count, struct error *err)
{
    (void)err;
    *count = host_cpu_count();
    return true;
}

static void choose_instructions(struct device *device)
{
    static const char *const names[] = {"baseline", "AVX2", "AVX-512"};
    device->loops = &loops_baseline;
#ifdef __x86_64__
    device->isa = onednn_instruction_set();
    if (device->isa == ISA_AVX2) device->loops = &loops_avx2;
    if (device->isa == ISA_AVX512) device->loops = &loops_avx512;
#endif
    char version[32];
    onednn_version(version, sizeof version);
    snprintf(device->description, sizeof device->description, "%s, %s, oneDNN %s", host_cpu_model(),
             names[device->isa], version);
}

static void close_device(struct device *device)
{
    if (!device) return;
    team_destroy(device->team);
    onednn_close(device);
    free(device);
}

static struct device *open_device(const struct device_config *config, struct error *err)
{
    struct device *device = cpu_calloc(sizeof *device, err);
    if (!device) return NULL;
    device->config = *config;
    device->thread_count = (int)MAX_OF(config->threads, 1);
    choose_instructions(device);
    device->team = team_create(device->thread_count, err);
    if (device->team && onednn_open(device, err)) return device;
    close_device(device);
    return NULL;
}

static const char *describe(struct device *device)
{
    return device->description;
}

static void use_threads(struct device *device, uint32_t count)
{
    team_use(device->team, (int)count);
}

static uint64_t available_bytes(struct device *device)
{
    (void)device;
    return host_available_memory();
}

/* Pages cost nothing until they are touched. The mapping's length is kept in front of the memory. */
static void *allocate(struct device *device, size_t bytes, struct error *err)
{
    (void)device;
    size_t length = DEVICE_ALIGNMENT + bytes;
    char *mapping = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        error_format(err, ERROR_FAILED, "no room for %zu MiB more; use more --towers or fewer --threads",
                     (size_t)divide_up(bytes, 1 << 20));
        return NULL;
    }
    /* Only a hint. A step walks through far more small pages than the TLB holds. */
    madvise(mapping, length, MADV_HUGEPAGE);
    memcpy(mapping, &length, sizeof length);
    return mapping + DEVICE_ALIGNMENT;
}

static void unmap(void *memory)
{
    if (!memory) return;
    char *mapping = (char *)memory - DEVICE_ALIGNMENT;
    size_t length;
    memcpy(&length, mapping, sizeof length);
    munmap(mapping, length);
}

static void deallocate(struct device *device, void *memory)
{
    (void)device;
    unmap(memory);
}

static size_t activation_bytes(struct device *device, const struct layer *layer)
{
    return device->config.images * shape_floats(layer->out) * sizeof(float);
}

static bool write_activation(struct device *device, const struct layer *layer, void *to, const float *from,
                             struct error *err)
{
    memcpy(to, from, activation_bytes(device, layer));
    return onednn_check(device, err);
}

static bool read_activation(struct device *device, const struct layer *layer, float *to, const void *from,
                            struct error *err)
{
    return write_activation(device, layer, to, from, err);
}

static void transfer(struct device *device, enum queue queue, void *to, const void *from, size_t bytes)
{
    (void)device;
    (void)queue;
    memmove(to, from, bytes);
}

static void copy(struct device *device, enum queue queue, void *to, struct device *owner, const void *from,
                 size_t bytes)
{
    (void)owner;
    transfer(device, queue, to, from, bytes);
}

static void add(struct device *device, enum queue queue, float *sum, const float *addend, size_t count)
{
    (void)queue;
    cpu_add(device, sum, sum, addend, count);
}

static void add_bf16(struct device *device, enum queue queue, float *sum, const float *addend, size_t count)
{
    (void)device, (void)queue;
    bf16_add(sum, sum, addend, count);
}

static void add_gradient(struct op *op, void *sum, const void *addend)
{
    cpu_add(op->device, sum, sum, addend, cpu_output_floats(op));
}

static struct fence *fence_create(struct device *device, struct error *err)
{
    struct fence *fence = cpu_calloc(sizeof *fence, err);
    if (fence) fence->device = device;
    return fence;
}

static void fence_destroy(struct fence *fence)
{
    free(fence);
}

static void fence_pass(struct device *device, enum queue queue, struct fence *fence)
{
    (void)device;
    (void)queue;
    (void)fence;
}

static bool fence_wait(struct fence *fence, struct error *err)
{
    return onednn_check(fence->device, err);
}

#define CPU_OPERATION(kind, name, ...) &cpu_##name,

const struct backend cpu_backend = {
    .name = "cpu",
    .host_memory = true,
    .count_devices = count_devices,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .use_threads = use_threads,
    .available_bytes = available_bytes,
    .allocate = allocate,
    .deallocate = deallocate,
    .allocate_host = allocate,
    .deallocate_host = unmap,
    .activation_bytes = activation_bytes,
    .write_activation = write_activation,
    .read_activation = read_activation,
    .upload = transfer,
    .download = transfer,
    .copy = copy,
    .add = add,
    .add_bf16 = add_bf16,
    .fence_create = fence_create,
    .fence_destroy = fence_destroy,
    .fence_record = fence_pass,
    .fence_await = fence_pass,
    .fence_wait = fence_wait,
    .operations = {LAYER_KINDS(CPU_OPERATION)},
    .add_gradient = add_gradient,
};
