#include "feeder/image/resize.h"

#include <math.h>

#include "common/util.h"
#include "feeder/image/resize_kernels.h"

struct filter {
    enum interpolation kind;
    double step;     /* Source pixels for each scaled one. */
    double widening; /* Shrinking widens the filter: that is the antialiasing. */
    double reach;
};

struct range {
    int64_t begin, end;
};

static struct filter make_filter(const struct axis *axis, enum interpolation kind)
{
    double step = (double)axis->length / (double)axis->scaled, widening = MAX_OF(step, 1);
    return (struct filter){kind, step, widening, widening * (kind == INTERPOLATION_BICUBIC ? 2 : 1)};
}

static double filter_at(enum interpolation kind, double distance)
{
    double x = fabs(distance);
    if (kind == INTERPOLATION_BILINEAR) return x < 1 ? 1 - x : 0;
    /* Keys' cubic with a = -0.5. */
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* The source pixels, counted from axis->first, that scaled pixel `at` mixes. */
static struct range support(const struct axis *axis, const struct filter *filter, int64_t at)
{
    at = MIN_OF(MAX_OF(at, 0), axis->scaled - 1);
    double centre = ((double)at + 0.5) * filter->step;
    return (struct range){MAX_OF((int64_t)(centre - filter->reach + 0.5), 0),
                          MIN_OF((int64_t)(centre + filter->reach + 0.5), (int64_t)axis->length)};
}

/* Rounds running totals, so that the weights add up to exactly one however many they are. */
static void fill_weights(const struct filter *filter, int64_t at, struct range range, int16_t *weights)
{
    double origin = ((double)at + 0.5) * filter->step - 0.5, inverse = 1 / filter->widening, total = 0;
    for (int64_t i = range.begin; i < range.end; i++)
        total += filter_at(filter->kind, ((double)i - origin) * inverse);
    double unit = (1 << WEIGHT_BITS) / total, running = 0;
    long given = 0;
    for (int64_t i = range.begin; i < range.end; i++) {
        running += filter_at(filter->kind, ((double)i - origin) * inverse);
        long due = lrint(running * unit);
        *weights++ = (int16_t)(due - given);
        given = due;
    }
}

static bool make_taps(struct taps *taps, const struct axis *axis, enum interpolation kind, uint32_t group,
                      bool reversed, struct range *needed, struct error *err)
{
    struct filter filter = make_filter(axis, kind);
    *needed = (struct range){support(axis, &filter, axis->offset).begin,
                             support(axis, &filter, axis->offset + axis->count - 1).end};
    int64_t widest = 1;
    for (int64_t i = 0; i < axis->count; i++) {
        struct range range = support(axis, &filter, axis->offset + i);
        widest = MAX_OF(widest, range.end - range.begin);
    }
    taps->count = axis->count;
    taps->width = (uint32_t)round_up((uint64_t)widest, group);
    size_t weight_bytes = (size_t)taps->count * taps->width * sizeof *taps->weights;
    taps->starts = scratch_reserve(&taps->memory, taps->count * sizeof *taps->starts + weight_bytes, err);
    if (!taps->starts) return false;
    taps->weights = (int16_t *)(taps->starts + taps->count);
    memset(taps->weights, 0, weight_bytes);

    for (size_t i = 0; i < taps->count; i++) {
        int64_t at = axis->offset + (int64_t)(reversed ? taps->count - 1 - i : i);
        struct range range = support(axis, &filter, at);
        /* Near the end, the spare taps go in front, so that they stay within the pixels. */
        int64_t start = MAX_OF(MIN_OF(range.begin, needed->end - taps->width), needed->begin);
        taps->starts[i] = (uint32_t)(start - needed->begin);
        if (at >= 0 && at < axis->scaled)
            fill_weights(&filter, at, range, taps->weights + i * taps->width + (range.begin - start));
    }
    return true;
}

static bool only_moves(const struct view *view)
{
    return view->x.scaled == view->x.length && view->y.scaled == view->y.length;
}

static size_t between_stride(const struct view *view)
{
    return round_up((size_t)view->x.count * IMAGE_CHANNELS + 1, 32);
}

bool resize_prepare(struct resizer *resizer, const struct view *view, enum interpolation filter,
                    struct rect *needed, struct error *err)
{
    resizer->view = *view;
    struct range x = {0, view->x.length}, y = {0, view->y.length};
    if (!only_moves(view)) {
        if (!make_taps(&resizer->columns, &view->x, filter, COLUMN_TAP_GROUP, view->mirrored, &x, err) ||
            !make_taps(&resizer->rows, &view->y, filter, ROW_TAP_GROUP, false, &y, err))
            return false;
        size_t rows = (size_t)(y.end - y.begin) + ROW_TAP_GROUP;
        if (!scratch_reserve(&resizer->between, rows * between_stride(view), err)) return false;
    }
    *needed = (struct rect){view->x.first + (uint32_t)x.begin, view->y.first + (uint32_t)y.begin,
                            (uint32_t)(x.end - x.begin), (uint32_t)(y.end - y.begin)};
    return true;
}

static void move_pixels(const struct view *view, struct pixels from, uint8_t *to)
{
    int64_t width = view->x.count, shift = view->x.offset;
    int64_t begin = MAX_OF(-shift, 0), end = MIN_OF(width, from.width - shift);
    memset(to, 0, (size_t)width * view->y.count * IMAGE_CHANNELS);
    for (int64_t y = 0; y < view->y.count && begin < end; y++, to += width * IMAGE_CHANNELS) {
        int64_t source_y = y + view->y.offset;
        if (source_y < 0 || source_y >= from.height) continue;
        const uint8_t *source = from.data + (size_t)source_y * from.stride + (begin + shift) * IMAGE_CHANNELS;
        if (!view->mirrored)
            memcpy(to + begin * IMAGE_CHANNELS, source, (size_t)(end - begin) * IMAGE_CHANNELS);
        for (int64_t x = begin; view->mirrored && x < end; x++, source += IMAGE_CHANNELS)
            memcpy(to + (width - 1 - x) * IMAGE_CHANNELS, source, IMAGE_CHANNELS);
    }
}

void resize_run(struct resizer *resizer, struct pixels needed, uint8_t *to)
{
    if (only_moves(&resizer->view)) {
        move_pixels(&resizer->view, needed, to);
        return;
    }
    const struct resize_kernels *kernels =
        resizer->portable ? &portable_resize_kernels : best_resize_kernels();
    const struct taps *rows = &resizer->rows;
    uint8_t *between = resizer->between.data;
    size_t stride = between_stride(&resizer->view),
           row_bytes = (size_t)resizer->columns.count * IMAGE_CHANNELS;
    kernels->across(&resizer->columns, needed, between, stride);
    for (size_t y = 0; y < rows->count; y++)
        kernels->down(rows->weights + y * rows->width, rows->width, between + rows->starts[y] * stride,
                      stride, to + y * row_bytes, row_bytes);
}

void resizer_free(struct resizer *resizer)
{
    scratch_free(&resizer->columns.memory);
    scratch_free(&resizer->rows.memory);
    scratch_free(&resizer->between);
}
