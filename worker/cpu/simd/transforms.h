/* transforms.h: the five transforms of Winograd's F(4x4, 3x3), on PANEL channels at a time.
 *
 * With d a 6x6 patch of the input and g a 3x3 kernel, the 4x4 output is y = A'[(G g G') . (B' d B)]A, where
 * ' transposes and . multiplies point by point. So 36 products do the work of 144. The kernel's gradient
 * is G'[(A dy A') . (B' d B)]G. Each of the 36 points lies `point_stride` floats after the one before. */
#pragma once
#include <stddef.h>

enum { TILE_SIDE = 4, PATCH_SIDE = 6, POINTS = PATCH_SIDE * PATCH_SIDE, TAPS = 9 };

/* The part of a tile or a patch that lies inside its image. All else counts as zero. */
struct region {
    size_t offset; /* In floats, of the first pixel inside. */
    size_t first_row, end_row, first_column, end_column;
    size_t row_stride, column_stride;
};

struct transforms {
    /* B' d B */
    void (*patch)(const struct region *, const float *images, float *points, size_t point_stride);
    /* A dy A' */
    void (*tile_gradient)(const struct region *, const float *images, float *points, size_t point_stride);
    /* A' m A */
    void (*restore_tile)(const float *points, size_t point_stride, const struct region *, float *images);
    /* G g G' */
    void (*kernel)(const float *taps, size_t tap_stride, float *points, size_t point_stride);
    /* G' u G */
    void (*restore_kernel_gradient)(const float *points, size_t point_stride, float *taps, size_t tap_stride);
};

extern const struct transforms transforms_avx2, transforms_avx512;
