/* A convolution and its gradients as matrix products on the windows where they lie, with no im2col copy.
 * In NHWC each row of a window is one run of memory, so a list of offsets is all that a product needs. */
#include "worker/cpu/simd/band.h"

enum {
    MAX_WINDOW = 16,
    MOST_SEGMENTS = MAX_WINDOW * MAX_WINDOW,
    PIECE_PANELS = STRIP_CHANNELS / PANEL,
    CACHED_KERNEL_FLOATS = 128 << 10,
    BAND_FLOATS = 16 << 10, /* Of the input or the output, whichever has more. */
    LEAST_BAND_PIXELS = 56, /* The depth of the kernel's gradient, which is read and written for each band. */
    LARGE_KERNEL_BAND_PIXELS = 112,
    PAGE_FLOATS = 1024,
};

/* The packed kernel is forward's panels and then, if the input needs a gradient, backward's. */
struct direct_convolution {
    struct banded_convolution banded;
    bool x_in_strips, dy_in_strips; /* In backward. */
    size_t x_floats, dy_floats;     /* A band's room holds these, then two lists of offsets. */
    size_t list_length;
};

/* Along one axis, input pixels phase, phase + stride, ... all meet the same taps, at neighbouring outputs. */
struct phase {
    size_t points;
    size_t first_tap, taps;
    long output; /* The one that meets the first point at the first tap. Later taps meet earlier outputs. */
};

struct band_job {
    const struct band_work *work;
    const struct direct_convolution *conv;
    const struct convolution_shape *shape;
    struct extent x_extent, dy_extent;
    struct view x, dy;
    uint32_t *lists[2];
};

/* Products that differ only in their segments, which add up to one result. A piece takes some of its panels.
 */
struct window_job {
    const struct band_job *band;
    struct product product;
    struct segment *segments;
    size_t count, segments_each; /* The segments of one product lie together in the kernel. */
};

/* With `skips`, it leaves out the pixels between those that a 1x1 window meets. */
static struct extent windows_extent(const struct convolution_shape *shape, struct band band, bool skips)
{
    const struct window window = shape->window;
    const size_t between = skips ? 1 : window.stride;
    return (struct extent){(long)(band.first_row * window.stride) - window.top, -(long)window.left,
                           (band.rows - 1) * between + window.height,
                           (shape->out.width - 1) * between + window.width, window.stride / between};
}

/* For inputs [first, first + count) along an axis. */
static struct phase phase_of(size_t size, size_t stride, size_t padding, size_t first, size_t count,
                             size_t phase)
{
    struct phase result = {.points = phase < count ? divide_up(count - phase, stride) : 0,
                           .first_tap = (first + phase + padding) % stride,
                           .output = (long)((first + phase + padding) / stride)};
    result.taps = result.first_tap < size ? divide_up(size - result.first_tap, stride) : 0;
    return result;
}

/* Widens the outputs [*begin, *end) by those that these inputs' gradients read. */
static void cover_inputs(size_t size, size_t stride, size_t padding, size_t first, size_t count, long *begin,
                         long *end)
{
    for (size_t i = 0; i < stride; i++) {
        const struct phase phase = phase_of(size, stride, padding, first, count, i);
        if (phase.points == 0 || phase.taps == 0) continue;
        *begin = MIN_OF(*begin, phase.output - (long)phase.taps + 1);
        *end = MAX_OF(*end, phase.output + (long)phase.points);
    }
}

static struct extent gradient_extent(const struct convolution_shape *shape, struct band band)
{
    const struct window window = shape->window;
    long top = (long)band.first_row, bottom = top + (long)band.rows, left = 0, right = shape->out.width;
    if (shape->input_gradient) {
        cover_inputs(window.height, window.stride, window.top, band.first_in_row, band.in_rows, &top,
                     &bottom);
        cover_inputs(window.width, window.stride, window.left, 0, shape->in.width, &left, &right);
    }
    return (struct extent){top, left, (size_t)(bottom - top), (size_t)(right - left), 1};
}

static void fill_image(const void *argument, size_t image, float *room)
{
    (void)room;
    const struct band_job *job = argument;
    if (job->dy.first) band_fill_dy(job->work, image, job->dy_extent, view_of_image(job->dy, image));
    if (job->x.first) band_fill_x(job->work, image, job->x_extent, view_of_image(job->x, image));
}

static struct band_job begin_band(const struct band_work *work)
{
    const struct direct_convolution *conv = (const struct direct_convolution *)work->conv;
    uint32_t *lists = (uint32_t *)(work->room + conv->x_floats + conv->dy_floats);
    struct band_job job = {.work = work,
                           .conv = conv,
                           .shape = &work->conv->base.shape,
                           .lists = {lists, lists + conv->list_length}};
    if (!work->backward || work->data->dw) {
        const bool in_strips = work->backward && conv->x_in_strips;
        job.x_extent = windows_extent(job.shape, work->band, in_strips && kernel_taps(job.shape) == 1);
        job.x = band_view_x(work, job.x_extent, in_strips, work->room);
    }
    if (work->backward) {
        job.dy_extent = gradient_extent(job.shape, work->band);
        job.dy = band_view_dy(work, job.dy_extent, conv->dy_in_strips, work->room + conv->x_floats);
    }
    band_run(work, work->band.images, fill_image, &job);
    fetcher_spread(work->next_band, count_products(work->data) * work->band.images * work->band.rows *
                                        job.shape->out.width * kernel_floats(job.shape));
    return job;
}

/* Lists the offsets of a grid of pixels, `stride` apart, in each of the band's images. Returns their number.
 */
static size_t list_pixels(const struct band_job *job, struct view view, size_t rows, size_t columns,
                          size_t stride, uint32_t *list)
{
    size_t count = 0;
    for (size_t image = 0; image < job->work->band.images; image++)
        for (size_t row = 0; row < rows; row++)
            for (size_t column = 0; column < columns; column++)
                list[count++] = (uint32_t)(image * view.image_step +
                                           (row * view.row_step + column * view.pixel_step) * stride);
    return count;
}

static size_t count_pieces(size_t panels)
{
    return divide_up(panels, PIECE_PANELS);
}

/* A large kernel is not in the cache. So each product fetches the panels that its thread will need next. */
static struct fetcher next_panels(const struct window_job *job, size_t piece, size_t index)
{
    const struct product *whole = &job->product;
    if (++index == job->count) {
        const struct band_work *work = job->band->work;
        index = 0;
        piece = (piece + (work->thread == NONE ? (size_t)team_working(work->conv->base.device->team) : 1)) %
                count_pieces(whole->panels);
    }
    struct fetcher fetcher = {0};
    const size_t floats = job->segments_each * whole->depth * PANEL;
    for (size_t panel = piece * PIECE_PANELS; panel < MIN_OF((piece + 1) * PIECE_PANELS, whole->panels);
         panel++)
        fetcher_add(&fetcher, whole->b + job->segments[index * job->segments_each].b,
                    panel * whole->b_panel_step, floats);
    fetcher_spread(&fetcher, whole->rows * PIECE_PANELS * floats);
    return fetcher;
}

static void multiply_piece(const void *argument, size_t piece, float *room)
{
    (void)room;
    const struct window_job *job = argument;
    const struct band_work *work = job->band->work;
    const struct products *products = products_for(&work->conv->base);
    struct product product = job->product;
    product.panels = MIN_OF(PIECE_PANELS, product.panels - piece * PIECE_PANELS);
    product.b += piece * PIECE_PANELS * product.b_panel_step;
    product.c += piece * STRIP_CHANNELS;
    product.segments = job->segments;
    product.segment_count = job->count * job->segments_each;
    product.fetcher = work->next_band;
    if (!work->conv->has_large_kernel || job->count == 0) {
        products->windows(&product);
        return;
    }
    product.segment_count = job->segments_each;
    for (size_t i = 0; i < job->count; i++, product.segments += job->segments_each) {
        struct fetcher fetcher = next_panels(job, piece, i);
        product.fetcher = &fetcher;
        product.c_is_far = i == 0;
        product.accumulate = i > 0;
        products->windows(&product);
    }
}

static void multiply_windows(const struct window_job *job)
{
    band_run(job->band->work, count_pieces(job->product.panels), multiply_piece, job);
}

static void forward_band(const struct band_work *work)
{
    struct band_job job = begin_band(work);
    const struct convolution_shape *shape = job.shape;
    const size_t depth = (size_t)shape->window.width * shape->in.channels;
    struct segment segments[MAX_WINDOW];
    for (size_t row = 0; row < shape->window.height; row++)
        segments[row] = (struct segment){(ptrdiff_t)(row * job.x.row_step), (ptrdiff_t)(row * depth * PANEL)};
    list_pixels(&job, job.x, work->band.rows, shape->out.width, shape->window.stride, job.lists[0]);
    const size_t pixels =
        list_pixels(&job, whole_view(NULL, shape->out), work->band.rows, shape->out.width, 1, job.lists[1]);
    multiply_windows(
        &(struct window_job){&job,
                             {.rows = pixels,
                              .panels = shape->out.channels / PANEL,
                              .depth = depth,
                              .a = job.x.first,
                              .b = work->data->packed,
                              .c = work->data->y + band_out_pixel(shape, work->band, 0) * shape->out.channels,
                              .b_panel_step = kernel_row_floats(shape) * PANEL,
                              .a_pixels = job.lists[0],
                              .c_pixels = job.lists[1]},
                             segments,
                             shape->window.height,
                             1});
}

/* The pixel of dy's view that belongs to this output. */
static const float *gradient_at(const struct band_job *job, long row, long column)
{
    return job->dy.first + (size_t)(row - job->dy_extent.top) * job->dy.row_step +
           (size_t)(column - job->dy_extent.left) * job->dy.pixel_step;
}

/* `dx` is the phase's first pixel. Where it meets no tap, the product of nothing writes zeros. */
static void input_gradient_of_phase(struct band_job *job, struct phase down, struct phase across, float *dx)
{
    const struct convolution_shape *shape = job->shape;
    const size_t stride = shape->window.stride, tap_floats = (size_t)shape->out.channels * PANEL;
    const size_t depth = view_is_in_strips(job->dy) ? STRIP_CHANNELS : shape->out.channels,
                 strips = shape->out.channels / depth;
    struct segment segments[MOST_SEGMENTS];
    const size_t count = down.taps * across.taps;
    for (size_t at = 0; at < count; at++) {
        const size_t i = at / across.taps, j = at % across.taps;
        const size_t tap =
            (down.first_tap + i * stride) * shape->window.width + across.first_tap + j * stride;
        for (size_t strip = 0; strip < strips; strip++)
            segments[at * strips + strip] =
                (struct segment){(ptrdiff_t)(strip * job->dy.strip_step) -
                                     (ptrdiff_t)(i * job->dy.row_step + j * job->dy.pixel_step),
                                 (ptrdiff_t)(tap * tap_floats + strip * depth * PANEL)};
    }
    list_pixels(job, count ? job->dy : (struct view){0}, down.points, across.points, 1, job->lists[0]);
    const size_t pixels =
        list_pixels(job, whole_view(NULL, shape->in), down.points, across.points, stride, job->lists[1]);
    multiply_windows(
        &(struct window_job){job,
                             {.rows = pixels,
                              .panels = shape->in.channels / PANEL,
                              .depth = depth,
                              .a = count ? gradient_at(job, down.output, across.output) : job->dy.first,
                              .b = (const float *)job->work->data->packed + kernel_floats(shape),
                              .c = dx,
                              .b_panel_step = kernel_taps(shape) * tap_floats,
                              .a_pixels = job->lists[0],
                              .c_pixels = job->lists[1]},
                             segments,
                             count,
                             strips});
}

static void input_gradient(struct band_job *job)
{
    const struct convolution_shape *shape = job->shape;
    const struct window window = shape->window;
    const struct band band = job->work->band;
    for (size_t row = 0; row < MIN_OF(window.stride, band.in_rows); row++)
        for (size_t column = 0; column < MIN_OF(window.stride, shape->in.width); column++)
            input_gradient_of_phase(
                job, phase_of(window.height, window.stride, window.top, band.first_in_row, band.in_rows, row),
                phase_of(window.width, window.stride, window.left, 0, shape->in.width, column),
                job->work->data->dx +
                    (band_in_pixel(shape, band, 0) + row * shape->in.width + column) * shape->in.channels);
}

/* As in a first layer. The output's channels then go across the vectors, and the gradient is summed as HWIO.
 */
static bool has_narrow_input(const struct convolution_shape *shape)
{
    return shape->in.channels % PANEL != 0;
}

/* The gradient of a 1x1 kernel needs no reordering, so a lone range sums it in its final place. */
static bool sums_in_place(const struct banded_convolution *conv)
{
    return conv->ranges == 1 && kernel_taps(&conv->base.shape) == 1 && !has_narrow_input(&conv->base.shape);
}

/* The part of a window that lies in one piece, or would if it were not cut into strips. */
static size_t run_floats(const struct band_job *job)
{
    return (view_is_in_strips(job->x) ? 1 : job->shape->window.width) * (size_t)job->shape->in.channels;
}

static struct product gradient_product(const struct band_job *job)
{
    const struct band_work *work = job->work;
    return (struct product){.depth = work->band.images * work->band.rows * job->shape->out.width,
                            .a = gradient_at(job, (long)work->band.first_row, 0),
                            .b = job->x.first,
                            .c = sums_in_place(work->conv) ? work->data->dw : work->part,
                            .a_pixels = job->lists[1],
                            .b_pixels = job->lists[0],
                            .accumulate = !work->begins_range,
                            .c_is_far = work->conv->has_large_kernel,
                            .fetcher = work->next_band};
}

/* A piece takes a strip of one run of the window, and all output channels. */
static void gradient_piece(const void *argument, size_t piece, float *room)
{
    (void)room;
    const struct band_job *job = argument;
    const struct convolution_shape *shape = job->shape;
    const size_t strips = divide_up(run_floats(job), STRIP_CHANNELS), strip = piece % strips;
    const size_t first = piece / strips * run_floats(job), tap = first / shape->in.channels;
    struct product product = gradient_product(job);
    product.rows = view_is_in_strips(job->dy) ? STRIP_CHANNELS : shape->out.channels;
    product.panels = MIN_OF(STRIP_CHANNELS, run_floats(job) - strip * STRIP_CHANNELS) / PANEL;
    product.b += tap / shape->window.width * job->x.row_step + tap % shape->window.width * job->x.pixel_step +
                 strip * job->x.strip_step;
    product.c += first + strip * STRIP_CHANNELS;
    product.c_row_step = kernel_row_floats(shape);
    for (size_t row = 0; row < shape->out.channels; row += product.rows) {
        products_for(&job->work->conv->base)->windows_transposed(&product);
        product.a += job->dy.strip_step;
        product.c += product.rows * product.c_row_step;
    }
}

/* For a narrow input, a piece takes a row of the window. */
static void turned_gradient_piece(const void *argument, size_t row, float *room)
{
    (void)room;
    const struct band_job *job = argument;
    const struct product plain = gradient_product(job);
    struct product product = plain;
    product.rows = run_floats(job);
    product.c_row_step = job->shape->out.channels;
    product.panels = product.c_row_step / PANEL;
    product.a = plain.b + row * job->x.row_step;
    product.a_pixels = plain.b_pixels;
    product.b = plain.a;
    product.b_pixels = plain.a_pixels;
    product.c += row * product.rows * product.c_row_step;
    products_for(&job->work->conv->base)->windows_transposed(&product);
}

static void kernel_gradient(const struct band_job *job)
{
    const struct convolution_shape *shape = job->shape;
    const size_t rows = job->work->band.rows, runs = kernel_row_floats(shape) / run_floats(job);
    list_pixels(job, job->x, rows, shape->out.width, shape->window.stride / job->x_extent.stride,
                job->lists[0]);
    list_pixels(job, job->dy, rows, shape->out.width, 1, job->lists[1]);
    if (has_narrow_input(shape))
        band_run(job->work, runs, turned_gradient_piece, job);
    else
        band_run(job->work, runs * divide_up(run_floats(job), STRIP_CHANNELS), gradient_piece, job);
}

static void backward_band(const struct band_work *work)
{
    struct band_job job = begin_band(work);
    if (work->data->dw) kernel_gradient(&job);
    if (work->data->dx) input_gradient(&job);
}

static void forward(const struct convolution *base, const struct convolution_data *data)
{
    bands_forward(base, data, forward_band);
}

static void backward(const struct convolution *base, const struct convolution_data *data)
{
    const struct banded_convolution *conv = (const struct banded_convolution *)base;
    float *parts = bands_backward(base, data, backward_band);
    if (data->dw && !sums_in_place(conv))
        kernel_sum_gradient(base, parts, conv->ranges, has_narrow_input(&base->shape), data->dw);
}

static void load(const struct convolution *base, const float *oihw, void *packed, void *scratch)
{
    (void)scratch;
    kernel_cut_panels(base, oihw, packed,
                      base->shape.input_gradient ? (float *)packed + kernel_floats(&base->shape) : NULL);
}

static bool suits_strips(size_t channels, size_t stride)
{
    return channels % STRIP_CHANNELS == 0 && channels <= MOST_CHANNELS_IN_STRIPS &&
           channels * stride * stride >= PAGE_FLOATS;
}

static size_t room_floats(size_t pixels, size_t channels)
{
    return round_up(pixels * channels, LINE_FLOATS) + channels / STRIP_CHANNELS * LINE_FLOATS;
}

static void choose_bands(struct banded_convolution *conv)
{
    const struct convolution_shape *shape = &conv->base.shape;
    const size_t stride = shape->window.stride,
                 widest = MAX_OF(shape->in.channels * stride * stride, shape->out.channels);
    conv->has_large_kernel = kernel_floats(shape) > CACHED_KERNEL_FLOATS;
    const size_t pixels =
        conv->has_large_kernel ? LARGE_KERNEL_BAND_PIXELS : MAX_OF(BAND_FLOATS / widest, LEAST_BAND_PIXELS);
    bands_choose(conv, 1, pixels);
}

static bool prepare(struct convolution *base, struct error *err)
{
    (void)err;
    struct direct_convolution *conv = (struct direct_convolution *)base;
    struct banded_convolution *banded = &conv->banded;
    const struct convolution_shape *shape = &base->shape;
    choose_bands(banded);
    conv->x_in_strips = suits_strips(shape->in.channels, shape->window.stride);
    conv->dy_in_strips = suits_strips(shape->out.channels, 1) && !has_narrow_input(shape) &&
                         kernel_taps(shape) * shape->out.channels / STRIP_CHANNELS <= MOST_SEGMENTS;

    const struct band band = bands_largest(banded);
    const size_t dy_rows = MAX_OF(band.rows, divide_up(band.in_rows, shape->window.stride)) +
                           shape->window.height + shape->window.top;
    conv->x_floats =
        room_floats(band.images * extent_pixels(windows_extent(shape, band, false)), shape->in.channels);
    conv->dy_floats =
        room_floats(band.images * dy_rows * gradient_extent(shape, band).columns, shape->out.channels);
    conv->list_length = band.images * MAX_OF(band.rows * shape->out.width, band.in_rows * shape->in.width);
    banded->band_floats = conv->x_floats + conv->dy_floats + 2 * conv->list_length;
    bands_plan(banded);
    base->packed_bytes = sizeof(float) * (1 + shape->input_gradient) * kernel_floats(shape);
    return true;
}

static bool suits(const struct convolution_shape *shape)
{
    return shape->groups == 1 && MAX_OF(shape->window.height, shape->window.width) <= MAX_WINDOW &&
           shape->out.channels % PANEL == 0 && !(has_narrow_input(shape) && shape->input_gradient);
}

const struct convolution_method direct_method = {
    sizeof(struct direct_convolution), suits, prepare, NULL, load, forward, backward,
};
