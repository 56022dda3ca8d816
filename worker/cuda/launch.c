#include "worker/cuda/launch.h"

enum { LINE_PACKS = 128 / PACK_BYTES };

struct geometry thread_each(uint64_t count)
{
    return (struct geometry){.grid = {(unsigned)divide_up(count, BLOCK_THREADS), 1, 1},
                             .block = {BLOCK_THREADS, 1, 1}};
}

struct geometry warp_each(uint32_t count)
{
    return (struct geometry){.grid = {count, 1, 1}, .block = {WARP_THREADS, 1, 1}};
}

struct geometry block_each(uint32_t count)
{
    return (struct geometry){
        .grid = {count, 1, 1}, .block = {BLOCK_THREADS, 1, 1}, .shared_bytes = sizeof(float) * BLOCK_WARPS};
}

/* Blocks as wide as the tensor, up to `widest`, and always a power of two. */
static struct geometry columns(uint32_t packs, uint32_t widest)
{
    unsigned width = 1;
    while (width < packs && width < widest) width *= 2;
    return (struct geometry){.grid = {(unsigned)divide_up(packs, width), 1, 1},
                             .block = {width, BLOCK_THREADS / width, 1}};
}

struct geometry over_columns(const struct device *device, struct matrix matrix, uint32_t matrices,
                             uint32_t rows_in_flight, uint32_t resident_blocks)
{
    struct geometry geometry = columns(matrix.packs, WARP_THREADS);
    uint64_t useful = divide_up(matrix.rows, (uint64_t)geometry.block.y * rows_in_flight);
    uint64_t resident = MAX_OF(device->multiprocessors * resident_blocks / geometry.grid.x / matrices, 1);
    geometry.grid.y = (unsigned)MIN_OF(useful, resident);
    geometry.grid.z = matrices;
    return geometry;
}

struct geometry over_images(const struct device *device, struct matrix matrix)
{
    struct geometry geometry = columns(matrix.packs, LINE_PACKS);
    geometry.grid.z = device->images;
    return geometry;
}

struct geometry over_channels(uint32_t channels, uint32_t width)
{
    return (struct geometry){.grid = {(unsigned)divide_up(channels, width), 1, 1},
                             .block = {width, BLOCK_THREADS / width, 1},
                             .shared_bytes = sizeof(float) * 2 * BLOCK_WARPS * width};
}

struct geometry with_sums(const struct device *device, struct geometry geometry, uint32_t sums)
{
    geometry.shared_bytes = sizeof(float) * sums * element_lanes(device->element) * SUM_STRIDE;
    return geometry;
}

struct divisor divisor_of(uint32_t value)
{
    uint32_t shift = 0;
    while ((uint64_t)1 << shift < value) shift++;
    const uint64_t excess = ((uint64_t)1 << shift) - value;
    return (struct divisor){
        .value = value, .multiplier = (uint32_t)((excess << 32) / value + 1), .shift = shift};
}

struct extent extent_of(const struct device *device, struct shape shape)
{
    return (struct extent){
        .height = divisor_of(shape.height),
        .width = divisor_of(shape.width),
        .packs = divisor_of((uint32_t)divide_up(shape.channels, element_lanes(device->element)))};
}

void launch(struct device *device, enum queue queue, enum kernel kernel, enum element element,
            struct geometry geometry, void *arguments)
{
    if (geometry.grid.x == 0) return;
    device_select(device);
    cuda_check(device,
               cudaLaunchKernel(kernel_function(kernel, element), geometry.grid, geometry.block, &arguments,
                                geometry.shared_bytes, device->streams[queue]),
               "launching a kernel");
}
