/* transforms.h: the five transforms of Winograd's F(4x4, 3x3), on PANEL channels at a time.
 *
 * With d a 6x6 patch of the input and g a 3x3 kernel, the 4x4 output is y = A'[(G g G') . (B' d B)]A, where
 * ' transposes and . multiplies point by point. So 36 products do the work of 144. The kernel's gradient
 * is G'[(A dy A') . (B' d B)]G. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { TILE_SIDE = 4, PATCH_SIDE = 6, POINTS = PATCH_SIDE * PATCH_SIDE, TAPS = 9 };

/* Where some squares of pixels, taps or points lie. Steps are in floats. */
struct squares {
    float *first;
    ptrdiff_t row_step, column_step, square_step;
};

/* Turns `count` squares into as many others. */
typedef void transform_function(const struct squares *from, const struct squares *to, size_t count);

struct transforms {
    transform_function *patches;                  /* B' d B */
    transform_function *tiles;                    /* A dy A' */
    transform_function *restore_tiles;            /* A' m A */
    transform_function *kernels;                  /* G g G' */
    transform_function *restore_kernel_gradients; /* G' u G */
    transform_function *add_kernel_gradients;     /* The same, added to what is there. */
    /* A' m A for a tile at the image's edge, of which only so many rows and columns exist. */
    void (*restore_cut_tile)(const struct squares *from, const struct squares *to, size_t rows,
                             size_t columns);
};

extern const struct transforms transforms_avx2, transforms_avx512;
