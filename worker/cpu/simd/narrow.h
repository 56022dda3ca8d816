/* narrow.h: the inner loops of depthwise and 1x1 convolutions, compiled for AVX2 and for AVX-512. They
 * take any number of channels. Every sum has one order, whatever the vectors' width. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "worker/cpu/fusion.h"
#include "worker/cpu/simd/fetcher.h"

enum {
    TILE_PIXELS =
        7, /* Output pixels of a row that are computed together. Most networks' sides are multiples. */
    STRIP_CHANNELS = 64, /* See band.h. */
    MOST_TAPS = 5,       /* Of a depthwise window along each axis. */
    /* In a padded row, each pixel's channels are filled with zeros to a multiple of this. */
    PADDED_UNIT = 16,
};

/* One row of a depthwise convolution. Pixel i of the result takes, from each of the padded `rows`, the `taps`
 * pixels from i * stride on. The rows reach as far as whole tiles read. */
struct depthwise_row {
    size_t pixels, channels, padded_channels;
    size_t row_count, taps, stride; /* 1 to 3 or 5 taps; a stride of 2 only with 3 or 5. */
    const float *rows[MOST_TAPS];
    float *kernel[MOST_TAPS]; /* For each row: `taps` padded pixels. */
    float *result;
    size_t result_step; /* In floats, from pixel to pixel. */
};

/* c = a * b, or c += a * b. Element (i, k) of `a` lies at i * a_row_step + k * a_depth_step. */
struct plain_product {
    size_t rows, columns, depth;
    const float *a, *b;
    float *c;
    size_t a_row_step, a_depth_step, b_step, c_step;
    bool accumulate;
    struct fetcher *fetcher; /* May be NULL. */
};

struct narrow_loops {
    void (*pad_row)(const float *from, size_t pixels, size_t channels, float *to);
    /* Writes each STRIP_CHANNELS of one pixel `step` floats after the ones before. */
    void (*cut_into_strips)(const float *pixel, size_t channels, float *to, size_t step);
    void (*measure)(const float *x, size_t pixels, size_t channels, struct moments *);
    /* Writes these pixels of the gradient, `step` floats apart. */
    void (*finish_gradient)(const struct unfinished_gradient *, size_t first, size_t pixels, size_t channels,
                            float *to, size_t step);
    void (*convolve_row)(const struct depthwise_row *);
    /* Adds to `kernel` its gradient. `result` is the result's gradient, a padded row of whole tiles. */
    void (*row_gradient)(const struct depthwise_row *);
    void (*multiply)(const struct plain_product *);
};

extern const struct narrow_loops narrow_avx2, narrow_avx512;
