/* The kernel's gradient as transpose(dy) * windows. Pixels are the depth, and are packed a block at a time.
 * A piece takes a rectangle of the gradient and a range of pixels; the shape alone decides the ranges. */
#include "worker/cpu/simd/direct.h"
#include "worker/cpu/simd/vec.h"

enum {
    BLOCK_PIXELS = 128,
    BLOCK_CHANNELS = 512, /* A rectangle's most rows... */
    BLOCK_COLUMNS = 256,  /* ...and columns. */
    SPARE_WINDOWS = 16,
    WANTED_PIECES = 8,
    LEAST_RANGE_PIXELS = 1024,
};

/* A column for each value of a window, padded to whole panels. */
static size_t gradient_columns(const struct convolution_shape *shape)
{
    return round_up(kernel_row_floats(shape), PANEL);
}

static struct gradient_parts parts_in(const struct direct_convolution *conv, void *scratch)
{
    /* The extra line keeps rows out of each other's cache sets. */
    return (struct gradient_parts){thread_memory(conv, scratch, conv->base.device->thread_count),
                                   conv->ranges, gradient_columns(&conv->base.shape) + LINE_FLOATS};
}

enum { PANEL_STRIDE = (BLOCK_PIXELS + 1) * PANEL };

/* Spreads `count` floats over the same row of successive panels. */
static void spread(const float *from, size_t count, float *panel_row)
{
    for (size_t at = 0; at < count; at += PANEL)
        memcpy(panel_row + at / PANEL * PANEL_STRIDE, from + at, PANEL * sizeof *from);
}

/* For a vector or a few, where calling memcpy would take longer. `to` may be `from`. */
static inline void copy_short(float *to, const float *from, size_t count)
{
    for (size_t i = 0; i + LANES < count; i += LANES) vec_store(to + i, vec_load(from + i));
    vec_store(to + count - LANES, vec_load(from + count - LANES));
}

/* Columns [first, first + count) of `depth` windows become panels. Moves `point` on past them. */
static void spread_windows(const struct slide *slide, struct point *point, size_t depth, size_t first,
                           size_t count, float *panels, float *spare)
{
    const float *segments[MAX_WINDOW];
    size_t length = segment_floats(slide), first_row = first / length,
           end_row = divide_up(first + count, length);
    for (size_t i = 0; i < depth; i++, slide_advance(slide, point)) {
        find_window(slide, *point, segments, 1, spare);
        for (size_t row = first_row; row < end_row; row++) {
            size_t begin = MAX_OF(first, row * length), end = MIN_OF(first + count, (row + 1) * length);
            spread(segments[row] + (begin - row * length), end - begin,
                   panels + (begin - first) / PANEL * PANEL_STRIDE + i * PANEL);
        }
    }
}

/* The same where a window's rows are not whole panels, as in the first layer. They are joined first, for
 * several windows at once: reading what was only just stored in other pieces would stall. */
static void spread_narrow_windows(const struct slide *slide, struct point *point, size_t depth, size_t first,
                                  size_t count, float *panels, float *spare)
{
    const float *segments[MAX_WINDOW];
    size_t length = segment_floats(slide), stride = round_up(slide->window_rows * length, PANEL);
    for (size_t at = 0; at < depth; at += SPARE_WINDOWS) {
        size_t windows = MIN_OF(SPARE_WINDOWS, depth - at);
        for (size_t i = 0; i < windows; i++, slide_advance(slide, point)) {
            find_window(slide, *point, segments, 1, spare + i * stride);
            for (size_t row = 0; row < slide->window_rows; row++)
                copy_short(spare + i * stride + row * length, segments[row], length);
        }
        for (size_t i = 0; i < windows; i++)
            spread(spare + i * stride + first, count, panels + (at + i) * PANEL);
    }
}

struct gradient_job {
    const struct direct_convolution *conv;
    const struct convolution_data *data;
};

/* The runs of dy and x that the next block of pixels will read, and which of them is being fetched. */
struct lookahead {
    const float *at[2];
    size_t left[2];
};

/* For pixels [first, end), the first of which is at `point`. */
static struct lookahead look_ahead(const struct gradient_job *job, const struct slide *slide,
                                   struct point point, size_t first, size_t end)
{
    const struct convolution_shape *shape = &job->conv->base.shape;
    struct lookahead next = {0};
    if (first == end) return next;
    /* Where a piece takes only some of the channels, it would fetch much that it never reads. */
    if (job->conv->block_channels >= shape->out.channels) {
        next.at[0] = job->data->dy + first * shape->out.channels;
        next.left[0] = (end - first) * shape->out.channels;
    }
    if (job->conv->block_columns >= shape->in.channels * slide->stride * slide->stride) {
        size_t pixel = point.image * shape_pixels(shape->in) +
                       (point.row * shape->in.width + point.column) * slide->stride;
        next.at[1] = slide->source + pixel * shape->in.channels;
        next.left[1] = MIN_OF((end - first) * slide->stride * slide->stride,
                              shape->images * shape_pixels(shape->in) - pixel) *
                       shape->in.channels;
    }
    return next;
}

static const float *take_ahead(struct lookahead *next, size_t panels, const float *otherwise)
{
    size_t run = next->left[0] == 0,
           floats = MIN_OF(next->left[run], column_product_reach(BLOCK_PIXELS, panels));
    if (floats == 0) return otherwise;
    next->left[run] -= floats;
    next->at[run] += floats;
    return next->at[run] - floats;
}

static void gradient_piece(const void *argument, size_t piece, int thread)
{
    const struct gradient_job *job = argument;
    const struct direct_convolution *conv = job->conv;
    const struct convolution_shape *shape = &conv->base.shape;
    const struct slide slide = forward_slide(shape, job->data->x);
    const struct products *products = products_for(&conv->base);
    size_t column_blocks = divide_up(gradient_columns(shape), conv->block_columns);
    size_t range = piece % conv->ranges, block = piece / conv->ranges;
    size_t first_column = block % column_blocks * conv->block_columns;
    size_t first_channel = block / column_blocks * conv->block_channels;
    size_t columns = MIN_OF(conv->block_columns, gradient_columns(shape) - first_column);
    size_t channels = MIN_OF(conv->block_channels, shape->out.channels - first_channel);
    size_t pixels = shape->images * shape_pixels(shape->out);
    size_t begin = pixels * range / conv->ranges, end = pixels * (range + 1) / conv->ranges;

    struct gradient_parts parts = parts_in(conv, job->data->scratch);
    float *sums = parts.floats + (range * shape->out.channels + first_channel) * parts.stride + first_column;
    float *windows = thread_memory(conv, job->data->scratch, thread),
          *dy = windows + columns / PANEL * PANEL_STRIDE;
    float *spare = memset(dy + channels / PANEL * PANEL_STRIDE, 0,
                          SPARE_WINDOWS * gradient_columns(shape) * sizeof(float));
    struct point point = point_at(&slide, begin);
    for (size_t at = begin; at < end; at += BLOCK_PIXELS) {
        size_t depth = MIN_OF(BLOCK_PIXELS, end - at);
        if (segment_floats(&slide) % PANEL == 0)
            spread_windows(&slide, &point, depth, first_column, columns, windows, spare);
        else
            spread_narrow_windows(&slide, &point, depth, first_column, columns, windows, spare);
        for (size_t i = 0; i < depth; i++)
            spread(job->data->dy + (at + i) * shape->out.channels + first_channel, channels, dy + i * PANEL);
        struct lookahead next =
            look_ahead(job, &slide, point, at + depth, MIN_OF(at + depth + BLOCK_PIXELS, end));
        for (size_t first = 0; first < columns / PANEL; first += products->tile_panels) {
            size_t panels = MIN_OF(products->tile_panels, columns / PANEL - first);
            for (size_t k = 0; k < channels; k += PANEL)
                products->columns(&(struct column_product){.depth = depth,
                                                           .panels = panels,
                                                           .a = dy + k / PANEL * PANEL_STRIDE,
                                                           .b = windows + first * PANEL_STRIDE,
                                                           .c = sums + k * parts.stride + first * PANEL,
                                                           .b_stride = PANEL_STRIDE,
                                                           .c_stride = PANEL,
                                                           .c_row_stride = parts.stride,
                                                           .accumulate = at > begin,
                                                           .ahead = take_ahead(&next, panels, dy)});
        }
    }
}

static size_t gradient_blocks(const struct direct_convolution *conv)
{
    return divide_up(gradient_columns(&conv->base.shape), conv->block_columns) *
           divide_up(conv->base.shape.out.channels, conv->block_channels);
}

size_t direct_plan_gradient(struct direct_convolution *conv)
{
    const struct convolution_shape *shape = &conv->base.shape;
    conv->block_channels = even_block(shape->out.channels, BLOCK_CHANNELS, PANEL);
    conv->block_columns = even_block(gradient_columns(shape), BLOCK_COLUMNS, PANEL);
    size_t most_ranges = shape->images * shape_pixels(shape->out) / LEAST_RANGE_PIXELS;
    conv->ranges = MAX_OF(MIN_OF(divide_up(WANTED_PIECES, gradient_blocks(conv)), most_ranges), 1);
    size_t panels = (conv->block_columns + conv->block_channels) / PANEL;
    conv->thread_floats =
        MAX_OF(conv->thread_floats, panels * PANEL_STRIDE + SPARE_WINDOWS * gradient_columns(shape));
    return conv->ranges * shape->out.channels * (gradient_columns(shape) + LINE_FLOATS);
}

void direct_kernel_gradient(const struct direct_convolution *conv, const struct convolution_data *data)
{
    team_run(conv->base.device->team, gradient_blocks(conv) * conv->ranges, gradient_piece,
             &(struct gradient_job){conv, data});
    kernel_sum_gradient(&conv->base, parts_in(conv, data->scratch), data->dw);
}
