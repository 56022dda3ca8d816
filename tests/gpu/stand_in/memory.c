/* memory.c: device and pinned memory. Addresses are never reused, so a use after free always shows. For every
 * 16 bytes a shadow cell names the work that last wrote and read them, which finds a missing wait whatever
 * order the streams happen to run in. */
#include <string.h>
#include <sys/mman.h>

#include "common/half.h"
#include "common/util.h"
#include "tests/gpu/stand_in/stand_in.h"

#define TAG ((uintptr_t)0xd5d0 << 48) /* No processor maps such an address. */
#define TAG_MASK ((uintptr_t)0xffff << 48)
#define REGION_BYTES ((size_t)256 << 30)

enum { GRANULE_BYTES = 1 << 16, CELL_BYTES = 16, CELL_READERS = 3, PROMISED_ALIGNMENT = 256, POISON = 0xff };

struct allocation {
    struct allocation *older; /* A leak checker does not look in `granules`. */
    size_t start, end;        /* In the region. */
    int gpu;
    bool freed;
};

/* A stamp is a stream's number in the top byte, and a position in that stream. 0 is none. */
struct cell {
    uint32_t writer, readers[CELL_READERS];
};

struct pinned {
    struct pinned *next;
    char *start;
    size_t bytes;
};

static char *region;
static struct cell *cells;
static struct allocation **granules, *newest;
static size_t region_used, gpu_used[MAX_GPUS];
static struct pinned *pinned;

static void *reserve(size_t bytes)
{
    void *memory =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(memory != MAP_FAILED, "cannot reserve %zu bytes of addresses", bytes);
    return memory;
}

static size_t gpu_bytes(void)
{
    return (size_t)setting("STAND_IN_MEMORY_MIB", 8192) << 20;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    LOCKED;
    *total = gpu_bytes();
    *free = *total - gpu_used[current_gpu()];
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    LOCKED;
    forbid_in_capture("cudaMalloc");
    if (size > gpu_bytes() - gpu_used[current_gpu()]) return remember_error(cudaErrorMemoryAllocation);
    if (!region) {
        region = reserve(REGION_BYTES);
        cells = reserve(REGION_BYTES / CELL_BYTES * sizeof *cells);
        granules = reserve(REGION_BYTES / GRANULE_BYTES * sizeof(struct allocation *));
    }
    /* No better aligned than NVIDIA promises, and with a gap on either side. */
    const size_t start = region_used + PROMISED_ALIGNMENT, next = round_up(start + size + 1, GRANULE_BYTES);
    REQUIRE(next <= REGION_BYTES, "the stand-in has run out of addresses");
    struct allocation *allocation = new_bytes(sizeof *allocation);
    *allocation =
        (struct allocation){.older = newest, .start = start, .end = start + size, .gpu = current_gpu()};
    newest = allocation;
    for (; region_used < next; region_used += GRANULE_BYTES)
        granules[region_used / GRANULE_BYTES] = allocation;
    gpu_used[allocation->gpu] += size;
    tally("allocations", 1);
    *devPtr = (void *)((uintptr_t)(region + start) | TAG);
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    LOCKED;
    forbid_in_capture("cudaFree");
    if (!devPtr) return cudaSuccess;
    run_all_streams();
    const size_t start = (size_t)((char *)untag(devPtr, PROMISED_ALIGNMENT, "cudaFree") - region);
    struct allocation *allocation = start < region_used ? granules[start / GRANULE_BYTES] : NULL;
    REQUIRE(allocation && allocation->start == start && !allocation->freed,
            "cudaFree of what is not allocated");
    allocation->freed = true;
    gpu_used[allocation->gpu] -= allocation->end - start;
    const size_t first = start - PROMISED_ALIGNMENT, bytes = round_up(allocation->end - first, GRANULE_BYTES);
    madvise(region + first, bytes, MADV_DONTNEED);
    madvise(cells + first / CELL_BYTES, bytes / CELL_BYTES * sizeof *cells, MADV_DONTNEED);
    return cudaSuccess;
}

bool is_device_address(const void *address)
{
    return ((uintptr_t)address & TAG_MASK) == TAG;
}

void *untag(const void *address, size_t alignment, const char *what)
{
    REQUIRE(is_device_address(address), "%s: %p is not device memory", what, address);
    REQUIRE((uintptr_t)address % alignment == 0, "%s: %p is misaligned; it needs %zu bytes", what, address,
            alignment);
    return (void *)((uintptr_t)address & ~TAG_MASK);
}

static inline bool is_ordered(uint32_t stamp)
{
    return running.clock[stamp >> 24] >= (stamp & 0xffffff);
}

static inline void touch_cell(size_t index, bool writes)
{
    struct cell *cell = &cells[index];
    const uint32_t stamp = running.stream << 24 | running.clock[running.stream];
    if (!cell->writer && !cell->readers[0]) memset(region + index * CELL_BYTES, POISON, CELL_BYTES);
    REQUIRE(is_ordered(cell->writer), "race: it %s what another stream wrote, with no event between",
            writes ? "overwrites" : "reads");
    if (writes) {
        for (int i = 0; i < CELL_READERS; i++)
            REQUIRE(is_ordered(cell->readers[i]),
                    "race: it overwrites what another stream reads, with no event between");
        running.bytes += cell->writer == stamp ? 0 : CELL_BYTES;
        *cell = (struct cell){.writer = stamp};
        return;
    }
    int place = 0;
    while (place + 1 < CELL_READERS && !is_ordered(cell->readers[place])) place++;
    running.bytes += cell->readers[place] == stamp ? 0 : CELL_BYTES;
    cell->readers[place] = stamp;
}

void touch_on(int gpu, const void *address, size_t bytes, bool writes)
{
    if (bytes == 0) return;
    const size_t start = (uintptr_t)address - (uintptr_t)region;
    REQUIRE(start < region_used, "%p is not device memory", address);
    const struct allocation *allocation = granules[start / GRANULE_BYTES];
    REQUIRE(!allocation->freed, "use after free");
    REQUIRE(start >= allocation->start && start + bytes <= allocation->end,
            "overrun: %zu bytes at %td in an allocation of %zu", bytes,
            (ptrdiff_t)(start - allocation->start), allocation->end - allocation->start);
    REQUIRE(allocation->gpu == gpu, "the memory is GPU %d's, not GPU %d's", allocation->gpu, gpu);
    for (size_t index = start / CELL_BYTES; index <= (start + bytes - 1) / CELL_BYTES; index++)
        touch_cell(index, writes);
}

void touch(const void *address, size_t bytes, bool writes)
{
    touch_on(running.gpu, address, bytes, writes);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    LOCKED;
    forbid_in_capture("cudaHostAlloc");
    current_gpu();
    REQUIRE(flags == cudaHostAllocPortable, "only portable pinned memory is pinned for every GPU");
    struct pinned *block = new_bytes(sizeof *block);
    *block = (struct pinned){.next = pinned, .bytes = size};
    block->start = aligned_alloc(PROMISED_ALIGNMENT, round_up(size, PROMISED_ALIGNMENT));
    REQUIRE(block->start, "the host has no memory left");
    pinned = block;
    tally("allocations", 1);
    *pHost = memset(block->start, POISON, size);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    LOCKED;
    forbid_in_capture("cudaFreeHost");
    current_gpu();
    run_all_streams();
    struct pinned **link = &pinned;
    while (*link && (*link)->start != ptr) link = &(*link)->next;
    struct pinned *block = *link;
    REQUIRE(block, "cudaFreeHost of what is not pinned");
    *link = block->next;
    free(block->start);
    free(block);
    return cudaSuccess;
}

bool is_pinned(const void *host, size_t bytes)
{
    for (const struct pinned *block = pinned; block; block = block->next) {
        const size_t start = (uintptr_t)host - (uintptr_t)block->start;
        if (start >= block->bytes) continue;
        REQUIRE(bytes <= block->bytes - start, "overrun: a copy leaves its pinned buffer");
        return true;
    }
    return false;
}

size_t type_bytes(cudaDataType type)
{
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF, "data type %d is not imitated",
            type);
    return type == CUDA_R_32F ? sizeof(float) : sizeof(uint16_t);
}

static void touch_values(const void *values, cudaDataType type, int64_t count, int64_t stride, bool writes)
{
    const size_t size = type_bytes(type);
    if (stride == 1) touch(values, (size_t)count * size, writes);
    for (int64_t i = 0; stride != 1 && i < count; i++)
        touch((const char *)values + (size_t)(i * stride) * size, size, writes);
}

void load_values(float *to, cudaDataType type, const void *from, int64_t count, int64_t stride)
{
    touch_values(from, type, count, stride, false);
    for (int64_t i = 0; i < count; i++) {
        if (type == CUDA_R_32F)
            to[i] = ((const float *)from)[i * stride];
        else
            to[i] =
                (type == CUDA_R_16F ? fp16_to_float : bf16_to_float)(((const uint16_t *)from)[i * stride]);
    }
}

void store_values(void *to, cudaDataType type, const float *from, int64_t count, int64_t stride)
{
    touch_values(to, type, count, stride, true);
    for (int64_t i = 0; i < count; i++) {
        if (type == CUDA_R_32F)
            ((float *)to)[i * stride] = from[i];
        else
            ((uint16_t *)to)[i * stride] = (type == CUDA_R_16F ? fp16_from_float : bf16_from_float)(from[i]);
    }
}

void round_to_tf32(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] == values[i]) values[i] = float_from_bits((float_bits(values[i]) + 0x1000) & ~0x1fffU);
}

void scribble(void *workspace, size_t bytes)
{
    touch(workspace, bytes, true);
    if (bytes > 0) memset(workspace, POISON, bytes);
}
