/* matrix.h: matrix products, compiled for AVX2 and for AVX-512. A panel is a matrix of PANEL columns, stored
 * row after row. The order of each sum follows from the product's sizes and the instruction set alone. It is
 * that of the depth, but for AVX-512's `panels` of a single panel. All offsets and steps are in floats. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "worker/cpu/simd/fetcher.h"

enum { PANEL = 16 };

/* A part of a window that lies in one piece, and the rows of the kernel's panels that it meets. */
struct segment {
    ptrdiff_t a, b;
};

/* c has `rows` rows, and `panels` times PANEL columns. Each kind of product says where its values lie. */
struct product {
    size_t rows, panels, depth;
    const float *a, *b;
    float *c;
    size_t a_panel_step, b_panel_step, c_panel_step, c_row_step;
    const uint32_t *a_pixels, *b_pixels, *c_pixels;
    const struct segment *segments;
    size_t segment_count;
    bool accumulate; /* Add to c. */
    bool c_is_far;   /* It is not in the cache, so products with windows fetch it as they go. */
    struct fetcher *fetcher;
};

struct products {
    size_t tile_panels; /* Products are fastest with a multiple of this many panels. */

    /* c = a * b. Row i of `a` is a window at a_pixels[i], in segments of `depth` floats. b is panels. Row i
     * of c lies at c_pixels[i], in one piece. */
    void (*windows)(const struct product *);
    /* c = transpose(a) * b. Row k of each lies at a_pixels[k] and b_pixels[k], in one piece. */
    void (*windows_transposed)(const struct product *);
    /* c = a * b, where all three are panels. */
    void (*panels)(const struct product *);
    /* c = transpose(a) * b, where all three are panels. */
    void (*panels_transposed)(const struct product *);
};

extern const struct products products_avx2, products_avx512;
