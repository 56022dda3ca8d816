#include "worker/cpu/simd/narrow.h"

#include "common/util.h"
#include "worker/cpu/simd/vec.h"

#ifdef BELFRY_SANITIZED
#define FULLY_UNROLLED(i, count) UNROLLED (i, count)
#else
#define FULLY_UNROLLED(i, count) _Pragma("GCC unroll 17") for (size_t i = 0; (i) < (count); (i)++)
#endif

static void pad_row(const float *from, size_t pixels, size_t channels, float *to)
{
    const size_t padded = round_up(channels, PADDED_UNIT), whole = channels - channels % LANES;
    const lane_mask tail = first_lanes(channels - whole);
    for (size_t pixel = 0; pixel < pixels; pixel++, from += channels, to += padded) {
        for (size_t c = 0; c < whole; c += LANES) vec_store(to + c, vec_load(from + c));
        if (whole < channels) vec_store(to + whole, vec_load_some(from + whole, tail));
    }
}

static void cut_into_strips(const float *pixel, size_t channels, float *to, size_t step)
{
    for (const float *end = pixel + channels; pixel < end; pixel += STRIP_CHANNELS, to += step)
        UNROLLED (v, STRIP_CHANNELS / LANES) vec_store(to + v * LANES, vec_load(pixel + v * LANES));
}

/* Squares taken around one of the values lose few digits, however far the mean lies from zero. Even and odd
 * pixels have sums of their own, which hides the additions' latency. */
static void measure(const float *x, size_t pixels, size_t channels, struct moments *moments)
{
    moments->pixels = (float)pixels;
    for (size_t c = 0; c < channels; c += LANES) {
        const lane_mask lanes = first_lanes(MIN_OF(channels - c, LANES));
        const vec pivot = vec_load_some(x + pixels / 2 * channels + c, lanes);
        vec sums[2] = {vec_of(0), vec_of(0)}, squares[2] = {vec_of(0), vec_of(0)};
        for (size_t pixel = 0; pixel < pixels; pixel += 2) {
            UNROLLED (i, 2) {
                if (pixel + i == pixels) break;
                const vec distance = vec_load_some(x + (pixel + i) * channels + c, lanes) - pivot;
                sums[i] += distance;
                squares[i] = vec_plus(squares[i], distance, distance);
            }
        }
        const vec sum = sums[0] + sums[1], distance = sum / (float)pixels;
        vec_store_some(moments->values + c, pivot + distance, lanes);
        vec_store_some(moments->values + channels + c, vec_plus(squares[0] + squares[1], -distance, sum),
                       lanes);
    }
}

SPECIALIZED vec finished(const struct unfinished_gradient *u, size_t at, size_t c, lane_mask lanes)
{
    const vec scaled = vec_plus(-vec_load_some(u->offset + c, lanes), vec_load_some(u->g + at + c, lanes),
                                vec_load_some(u->scale + c, lanes));
    return vec_plus(scaled, vec_load_some(u->mean + c, lanes) - vec_load_some(u->x + at + c, lanes),
                    vec_load_some(u->slope + c, lanes));
}

/* The last vector of a pixel ends in zeros, which fill its padding or which the next pixel overwrites. */
static void finish_gradient(const struct unfinished_gradient *gradient, size_t first, size_t pixels,
                            size_t channels, float *to, size_t step)
{
    const struct unfinished_gradient u = *gradient;
    const size_t whole = channels - channels % LANES;
    const lane_mask tail = first_lanes(channels - whole);
    for (size_t at = first * channels; at < (first + pixels) * channels; at += channels, to += step) {
        for (size_t c = 0; c < whole; c += LANES) vec_store(to + c, finished(&u, at, c, first_lanes(LANES)));
        if (whole < channels) vec_store(to + whole, finished(&u, at, whole, tail));
    }
}

/* Each input is loaded once, and goes to every pixel of the tile whose window holds it. */
SPECIALIZED void convolve_with(const struct depthwise_row row, size_t taps, size_t stride)
{
    const size_t step = row.padded_channels;
    for (size_t first = 0; first < row.pixels; first += TILE_PIXELS) {
        for (size_t c = 0; c < row.channels; c += LANES) {
            vec sums[TILE_PIXELS], weights[MOST_TAPS];
            FULLY_UNROLLED(i, TILE_PIXELS)
            {
                sums[i] = vec_of(0);
                prefetch_far(row.result, (first + TILE_PIXELS + i) * row.result_step + c);
            }
            for (size_t r = 0; r < row.row_count; r++) {
                const float *from = row.rows[r] + first * stride * step + c;
                FULLY_UNROLLED(tap, taps) weights[tap] = vec_load(row.kernel[r] + tap * step + c);
                FULLY_UNROLLED(at, (TILE_PIXELS - 1) * stride + taps)
                {
                    const vec x = vec_load(from + at * step);
                    FULLY_UNROLLED(tap, taps)
                    {
                        const size_t i = (at - tap) / stride;
                        if (at >= tap && (at - tap) % stride == 0 && i < TILE_PIXELS)
                            sums[i] = vec_plus(sums[i], weights[tap], x);
                    }
                }
            }
            const lane_mask lanes = first_lanes(MIN_OF(row.channels - c, LANES));
            float *to = row.result + first * row.result_step + c;
            FULLY_UNROLLED(i, TILE_PIXELS)
            if (first + i < row.pixels) vec_store_some(to + i * row.result_step, sums[i], lanes);
        }
    }
}

static void convolve_row(const struct depthwise_row *row)
{
    if (row->stride == 2 && row->taps == 3)
        convolve_with(*row, 3, 2);
    else if (row->stride == 2)
        convolve_with(*row, 5, 2);
    else if (row->taps == 1)
        convolve_with(*row, 1, 1);
    else if (row->taps == 2)
        convolve_with(*row, 2, 1);
    else if (row->taps == 3)
        convolve_with(*row, 3, 1);
    else
        convolve_with(*row, 5, 1);
}

SPECIALIZED void gradient_with(const struct depthwise_row row, size_t taps, size_t stride)
{
    const size_t step = row.padded_channels;
    for (size_t first = 0; first < row.pixels; first += TILE_PIXELS) {
        for (size_t c = 0; c < row.channels; c += LANES) {
            vec dy[TILE_PIXELS], sums[MOST_TAPS];
            FULLY_UNROLLED(i, TILE_PIXELS) dy[i] = vec_load(row.result + (first + i) * step + c);
            for (size_t r = 0; r < row.row_count; r++) {
                const float *from = row.rows[r] + first * stride * step + c;
                FULLY_UNROLLED(tap, taps) sums[tap] = vec_of(0);
                FULLY_UNROLLED(at, (TILE_PIXELS - 1) * stride + taps)
                {
                    const vec x = vec_load(from + at * step);
                    FULLY_UNROLLED(tap, taps)
                    {
                        const size_t i = (at - tap) / stride;
                        if (at >= tap && (at - tap) % stride == 0 && i < TILE_PIXELS)
                            sums[tap] = vec_plus(sums[tap], dy[i], x);
                    }
                }
                float *to = row.kernel[r] + c;
                FULLY_UNROLLED(tap, taps) vec_store(to + tap * step, vec_load(to + tap * step) + sums[tap]);
            }
        }
    }
}

static void row_gradient(const struct depthwise_row *row)
{
    if (row->stride == 2 && row->taps == 3)
        gradient_with(*row, 3, 2);
    else if (row->stride == 2)
        gradient_with(*row, 5, 2);
    else if (row->taps == 3)
        gradient_with(*row, 3, 1);
    else
        gradient_with(*row, 5, 1);
}

/* A tile's sums take three quarters of the registers. One that is a single vector wide has more rows, to hide
 * the latency of FMA. */
enum { TILE_VECTORS = LANES == 16 ? 4 : 2, TILE_ROWS = 6, MOST_TILE_ROWS = 8 };

/* Rows past the last repeat it, and are not stored. `lanes` are those of the last vector. */
SPECIALIZED void multiply_tile(const struct plain_product *p, struct requests *requests, size_t row,
                               size_t rows, size_t column, size_t vectors, lane_mask lanes)
{
    vec sums[MOST_TILE_ROWS][TILE_VECTORS], values[TILE_VECTORS];
    const float *a[MOST_TILE_ROWS], *b = p->b + column;
    FULLY_UNROLLED(i, rows)
    {
        a[i] = p->a + MIN_OF(row + i, p->rows - 1) * p->a_row_step;
        UNROLLED (v, vectors) sums[i][v] = vec_of(0);
    }
    for (size_t k = 0, at = 0; k < p->depth; k++, at += p->a_depth_step, b += p->b_step) {
        request(requests);
        UNROLLED (v, vectors)
            values[v] = v + 1 < vectors ? vec_load(b + v * LANES) : vec_load_some(b + v * LANES, lanes);
        FULLY_UNROLLED(i, rows)
        UNROLLED (v, vectors) sums[i][v] = plus(sums[i][v], a[i][at], values[v]);
    }
    FULLY_UNROLLED(i, rows)
    {
        if (row + i >= p->rows) break;
        float *c = p->c + (row + i) * p->c_step + column;
        UNROLLED (v, vectors) {
            const lane_mask stored = v + 1 < vectors ? first_lanes(LANES) : lanes;
            if (p->accumulate) sums[i][v] += vec_load_some(c + v * LANES, stored);
            if (v + 1 < vectors)
                vec_store(c + v * LANES, sums[i][v]);
            else
                vec_store_some(c + v * LANES, sums[i][v], lanes);
        }
    }
}

SPECIALIZED void multiply_band(const struct plain_product *p, size_t column, size_t vectors)
{
    const size_t rows = vectors <= TILE_VECTORS * 3 / 4 ? MOST_TILE_ROWS : TILE_ROWS;
    const lane_mask lanes = first_lanes(MIN_OF(p->columns - column - (vectors - 1) * LANES, LANES));
    struct requests requests = requests_begin(p->fetcher, rows * vectors * LANES);
    for (size_t row = 0; row < p->rows; row += rows) {
        multiply_tile(p, &requests, row, rows, column, vectors, lanes);
        requests_go_on(p->fetcher, &requests);
    }
    requests_end(p->fetcher, requests);
}

/* The columns are cut into bands of nearly equal width. */
static void multiply(const struct plain_product *product)
{
    struct plain_product p = *product;
    struct fetcher none = {0};
    if (!p.fetcher) p.fetcher = &none;
    for (size_t column = 0; column < p.columns;) {
        const size_t left = divide_up(p.columns - column, LANES),
                     vectors = divide_up(left, divide_up(left, TILE_VECTORS));
        if (vectors == 1)
            multiply_band(&p, column, 1);
        else if (vectors == 2)
            multiply_band(&p, column, 2);
        else if (vectors == 3)
            multiply_band(&p, column, MIN_OF(3, TILE_VECTORS));
        else
            multiply_band(&p, column, TILE_VECTORS);
        column += vectors * LANES;
    }
}

const struct narrow_loops FOR_THIS_WIDTH(narrow) = {pad_row,      cut_into_strips, measure, finish_gradient,
                                                    convolve_row, row_gradient,    multiply};
