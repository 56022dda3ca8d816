#include "worker/cpu/avx2/matrix.h"

#include <immintrin.h>

#include "common/util.h"

/* With a constant number of rows, the tile stays in registers. */
#define SPECIALIZED static inline __attribute__((always_inline))
#define EACH_ROW(row, rows) _Pragma("GCC unroll 6") for (size_t row = 0; (row) < (rows); (row)++)

/* Rows 4 KiB apart share a cache set, which has no room for their successors as well. */
enum { SET_SHIFT = 4 * PANEL };
enum { LONG_ROW = 1024 };

struct tile {
    __m256 sums[TILE_ROWS][2];
};

SPECIALIZED void prefetch(const float *base, size_t offset)
{
    /* The address may lie outside any array, where pointer arithmetic must not go. */
    __builtin_prefetch((const void *)((uintptr_t)base + offset * sizeof(float)));
}

SPECIALIZED void tile_clear(struct tile *tile, size_t rows)
{
    EACH_ROW (row, rows) tile->sums[row][0] = tile->sums[row][1] = _mm256_setzero_ps();
}

SPECIALIZED void tile_step(struct tile *tile, size_t rows, const float *const a[], size_t at, const float *b)
{
    __m256 low = _mm256_loadu_ps(b), high = _mm256_loadu_ps(b + LANES);
    EACH_ROW (row, rows) {
        __m256 factor = _mm256_set1_ps(a[row][at]);
        tile->sums[row][0] = _mm256_fmadd_ps(factor, low, tile->sums[row][0]);
        tile->sums[row][1] = _mm256_fmadd_ps(factor, high, tile->sums[row][1]);
    }
}

/* Rows of `a` run along the depth. */
SPECIALIZED void tile_sweep(struct tile *tile, size_t rows, const float *const a[], size_t ahead,
                            size_t depth, const float *b)
{
    size_t k = 0;
    for (; k + PANEL <= depth; k += PANEL) {
        EACH_ROW (row, rows) prefetch(a[row], k + ahead + SET_SHIFT);
#pragma GCC unroll 4
        for (size_t step = 0; step < PANEL; step++)
            tile_step(tile, rows, a, k + step, b + (k + step) * PANEL);
    }
    for (; k < depth; k++) tile_step(tile, rows, a, k, b + k * PANEL);
}

SPECIALIZED void row_store(const struct tile *tile, size_t row, float *c, bool accumulate)
{
    __m256 low = tile->sums[row][0], high = tile->sums[row][1];
    if (accumulate) {
        low += _mm256_loadu_ps(c);
        high += _mm256_loadu_ps(c + LANES);
    }
    _mm256_storeu_ps(c, low);
    _mm256_storeu_ps(c + LANES, high);
}

SPECIALIZED void rows_tile(size_t rows, size_t depth, const float *a, const float *b, float *c)
{
    const float *starts[TILE_ROWS];
    EACH_ROW (row, rows) starts[row] = a + row * depth;
    struct tile tile;
    tile_clear(&tile, rows);
    tile_sweep(&tile, rows, starts, TILE_ROWS * depth, depth, b);
    EACH_ROW (row, rows) row_store(&tile, row, c + row * PANEL, false);
}

void multiply_rows(size_t rows, size_t depth, const float *a, const float *b, float *c)
{
    /* Four rows still hide FMA's latency, and 8 = 4 + 4. */
    for (; rows >= TILE_ROWS && rows != 8; rows -= TILE_ROWS, a += TILE_ROWS * depth, c += TILE_ROWS * PANEL)
        rows_tile(TILE_ROWS, depth, a, b, c);
    for (; rows >= 4; rows -= 4, a += 4 * depth, c += 4 * PANEL) rows_tile(4, depth, a, b, c);
    for (; rows > 0; rows--, a += depth, c += PANEL) rows_tile(1, depth, a, b, c);
}

SPECIALIZED void columns_tile(const struct column_product *p, size_t first, size_t rows, size_t ahead)
{
    const float *starts[TILE_ROWS];
    float *c = p->c + first * p->c_stride;
    EACH_ROW (row, rows) starts[row] = p->a + first + row;
    EACH_ROW (row, rows) prefetch(c, row * p->c_stride);
    struct tile tile;
    tile_clear(&tile, rows);
    size_t at = 0, end = p->depth * PANEL;
    for (; at + 4 * PANEL <= end; at += 4 * PANEL) {
        prefetch(p->ahead, ahead + at / 4);
#pragma GCC unroll 4
        for (size_t step = 0; step < 4 * PANEL; step += PANEL)
            tile_step(&tile, rows, starts, at + step, p->b + at + step);
    }
    for (; at < end; at += PANEL) tile_step(&tile, rows, starts, at, p->b + at);
    EACH_ROW (row, rows) row_store(&tile, row, c + row * p->c_stride, p->accumulate);
}

void multiply_columns(const struct column_product *product)
{
    const struct column_product p = *product;
    size_t third = column_product_reach(p.depth) / 3;
    columns_tile(&p, 0, 6, 0);
    for (size_t i = 0; i < 2; i++) columns_tile(&p, 6 + 5 * i, 5, (i + 1) * third);
}

void multiply_gathered(const struct gathered_product *product)
{
    const float *b = product->b;
    for (size_t column = 0; column < product->panels * PANEL; column += PANEL) {
        /* Long rows are fetched once: they would only crowd the first-level cache. */
        size_t ahead = column == 0 || product->segment_depth < LONG_ROW ? product->a_ahead : 0;
        struct tile tile;
        tile_clear(&tile, TILE_ROWS);
        EACH_ROW (row, TILE_ROWS) prefetch(product->c[row], column);
        for (size_t segment = 0; segment < product->segments;
             segment++, b += product->segment_depth * PANEL) {
            const float *starts[TILE_ROWS];
            EACH_ROW (row, TILE_ROWS) starts[row] = product->a[segment][row];
            tile_sweep(&tile, TILE_ROWS, starts, ahead, product->segment_depth, b);
        }
        EACH_ROW (row, TILE_ROWS) row_store(&tile, row, product->c[row] + column, false);
    }
}

/* Eight rows by four columns. */
static void transpose_block(const float *from, size_t from_stride, float *to, size_t to_stride)
{
    __m256 rows[4];
    for (size_t i = 0; i < 4; i++)
        rows[i] =
            _mm256_set_m128(_mm_loadu_ps(from + (i + 4) * from_stride), _mm_loadu_ps(from + i * from_stride));
    __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    _mm256_storeu_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_storeu_ps(to + 2 * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to + 3 * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
}

void transpose(size_t rows, size_t columns, const float *from, size_t from_stride, float *to,
               size_t to_stride)
{
    size_t block_rows = rows - rows % LANES, block_columns = columns - columns % 4;
    for (size_t row = 0; row < block_rows; row += LANES)
        for (size_t column = 0; column < block_columns; column += 4)
            transpose_block(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                            to_stride);
    for (size_t column = block_columns; column < columns; column++)
        for (size_t row = 0; row < block_rows; row++)
            to[column * to_stride + row] = from[row * from_stride + column];
    for (size_t row = block_rows; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            to[column * to_stride + row] = from[row * from_stride + column];
}
