#include "worker/cpu/avx2/kernel.h"

struct reordering {
    const struct convolution *conv;
    const float *from;
    struct gradient_parts parts;
    float *to;
};

static void load_channels(const void *job, size_t piece, int member)
{
    (void)member;
    const struct reordering *r = job;
    const struct convolution_shape *shape = &r->conv->shape;
    size_t taps = kernel_taps(shape), row = kernel_row_floats(shape);
    for (size_t at = piece * PANEL * row; at < (piece + 1) * PANEL * row; at += row) {
        if (taps == 1)
            memcpy(r->to + at, r->from + at, row * sizeof(float));
        else
            transpose(shape->in.channels, taps, r->from + at, taps, r->to + at, shape->in.channels);
    }
}

void kernel_load(const struct convolution *conv, const float *oihw, void *packed, void *scratch)
{
    (void)scratch;
    team_run(conv->device->team, conv->shape.out.channels / PANEL, load_channels,
             &(struct reordering){.conv = conv, .from = oihw, .to = packed});
}

void kernel_panel(const struct convolution_shape *shape, const float *ohwi, size_t first, float *panel)
{
    size_t row = kernel_row_floats(shape);
    transpose(PANEL, row, ohwi + first * row, row, panel, PANEL);
}

void kernel_tap_panel(const struct convolution_shape *shape, const float *ohwi, size_t first, size_t tap,
                      float *panel)
{
    size_t row = kernel_row_floats(shape);
    const float *from = ohwi + tap * shape->in.channels + first;
    for (size_t k = 0; k < shape->out.channels; k++)
        memcpy(panel + k * PANEL, from + k * row, PANEL * sizeof(float));
}

static void sum_channels(const void *job, size_t piece, int member)
{
    (void)member;
    const struct reordering *r = job;
    const struct convolution_shape *shape = &r->conv->shape;
    size_t taps = kernel_taps(shape), row = kernel_row_floats(shape);
    for (size_t k = piece * PANEL; k < (piece + 1) * PANEL; k++) {
        float *sum = r->parts.floats + k * r->parts.stride;
        for (size_t part = 1; part < r->parts.count; part++)
            r->conv->device->loops->add(sum, sum, sum + part * shape->out.channels * r->parts.stride, row);
        if (taps == 1)
            memcpy(r->to + k * row, sum, row * sizeof(float));
        else
            transpose(taps, shape->in.channels, sum, shape->in.channels, r->to + k * row, taps);
    }
}

void kernel_sum_gradient(const struct convolution *conv, struct gradient_parts parts, float *oihw)
{
    team_run(conv->device->team, conv->shape.out.channels / PANEL, sum_channels,
             &(struct reordering){.conv = conv, .parts = parts, .to = oihw});
}
