#include "worker/cpu/simd/transforms.h"

#include "worker/cpu/simd/vec.h"

/* The polynomials are evaluated at 0, +-P, +-Q and infinity. With the customary 1 and 2 for P and Q, the
 * rounding error would be several times as large. */
static const float P = 0.625F, Q = 1.5F;

/* Lagrange's denominators, inverted. */
#define AT_ZERO (1 / (P * P * Q * Q))
#define AT_P (1 / (2 * P * P * (P * P - Q * Q)))
#define AT_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

/* Each of these multiplies a column by one of the matrices. */
typedef void line_function(const vec *in, vec *out);

SPECIALIZED void times_b_transposed(const vec *d, vec *v)
{
    vec even_p = plus(d[4], -Q * Q, d[2]), odd_p = plus(d[3], -Q * Q, d[1]);
    vec even_q = plus(d[4], -P * P, d[2]), odd_q = plus(d[3], -P * P, d[1]);
    v[0] = plus(plus(d[4], -(P * P + Q * Q), d[2]), P * P * Q * Q, d[0]);
    v[1] = plus(even_p, P, odd_p);
    v[2] = plus(even_p, -P, odd_p);
    v[3] = plus(even_q, Q, odd_q);
    v[4] = plus(even_q, -Q, odd_q);
    v[5] = plus(plus(d[5], -(P * P + Q * Q), d[3]), P * P * Q * Q, d[1]);
}

SPECIALIZED void times_a(const vec *y, vec *m)
{
    vec even_p = plus(y[0], P * P, y[2]), odd_p = plus(y[1], P * P, y[3]);
    vec even_q = plus(y[0], Q * Q, y[2]), odd_q = plus(y[1], Q * Q, y[3]);
    m[0] = y[0];
    m[1] = plus(even_p, P, odd_p);
    m[2] = plus(even_p, -P, odd_p);
    m[3] = plus(even_q, Q, odd_q);
    m[4] = plus(even_q, -Q, odd_q);
    m[5] = y[3];
}

SPECIALIZED void times_a_transposed(const vec *m, vec *y)
{
    vec sum_p = m[1] + m[2], difference_p = m[1] - m[2], sum_q = m[3] + m[4], difference_q = m[3] - m[4];
    y[0] = m[0] + sum_p + sum_q;
    y[1] = plus(difference_p * P, Q, difference_q);
    y[2] = plus(sum_p * (P * P), Q * Q, sum_q);
    y[3] = plus(plus(m[5], P * P * P, difference_p), Q * Q * Q, difference_q);
}

SPECIALIZED void times_g(const vec *g, vec *u)
{
    vec even_p = plus(g[0], P * P, g[2]) * AT_P, even_q = plus(g[0], Q * Q, g[2]) * AT_Q;
    u[0] = g[0] * AT_ZERO;
    u[1] = plus(even_p, P * AT_P, g[1]);
    u[2] = plus(even_p, -P * AT_P, g[1]);
    u[3] = plus(even_q, Q * AT_Q, g[1]);
    u[4] = plus(even_q, -Q * AT_Q, g[1]);
    u[5] = g[2];
}

SPECIALIZED void times_g_transposed(const vec *u, vec *g)
{
    vec sum_p = (u[1] + u[2]) * AT_P, sum_q = (u[3] + u[4]) * AT_Q;
    g[0] = plus(sum_p + sum_q, AT_ZERO, u[0]);
    g[1] = plus((u[1] - u[2]) * (P * AT_P), Q * AT_Q, u[3] - u[4]);
    g[2] = plus(plus(u[5], P * P, sum_p), Q * Q, sum_q);
}

SPECIALIZED struct region whole(size_t side, size_t stride)
{
    return (struct region){0, 0, side, 0, side, side * stride, stride};
}

SPECIALIZED size_t place(struct region region, size_t row, size_t column)
{
    return region.offset + (row - region.first_row) * region.row_stride +
           (column - region.first_column) * region.column_stride;
}

typedef vec square[PATCH_SIDE][PATCH_SIDE][PANEL_VECTORS];

/* With `clipped`, rows outside the region are read from one inside and then masked, to spare branches. */
SPECIALIZED void down_columns(line_function *line, size_t in, size_t out, const float *from,
                              struct region source, bool clipped, square half)
{
    const float *rows[PATCH_SIDE];
    vec masks[PATCH_SIDE], before[PATCH_SIDE], after[PATCH_SIDE];
    UNROLLED (row, in) {
        bool inside = !clipped || (row >= source.first_row && row < source.end_row);
        rows[row] = from + place(source, inside ? row : source.first_row, source.first_column);
        masks[row] = mask_of(inside);
    }
    for (size_t column = 0; column < in; column++) {
        if (column < source.first_column || column >= source.end_column) {
            UNROLLED (row, out)
                UNROLLED (v, PANEL_VECTORS) half[row][column][v] = vec_of(0);
            continue;
        }
        UNROLLED (v, PANEL_VECTORS) {
            size_t at = (column - source.first_column) * source.column_stride + v * LANES;
            UNROLLED (row, in) before[row] = vec_load(rows[row] + at);
            UNROLLED (row, in)
                if (clipped) before[row] = masked(before[row], masks[row]);
            line(before, after);
            UNROLLED (row, out) half[row][column][v] = after[row];
        }
    }
}

/* A square of `in` pixels a side becomes one of `out`: down the columns, then along the rows. */
SPECIALIZED void both_ways(line_function *line, size_t in, size_t out, const float *from,
                           struct region source, float *to, struct region target)
{
    square half;
    vec before[PATCH_SIDE], after[PATCH_SIDE];
    if (source.end_row - source.first_row == in)
        down_columns(line, in, out, from, source, false, half);
    else
        down_columns(line, in, out, from, source, true, half);
    for (size_t row = 0; row < target.end_row; row++) {
        UNROLLED (v, PANEL_VECTORS) {
            UNROLLED (column, in) before[column] = half[row][column][v];
            line(before, after);
            UNROLLED (column, out)
                if (column < target.end_column)
                    vec_store(to + place(target, row, column) + v * LANES, after[column]);
        }
    }
}

static void transform_patch(const struct region *region, const float *images, float *points,
                            size_t point_stride)
{
    both_ways(times_b_transposed, PATCH_SIDE, PATCH_SIDE, images, *region, points,
              whole(PATCH_SIDE, point_stride));
}

static void transform_tile_gradient(const struct region *region, const float *images, float *points,
                                    size_t point_stride)
{
    both_ways(times_a, TILE_SIDE, PATCH_SIDE, images, *region, points, whole(PATCH_SIDE, point_stride));
}

static void restore_tile(const float *points, size_t point_stride, const struct region *region, float *images)
{
    both_ways(times_a_transposed, PATCH_SIDE, TILE_SIDE, points, whole(PATCH_SIDE, point_stride), images,
              *region);
}

static void transform_kernel(const float *taps, size_t tap_stride, float *points, size_t point_stride)
{
    both_ways(times_g, 3, PATCH_SIDE, taps, whole(3, tap_stride), points, whole(PATCH_SIDE, point_stride));
}

static void restore_kernel_gradient(const float *points, size_t point_stride, float *taps, size_t tap_stride)
{
    both_ways(times_g_transposed, PATCH_SIDE, 3, points, whole(PATCH_SIDE, point_stride), taps,
              whole(3, tap_stride));
}

const struct transforms FOR_THIS_WIDTH(transforms) = {
    transform_patch, transform_tile_gradient, restore_tile, transform_kernel, restore_kernel_gradient,
};
