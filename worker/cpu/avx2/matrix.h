/* matrix.h: matrix products with AVX2 and FMA. A panel is a matrix of PANEL columns, stored row after row.
 * Each sum runs over the depth in order, so how rows and panels are shared out never changes a bit. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* A tile of 6 rows by 2 vectors takes 12 of the 16 registers, and keeps both FMA units busy. */
enum { LANES = 8, PANEL = 2 * LANES, TILE_ROWS = 6 };

/* c = a * b. `a` is rows by depth, and b and c are panels. */
void multiply_rows(size_t rows, size_t depth, const float *a, const float *b, float *c);

/* c = transpose(a) * b, a square of PANEL rows: the form of a kernel's gradient. */
struct column_product {
    size_t depth;
    const float *a, *b; /* Panels. */
    float *c;
    size_t c_stride;
    bool accumulate;    /* Add to c. */
    const float *ahead; /* Meanwhile, column_product_reach floats from here on are brought into the cache. */
};

static inline size_t column_product_reach(size_t depth)
{
    return depth / 4 * 3 * PANEL;
}

void multiply_columns(const struct column_product *product);

/* TILE_ROWS rows of c = a * b, where each row of `a` lies in segments all over memory. */
struct gathered_product {
    size_t segments, segment_depth, panels;
    const float *(*a)[TILE_ROWS]; /* By segment, then row. */
    size_t a_ahead;               /* The next call will probably read this many floats further on. */
    const float *b;               /* `panels` of them, one after another. */
    float *c[TILE_ROWS];
};
void multiply_gathered(const struct gathered_product *product);

/* to[column][row] = from[row][column] */
void transpose(size_t rows, size_t columns, const float *from, size_t from_stride, float *to,
               size_t to_stride);
