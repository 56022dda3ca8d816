/* Convolution as matrix products over windows that are read where they lie.
 * In NHWC each row of a window is one run of memory; only those that cross the image's edge are copied. */
#include <immintrin.h>

#include "worker/cpu/avx2/kernel.h"

enum {
    MAX_WINDOW = 16,
    CACHED_FLOATS = 64 << 10, /* Of panels that are used again and again: half of a small L2 cache. */
    BLOCK_PIXELS = 128,       /* The depth of one product for the kernel's gradient... */
    BLOCK_CHANNELS = 512,     /* ...its most rows... */
    BLOCK_COLUMNS = 256,      /* ...and its most columns. */
    SPARE_WINDOWS = 16,
    GRADIENT_PIECES = 8,
    LEAST_RANGE_PIXELS = 1024,
};

/* A window that slides over images, and stops at each point of a grid. */
struct slide {
    const float *source;
    struct shape shape;
    size_t window_rows, window_columns, stride;
    long top, left; /* Of the first window. */
    size_t grid_rows, grid_columns;
};

struct point {
    size_t image, row, column;
};

static struct point point_at(const struct slide *slide, size_t index)
{
    size_t line = index / slide->grid_columns;
    return (struct point){line / slide->grid_rows, line % slide->grid_rows, index % slide->grid_columns};
}

static void advance(const struct slide *slide, struct point *point)
{
    if (++point->column < slide->grid_columns) return;
    point->column = 0;
    if (++point->row < slide->grid_rows) return;
    point->row = 0;
    point->image++;
}

static size_t segment_floats(const struct slide *slide)
{
    return slide->window_columns * slide->shape.channels;
}

/* One row of a window that reaches into the padding. */
static const float *padded_segment(const struct slide *slide, const float *image, long row, long left,
                                   float *spare)
{
    size_t channels = slide->shape.channels;
    long first = MAX_OF(left, 0), end = MIN_OF(left + (long)slide->window_columns, slide->shape.width);
    if (row < 0 || row >= slide->shape.height || end <= first)
        return memset(spare, 0, segment_floats(slide) * sizeof *spare);
    const float *pixels = image + (size_t)(row * slide->shape.width + first) * channels;
    if ((size_t)(end - first) == slide->window_columns) return pixels;
    memset(spare, 0, segment_floats(slide) * sizeof *spare);
    memcpy(spare + (size_t)(first - left) * channels, pixels,
           (size_t)(end - first) * channels * sizeof *spare);
    return spare;
}

/* Sets segments[row * step] for each row of the window. `spare` has room for a window. */
static inline __attribute__((always_inline)) void
find_window(const struct slide *slide, struct point point, const float **segments, size_t step, float *spare)
{
    const float *image = slide->source + point.image * shape_floats(slide->shape);
    long top = slide->top + (long)(point.row * slide->stride),
         left = slide->left + (long)(point.column * slide->stride);
    bool inside = top >= 0 && top + (long)slide->window_rows <= slide->shape.height && left >= 0 &&
                  left + (long)slide->window_columns <= slide->shape.width;
    size_t rows = slide->window_rows, channels = slide->shape.channels,
           row_floats = slide->shape.width * channels;
    if (inside) {
        const float *first = image + (size_t)top * row_floats + (size_t)left * channels;
        for (size_t row = 0; row < rows; row++) segments[row * step] = first + row * row_floats;
        return;
    }
    for (size_t row = 0; row < rows; row++)
        segments[row * step] =
            padded_segment(slide, image, top + (long)row, left, spare + row * segment_floats(slide));
}

static struct slide forward_slide(const struct convolution_shape *shape, const float *x)
{
    struct window window = shape->window;
    return (struct slide){.source = x,
                          .shape = shape->in,
                          .window_rows = window.size,
                          .window_columns = window.size,
                          .stride = window.stride,
                          .top = -(long)window.pad_before,
                          .left = -(long)window.pad_before,
                          .grid_rows = shape->out.height,
                          .grid_columns = shape->out.width};
}

struct direct_convolution {
    struct convolution base;
    size_t member_floats; /* Scratch memory holds these for each member, then the gradient's parts. */
    size_t block_channels, block_columns, ranges; /* How the kernel's gradient is cut. */
};

static float *member_memory(const struct direct_convolution *conv, void *scratch, int member)
{
    return (float *)scratch + (size_t)member * conv->member_floats;
}

/* The size of the blocks when `total` is cut into the fewest equal ones, of whole panels and at most `most`.
 */
static size_t even_block(size_t total, size_t most)
{
    return round_up(divide_up(total, divide_up(total, most)), PANEL);
}

/* The forward pass, or one phase of the input's gradient: each point of the grid gives one target pixel. */
struct sweep {
    const struct direct_convolution *conv;
    const struct convolution_data *data;
    struct slide slide;
    float *target; /* The first point's pixel. */
    struct shape target_shape;
    size_t target_step;
    bool backward;
    size_t last_tap; /* Backward: the window's first pixel meets this tap, and the others earlier ones. */
    size_t block_channels, blocks, range_points;
};

static void cut_panels(const struct sweep *sweep, size_t first, size_t count, float *panels)
{
    const struct convolution_shape *shape = &sweep->conv->base.shape;
    const struct slide *slide = &sweep->slide;
    size_t depth = slide->window_rows * segment_floats(slide);
    for (size_t at = 0; at < count; at += PANEL) {
        float *panel = panels + at * depth;
        if (!sweep->backward) kernel_panel(shape, sweep->data->packed, first + at, panel);
        for (size_t i = 0; sweep->backward && i < slide->window_rows * slide->window_columns; i++) {
            size_t back = i / slide->window_columns * shape->window.size + i % slide->window_columns;
            kernel_tap_panel(shape, sweep->data->packed, first + at,
                             sweep->last_tap - back * shape->window.stride,
                             panel + i * shape->out.channels * PANEL);
        }
    }
}

static void sweep_piece(const void *job, size_t piece, int member)
{
    const struct sweep *sweep = job;
    const struct slide slide = sweep->slide;
    struct shape to = sweep->target_shape;
    size_t first_channel = piece % sweep->blocks * sweep->block_channels;
    size_t channels = MIN_OF(sweep->block_channels, to.channels - first_channel);
    size_t begin = piece / sweep->blocks * sweep->range_points;
    size_t end = MIN_OF(begin + sweep->range_points,
                        sweep->conv->base.shape.images * slide.grid_rows * slide.grid_columns);
    size_t depth = slide.window_rows * segment_floats(&slide);
    float *panels = member_memory(sweep->conv, sweep->data->scratch, member),
          *spare = panels + channels * depth;
    cut_panels(sweep, first_channel, channels, panels);

    const float *segments[MAX_WINDOW][TILE_ROWS];
    struct gathered_product product = {.segments = slide.window_rows,
                                       .segment_depth = segment_floats(&slide),
                                       .panels = channels / PANEL,
                                       .a = segments,
                                       .a_ahead = TILE_ROWS * slide.stride * slide.shape.channels,
                                       .b = panels};
    struct point point = point_at(&slide, begin);
    for (size_t at = begin; at < end; at += TILE_ROWS) {
        for (size_t row = 0; row < TILE_ROWS; row++) {
            find_window(&slide, point, &segments[0][row], TILE_ROWS, spare + row * depth);
            size_t pixel =
                point.image * shape_pixels(to) + (point.row * to.width + point.column) * sweep->target_step;
            product.c[row] = sweep->target + pixel * to.channels + first_channel;
            if (at + row + 1 < end) advance(&slide, &point); /* Else the last point fills the tile. */
        }
        multiply_gathered(&product);
    }
}

static size_t sweep_block_channels(size_t channels, size_t depth)
{
    return even_block(channels, MAX_OF(CACHED_FLOATS / depth / PANEL, 1) * PANEL);
}

static void run_sweep(struct sweep *sweep)
{
    const struct device *device = sweep->conv->base.device;
    const struct slide *slide = &sweep->slide;
    size_t points = sweep->conv->base.shape.images * slide->grid_rows * slide->grid_columns;
    sweep->block_channels =
        sweep_block_channels(sweep->target_shape.channels, slide->window_rows * segment_floats(slide));
    sweep->blocks = divide_up(sweep->target_shape.channels, sweep->block_channels);
    /* No sum spans two points, so this cut may follow the number of threads. Each range cuts its panels anew.
     */
    size_t wanted = divide_up(8 * ((size_t)device->members - 1), sweep->blocks);
    size_t ranges = MAX_OF(MIN_OF(wanted, points / (LEAST_RANGE_PIXELS / 4)), 1);
    sweep->range_points = round_up(divide_up(points, ranges), TILE_ROWS);
    team_run(device->team, sweep->blocks * divide_up(points, sweep->range_points), sweep_piece, sweep);
}

static void forward(const struct convolution *base, const struct convolution_data *data)
{
    run_sweep(&(struct sweep){.conv = (const struct direct_convolution *)base,
                              .data = data,
                              .slide = forward_slide(&base->shape, data->x),
                              .target = data->y,
                              .target_shape = base->shape.out,
                              .target_step = 1});
}

/* Along one axis, input pixels phase, phase + stride, ... all meet the same taps, at neighbouring outputs. */
struct phase {
    size_t points, taps, last_tap;
    long start; /* The output that meets the first point at the last tap. */
};

static struct phase phase_of(struct window window, size_t side, size_t phase)
{
    size_t first_tap = (phase + window.pad_before) % window.stride;
    struct phase result = {.points = phase < side ? divide_up(side - phase, window.stride) : 0};
    if (first_tap >= window.size) return result;
    result.taps = divide_up(window.size - first_tap, window.stride);
    result.last_tap = first_tap + (result.taps - 1) * window.stride;
    result.start = ((long)(phase + window.pad_before) - (long)result.last_tap) / (long)window.stride;
    return result;
}

static void clear_image(const void *job, size_t image, int member)
{
    (void)member;
    const struct sweep *sweep = job;
    size_t floats = shape_floats(sweep->target_shape);
    memset(sweep->target + image * floats, 0, floats * sizeof(float));
}

static void input_gradient(const struct direct_convolution *conv, const struct convolution_data *data)
{
    const struct convolution_shape *shape = &conv->base.shape;
    if (shape->window.size < shape->window.stride) /* Then some pixels meet no tap. */
        team_run(conv->base.device->team, shape->images, clear_image,
                 &(struct sweep){.target = data->dx, .target_shape = shape->in});
    for (size_t row = 0; row < MIN_OF(shape->window.stride, shape->in.height); row++) {
        for (size_t column = 0; column < MIN_OF(shape->window.stride, shape->in.width); column++) {
            struct phase down = phase_of(shape->window, shape->in.height, row);
            struct phase across = phase_of(shape->window, shape->in.width, column);
            if (down.taps == 0 || across.taps == 0) continue;
            run_sweep(
                &(struct sweep){.conv = conv,
                                .data = data,
                                .slide = {data->dy, shape->out, down.taps, across.taps, 1, down.start,
                                          across.start, down.points, across.points},
                                .target = data->dx + (row * shape->in.width + column) * shape->in.channels,
                                .target_shape = shape->in,
                                .target_step = shape->window.stride,
                                .backward = true,
                                .last_tap = down.last_tap * shape->window.size + across.last_tap});
        }
    }
}

/* The gradient's columns are the window's rows, each padded to whole panels. */
static size_t gradient_columns(const struct convolution_shape *shape)
{
    return round_up(kernel_row_floats(shape), PANEL);
}

static struct gradient_parts parts_in(const struct direct_convolution *conv, void *scratch)
{
    /* The extra line keeps rows out of each other's cache sets. */
    return (struct gradient_parts){member_memory(conv, scratch, conv->base.device->members), conv->ranges,
                                   gradient_columns(&conv->base.shape) + LINE_FLOATS};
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
    for (size_t i = 0; i + LANES < count; i += LANES) _mm256_storeu_ps(to + i, _mm256_loadu_ps(from + i));
    _mm256_storeu_ps(to + count - LANES, _mm256_loadu_ps(from + count - LANES));
}

/* Columns [first, first + count) of `depth` windows become panels. Moves `point` on past them. */
static void spread_windows(const struct slide *slide, struct point *point, size_t depth, size_t first,
                           size_t count, float *panels, float *spare)
{
    const float *segments[MAX_WINDOW];
    size_t length = segment_floats(slide), first_row = first / length,
           end_row = divide_up(first + count, length);
    for (size_t i = 0; i < depth; i++, advance(slide, point)) {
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
        for (size_t i = 0; i < windows; i++, advance(slide, point)) {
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

static const float *take_ahead(struct lookahead *next, const float *otherwise)
{
    size_t run = next->left[0] == 0, floats = MIN_OF(next->left[run], column_product_reach(BLOCK_PIXELS));
    if (floats == 0) return otherwise;
    next->left[run] -= floats;
    next->at[run] += floats;
    return next->at[run] - floats;
}

static void gradient_piece(const void *argument, size_t piece, int member)
{
    const struct gradient_job *job = argument;
    const struct direct_convolution *conv = job->conv;
    const struct convolution_shape *shape = &conv->base.shape;
    const struct slide slide = forward_slide(shape, job->data->x);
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
    float *windows = member_memory(conv, job->data->scratch, member),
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
        for (size_t k = 0; k < channels; k += PANEL)
            for (size_t column = 0; column < columns; column += PANEL)
                multiply_columns(&(struct column_product){.depth = depth,
                                                          .a = dy + k / PANEL * PANEL_STRIDE,
                                                          .b = windows + column / PANEL * PANEL_STRIDE,
                                                          .c = sums + k * parts.stride + column,
                                                          .c_stride = parts.stride,
                                                          .accumulate = at > begin,
                                                          .ahead = take_ahead(&next, dy)});
    }
}

static size_t gradient_blocks(const struct direct_convolution *conv)
{
    return divide_up(gradient_columns(&conv->base.shape), conv->block_columns) *
           divide_up(conv->base.shape.out.channels, conv->block_channels);
}

static void backward(const struct convolution *base, const struct convolution_data *data)
{
    const struct direct_convolution *conv = (const struct direct_convolution *)base;
    if (data->dw) {
        team_run(base->device->team, gradient_blocks(conv) * conv->ranges, gradient_piece,
                 &(struct gradient_job){conv, data});
        kernel_sum_gradient(base, parts_in(conv, data->scratch), data->dw);
    }
    if (data->dx) input_gradient(conv, data);
}

static bool prepare(struct convolution *base, struct error *err)
{
    (void)err;
    struct direct_convolution *conv = (struct direct_convolution *)base;
    const struct convolution_shape *shape = &base->shape;
    conv->block_channels = even_block(shape->out.channels, BLOCK_CHANNELS);
    conv->block_columns = even_block(gradient_columns(shape), BLOCK_COLUMNS);
    size_t most_ranges = shape->images * shape_pixels(shape->out) / LEAST_RANGE_PIXELS;
    conv->ranges = MAX_OF(MIN_OF(divide_up(GRADIENT_PIECES, gradient_blocks(conv)), most_ranges), 1);

    size_t deepest = kernel_taps(shape) * MAX_OF(shape->in.channels, shape->out.channels);
    size_t sweep_floats = MAX_OF(CACHED_FLOATS, deepest * PANEL) + deepest * TILE_ROWS;
    size_t gradient_floats = (conv->block_columns + conv->block_channels) / PANEL * PANEL_STRIDE +
                             SPARE_WINDOWS * gradient_columns(shape);
    conv->member_floats = round_up(MAX_OF(sweep_floats, gradient_floats), LINE_FLOATS);
    size_t parts_floats = conv->ranges * shape->out.channels * (gradient_columns(shape) + LINE_FLOATS);
    base->scratch_bytes = sizeof(float) * ((size_t)base->device->members * conv->member_floats +
                                           (shape->kernel_gradient ? parts_floats : 0));
    base->packed_bytes = sizeof(float) * shape->out.channels * kernel_row_floats(shape);
    return true;
}

static bool suits(const struct convolution_shape *shape)
{
    if (shape->groups != 1 || shape->window.size > MAX_WINDOW || shape->out.channels % PANEL != 0)
        return false;
    /* Of first layers, oneDNN is faster on those whose windows have very short rows. */
    return shape->in.channels % PANEL == 0 ||
           (!shape->input_gradient && shape->window.size * shape->in.channels >= PANEL);
}

const struct convolution_method direct_method = {
    sizeof(struct direct_convolution), suits, prepare, NULL, kernel_load, forward, backward,
};
