#include "worker/cpu/simd/kernel.h"

#include <immintrin.h>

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

void kernel_transpose(size_t rows, size_t columns, const float *from, size_t from_stride, float *to,
                      size_t to_stride)
{
    size_t block_rows = rows - rows % 8, block_columns = columns - columns % 4;
    for (size_t row = 0; row < block_rows; row += 8)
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

struct cutting {
    const struct convolution_shape *shape;
    const float *oihw;
    float *forward, *backward;
};

/* A piece is a panel of output channels. It goes through squares of PANEL by PANEL channels. */
static void cut_outputs(const void *job, size_t piece, int thread)
{
    (void)thread;
    const struct cutting *cutting = job;
    const struct convolution_shape *shape = cutting->shape;
    const size_t taps = kernel_taps(shape), row = kernel_row_floats(shape);
    const size_t inputs = shape->in.channels, outputs = shape->out.channels;
    for (size_t first = 0; first < inputs; first += PANEL) {
        const size_t count = MIN_OF(PANEL, inputs - first);
        const float *from = cutting->oihw + piece * PANEL * row + first * taps;
        float *to = cutting->forward + piece * PANEL * row + first * PANEL;
        for (size_t c = 0; taps > 1 && c < count; c++)
            kernel_transpose(PANEL, taps, from + c * taps, row, to + c * PANEL, inputs * PANEL);
        if (taps == 1) kernel_transpose(PANEL, count, from, row, to, PANEL);
        for (size_t tap = 0; cutting->backward && tap < taps; tap++)
            kernel_transpose(
                PANEL, PANEL, to + tap * inputs * PANEL, PANEL,
                cutting->backward + (first * taps + tap * PANEL) * outputs + piece * PANEL * PANEL, PANEL);
    }
}

void kernel_cut_panels(const struct convolution *conv, const float *oihw, float *forward, float *backward)
{
    team_run(conv->device->team, conv->shape.out.channels / PANEL, cut_outputs,
             &(struct cutting){&conv->shape, oihw, forward, backward});
}

struct summing {
    const struct convolution *conv;
    float *parts;
    size_t count;
    float *oihw;
};

static void add_parts(const struct summing *summing, size_t first, size_t floats)
{
    float *sum = summing->parts + first;
    for (size_t part = 1; part < summing->count; part++)
        summing->conv->device->loops->add(sum, sum, sum + part * kernel_floats(&summing->conv->shape),
                                          floats);
}

static void sum_outputs(const void *job, size_t piece, int thread)
{
    (void)thread;
    const struct summing *summing = job;
    const struct convolution_shape *shape = &summing->conv->shape;
    const size_t taps = kernel_taps(shape), row = kernel_row_floats(shape), inputs = shape->in.channels;
    for (size_t at = piece * PANEL * row; at < (piece + 1) * PANEL * row; at += row) {
        add_parts(summing, at, row);
        if (taps == 1)
            memcpy(summing->oihw + at, summing->parts + at, row * sizeof(float));
        else
            kernel_transpose(taps, inputs, summing->parts + at, inputs, summing->oihw + at, taps);
    }
}

void kernel_sum_gradient(const struct convolution *conv, float *parts, size_t count, bool turned, float *oihw)
{
    const struct convolution_shape *shape = &conv->shape;
    const struct summing summing = {conv, parts, count, oihw};
    if (!turned) {
        team_run(conv->device->team, shape->out.channels / PANEL, sum_outputs, &summing);
        return;
    }
    const size_t taps = kernel_taps(shape), inputs = shape->in.channels, outputs = shape->out.channels;
    add_parts(&summing, 0, kernel_floats(shape));
    for (size_t c = 0; c < inputs; c++)
        kernel_transpose(taps, outputs, parts + c * outputs, inputs * outputs, oihw + c * taps,
                         inputs * taps);
}
