/* direct.h: what the direct method's passes share. */
#pragma once
#include "worker/cpu/simd/kernel.h"
#include "worker/cpu/simd/slide.h"

struct direct_convolution {
    struct convolution base;
    size_t thread_floats; /* Scratch memory holds these for each thread, then the gradient's parts. */
    size_t block_channels, block_columns, ranges; /* How the kernel's gradient is cut. */
};

static inline float *thread_memory(const struct direct_convolution *conv, void *scratch, int thread)
{
    return (float *)scratch + (size_t)thread * conv->thread_floats;
}

/* Cuts `total` into the fewest equal blocks of whole units, none above `most`. Returns their size. */
static inline size_t even_block(size_t total, size_t most, size_t unit)
{
    return round_up(divide_up(total, divide_up(total, most)), unit);
}

/* Cuts the kernel's gradient into pieces. Raises thread_floats, and returns the floats of the parts. */
size_t direct_plan_gradient(struct direct_convolution *conv);
void direct_kernel_gradient(const struct direct_convolution *conv, const struct convolution_data *data);
