/* matrix.h: matrix products, compiled for AVX2 and for AVX-512. A panel is a matrix of PANEL columns, stored
 * row after row. Each sum runs over the depth in order, so neither the vectors' width nor how rows and panels
 * are shared out changes a bit. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { PANEL = 16, TILE_ROWS = 6 };

/* c = a * b. `a` is rows by depth, and b and c are panels. */
struct row_product {
    size_t rows, depth, panels;
    const float *a, *b;
    float *c;
    size_t b_stride, c_stride; /* From one panel to the next. */
};

/* c = transpose(a) * b, which has PANEL rows: the form of a kernel's gradient. `a` is one panel. */
struct column_product {
    size_t depth, panels;
    const float *a, *b;
    float *c;
    size_t b_stride, c_stride; /* From one panel to the next. */
    size_t c_row_stride;
    bool accumulate;    /* Add to c. */
    const float *ahead; /* Meanwhile, column_product_reach floats from here on are brought into the cache. */
};

static inline size_t column_product_reach(size_t depth, size_t panels)
{
    return depth / 4 * 3 * PANEL * ((panels + 1) / 2);
}

/* TILE_ROWS rows of c = a * b, where each row of `a` lies in segments all over memory. */
struct gathered_product {
    size_t segments, segment_depth, panels;
    const float *(*a)[TILE_ROWS]; /* By segment, then row. */
    size_t a_ahead;               /* The next call will probably read this many floats further on. */
    const float *b;               /* `panels` of them, one after another. */
    float *c[TILE_ROWS];
};

struct products {
    size_t tile_panels;   /* Products are fastest with a multiple of this many panels. */
    size_t cached_floats; /* About half of the smallest L2 cache that processors with these vectors have. */
    void (*rows)(const struct row_product *);
    void (*columns)(const struct column_product *);
    void (*gathered)(const struct gathered_product *);
};

extern const struct products products_avx2, products_avx512;
