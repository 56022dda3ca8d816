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

struct form {
    line_function *line;
    size_t in, out;       /* The squares' sides. */
    size_t rows, columns; /* Of the result, those that are stored. */
    bool adds;
};

/* Down the columns, then along the rows, for one vector of channels. */
SPECIALIZED void both_ways(struct form form, struct squares from, struct squares to)
{
    vec half[PATCH_SIDE][PATCH_SIDE], before[PATCH_SIDE], after[PATCH_SIDE];
    UNROLLED (column, form.in) {
        UNROLLED (row, form.in) before[row] = vec_load(from.first + (ptrdiff_t)row * from.row_step);
        form.line(before, after);
        UNROLLED (row, form.out) half[row][column] = after[row];
        from.first = opaque(from.first + from.column_step);
    }
    UNROLLED (row, form.out) {
        if (row >= form.rows) break;
        form.line(half[row], after);
        UNROLLED (column, form.out) {
            if (column >= form.columns) break;
            float *place = to.first + (ptrdiff_t)column * to.column_step;
            prefetch(place, (size_t)to.square_step); /* Stores that miss the cache would wait in line. */
            if (form.adds) after[column] += vec_load(place);
            vec_store(place, after[column]);
        }
        to.first = opaque(to.first + to.row_step);
    }
}

SPECIALIZED struct squares moved(struct squares squares, size_t square, size_t vector)
{
    squares.first += (ptrdiff_t)square * squares.square_step + (ptrdiff_t)(vector * LANES);
    return squares;
}

SPECIALIZED void transform(struct form form, struct squares from, struct squares to, size_t count)
{
    for (size_t i = 0; i < count * PANEL_VECTORS; i++)
        both_ways(form, moved(from, i / PANEL_VECTORS, i % PANEL_VECTORS),
                  moved(to, i / PANEL_VECTORS, i % PANEL_VECTORS));
}

#define DEFINE_TRANSFORM(name, line, in, out, adds)                                                          \
    static void name(const struct squares *from, const struct squares *to, size_t count)                     \
    {                                                                                                        \
        transform((struct form){line, in, out, out, out, adds}, *from, *to, count);                          \
    }

DEFINE_TRANSFORM(transform_patches, times_b_transposed, PATCH_SIDE, PATCH_SIDE, false)
DEFINE_TRANSFORM(transform_tiles, times_a, TILE_SIDE, PATCH_SIDE, false)
DEFINE_TRANSFORM(restore_tiles, times_a_transposed, PATCH_SIDE, TILE_SIDE, false)
DEFINE_TRANSFORM(transform_kernels, times_g, 3, PATCH_SIDE, false)
DEFINE_TRANSFORM(restore_kernel_gradients, times_g_transposed, PATCH_SIDE, 3, false)
DEFINE_TRANSFORM(add_kernel_gradients, times_g_transposed, PATCH_SIDE, 3, true)

static void restore_cut_tile(const struct squares *from, const struct squares *to, size_t rows,
                             size_t columns)
{
    transform((struct form){times_a_transposed, PATCH_SIDE, TILE_SIDE, rows, columns, false}, *from, *to, 1);
}

const struct transforms FOR_THIS_WIDTH(transforms) = {
    transform_patches,        transform_tiles,      restore_tiles,    transform_kernels,
    restore_kernel_gradients, add_kernel_gradients, restore_cut_tile,
};
