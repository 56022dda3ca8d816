/* launch.h: grids for the kinds of kernel in kernels/, and a typed launch_NAME for each kernel. */
#pragma once
#include "worker/cuda/device.h"

struct geometry {
    dim3 grid, block;
    size_t shared_bytes;
};

struct geometry thread_each(uint64_t count);
struct geometry warp_each(uint32_t count);
/* With a shared float for each warp. */
struct geometry block_each(uint32_t count);
/* One wave of blocks over so many matrices. Sums leave one partial for each of grid.y in each of them. */
struct geometry over_columns(const struct device *device, struct matrix matrix, uint32_t matrices,
                             uint32_t rows_in_flight, uint32_t resident_blocks);
/* Narrow blocks that each see all rows of one image. */
struct geometry over_images(const struct device *device, struct matrix matrix);
/* Blocks `width` channels wide, with two shared floats for each warp and channel. */
struct geometry over_channels(uint32_t channels, uint32_t width);
/* Adds the shared memory that sum_columns needs for so many sums. */
struct geometry with_sums(const struct device *device, struct geometry geometry, uint32_t sums);

struct divisor divisor_of(uint32_t value);
struct extent extent_of(const struct device *device, struct shape shape);

void launch(struct device *device, enum queue queue, enum kernel kernel, enum element element,
            struct geometry geometry, void *arguments);

#define TYPED_LAUNCH(name, type)                                                                             \
    static inline void launch_##name(struct device *device, struct geometry geometry, struct type arguments) \
    {                                                                                                        \
        launch(device, QUEUE_COMPUTE, KERNEL_##name, device->element, geometry, &arguments);                 \
    }
TYPED_KERNELS(TYPED_LAUNCH)
FUSED_KERNELS(TYPED_LAUNCH)
FLOAT_KERNELS(TYPED_LAUNCH)
