/* kernel.h: a convolution's weights and their gradient, between PyTorch's order and those of our methods. */
#pragma once
#include "worker/cpu/convolution.h"
#include "worker/cpu/simd/matrix.h"
#include "worker/cpu/simd/narrow.h"

static inline const struct products *products_for(const struct convolution *conv)
{
    return conv->device->isa == ISA_AVX512 ? &products_avx512 : &products_avx2;
}

static inline const struct narrow_loops *narrow_loops_for(const struct convolution *conv)
{
    return conv->device->isa == ISA_AVX512 ? &narrow_avx512 : &narrow_avx2;
}

static inline size_t kernel_taps(const struct convolution_shape *shape)
{
    return window_taps(shape->window);
}

/* The weights of one output channel. */
static inline size_t kernel_row_floats(const struct convolution_shape *shape)
{
    return kernel_taps(shape) * shape->in.channels;
}

static inline size_t kernel_floats(const struct convolution_shape *shape)
{
    return shape->out.channels * kernel_row_floats(shape);
}

/* How many of the output and the two gradients a pass computes. */
static inline size_t count_products(const struct convolution_data *data)
{
    return data->dx && data->dw ? 2 : 1;
}

struct float_span {
    size_t first, count;
};

/* Lists these parts of all that a pass reads or writes, on the input's side and on the output's. */
static inline void fetch_operands(struct fetcher *fetcher, const struct convolution_data *data,
                                  struct float_span in, struct float_span out)
{
    fetcher_add(fetcher, data->unfinished ? data->unfinished->g : data->dy, out.first, out.count);
    fetcher_add(fetcher, data->unfinished ? data->unfinished->x : NULL, out.first, out.count);
    fetcher_add(fetcher, data->x, in.first, in.count);
    fetcher_add(fetcher, data->fusion ? data->fusion->kept : NULL, in.first, in.count);
    fetcher_add(fetcher, data->fusion ? data->fusion->addend : NULL, in.first, in.count);
    fetcher_add(fetcher, data->dx, in.first, in.count);
    fetcher_add(fetcher, data->y, out.first, out.count);
    fetcher_add(fetcher, data->then ? data->then->addend : NULL, out.first, out.count);
}

/* to[column][row] = from[row][column] */
void kernel_transpose(size_t rows, size_t columns, const float *from, size_t from_stride, float *to,
                      size_t to_stride);

/* Forward's panels hold output channels, with a row for each tap and input channel. Backward's hold input
 * channels, with a row for each tap and output channel; they may be NULL. */
void kernel_cut_panels(const struct convolution *conv, const float *oihw, float *forward, float *backward);

/* Adds parts of a gradient in order, spoiling the first. Each is OHWI, or with `turned` HWIO. */
void kernel_sum_gradient(const struct convolution *conv, float *parts, size_t count, bool turned,
                         float *oihw);
