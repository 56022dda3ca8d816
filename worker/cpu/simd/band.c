#include "worker/cpu/simd/band.h"

enum {
    LEAST_RANGE_PIXELS = 1536, /* Of the output, for which a further part of the gradient is worth summing. */
    PIECES_PER_HELPER = 16,    /* Forward's ranges, for each thread but the first. */
};

static size_t bands_in_an_image(const struct banded_convolution *conv)
{
    return divide_up(conv->base.shape.out.height, conv->band_rows);
}

/* A group is the images that share a band, or one image. */
static size_t count_groups(const struct banded_convolution *conv)
{
    return divide_up(conv->base.shape.images, conv->band_images);
}

static struct band band_at(const struct banded_convolution *conv, size_t index)
{
    const struct convolution_shape *shape = &conv->base.shape;
    struct band band = {.first_image = index / bands_in_an_image(conv) * conv->band_images,
                        .first_row = index % bands_in_an_image(conv) * conv->band_rows};
    band.images = MIN_OF(conv->band_images, shape->images - band.first_image);
    band.rows = MIN_OF(conv->band_rows, shape->out.height - band.first_row);
    const size_t end = band.first_row + band.rows;
    const size_t end_in_row = end == shape->out.height ? shape->in.height : end * shape->window.stride;
    band.first_in_row = MIN_OF(band.first_row * shape->window.stride, shape->in.height);
    band.in_rows = MIN_OF(end_in_row, shape->in.height) - band.first_in_row;
    return band;
}

/* Cuts `total` into the fewest equal shares, none above `most`. Returns their size. */
static size_t even_share(size_t total, size_t most)
{
    return divide_up(total, divide_up(total, MAX_OF(most, 1)));
}

void bands_choose(struct banded_convolution *conv, size_t side, size_t most)
{
    const struct convolution_shape *shape = &conv->base.shape;
    const size_t down = divide_up(shape->out.height, side), across = divide_up(shape->out.width, side);
    conv->band_rows = even_share(down, most / across) * side;
    conv->band_images = even_share(shape->images, most / (down * across));
}

struct band bands_largest(const struct banded_convolution *conv)
{
    struct band band = band_at(conv, 0);
    band.in_rows = MAX_OF(band.in_rows, band_at(conv, bands_in_an_image(conv) - 1).in_rows);
    return band;
}

static size_t part_floats(const struct banded_convolution *conv)
{
    return conv->base.shape.kernel_gradient ? kernel_floats(&conv->base.shape) : 0;
}

/* Scratch memory holds the gradient's parts, a piece's room for each thread, and then the bands' rooms. */
static size_t piece_room_at(const struct banded_convolution *conv, size_t thread)
{
    return conv->ranges * part_floats(conv) + thread * conv->piece_floats;
}

static size_t band_room_at(const struct banded_convolution *conv, size_t index)
{
    return piece_room_at(conv, (size_t)conv->base.device->thread_count) + index * conv->band_floats;
}

void bands_plan(struct banded_convolution *conv)
{
    struct convolution *base = &conv->base;
    const size_t pixels = base->shape.images * shape_pixels(base->shape.out);
    conv->ranges = conv->has_large_bands ? 1 : conv->has_large_kernel ? 2 : GRADIENT_RANGES;
    while (conv->ranges > MAX_OF(MIN_OF(count_groups(conv), pixels / LEAST_RANGE_PIXELS), 1))
        conv->ranges /= 2;
    conv->band_floats = round_up(conv->band_floats, LINE_FLOATS);
    conv->piece_floats = round_up(conv->piece_floats, LINE_FLOATS);
    base->fuses = base->keeps_input = base->finishes_output = true;
    base->runs = base->shape.images * bands_in_an_image(conv);
    base->scratch_bytes =
        sizeof(float) * band_room_at(conv, conv->has_large_bands ? 1 : (size_t)base->device->thread_count);
}

/* A tensor's rows, which are either in memory or computed on demand. */
struct source {
    const struct band_work *work;
    struct shape shape;
    const float *tensor; /* NULL if they are computed. */
    void (*compute)(const struct band_work *, size_t first, size_t pixels, float *to);
};

static void compute_x(const struct band_work *work, size_t first, size_t pixels, float *to)
{
    const struct fusion *fusion = work->data->fusion;
    assert(fusion);
    fusion->compute(fusion, first, pixels, to);
}

static void compute_dy(const struct band_work *work, size_t first, size_t pixels, float *to)
{
    const struct convolution *conv = &work->conv->base;
    const size_t channels = conv->shape.out.channels;
    narrow_loops_for(conv)->finish_gradient(work->data->unfinished, first, pixels, channels, to, channels);
}

static long end_row(struct extent extent)
{
    return extent.top + (long)((extent.rows - 1) * extent.stride + 1);
}

/* Forward writes a kept input's rows band by band, so only its own are sure to be there. */
static bool x_is_in_memory(const struct band_work *work, long first, long end)
{
    const struct fusion *fusion = work->data->fusion;
    const struct band band = work->band;
    if (!fusion || !fusion->kept) return !fusion;
    return work->backward ||
           (first >= (long)band.first_in_row && end <= (long)(band.first_in_row + band.in_rows));
}

static struct source source_of_x(const struct band_work *work, long first, long end)
{
    const struct convolution_data *data = work->data;
    const float *tensor = data->fusion ? data->fusion->kept : data->x;
    return (struct source){work, work->conv->base.shape.in, x_is_in_memory(work, first, end) ? tensor : NULL,
                           compute_x};
}

static struct source source_of_dy(const struct band_work *work)
{
    return (struct source){work, work->conv->base.shape.out, work->data->unfinished ? NULL : work->data->dy,
                           compute_dy};
}

static bool can_be_read_in_place(struct source source, struct extent extent, bool in_strips)
{
    return source.tensor && !in_strips && extent.top >= 0 && extent.left >= 0 &&
           end_row(extent) <= (long)source.shape.height &&
           (size_t)extent.left + extent.columns <= source.shape.width;
}

static struct view view_of(struct source source, struct extent extent, bool in_strips, const float *room)
{
    const struct band band = source.work->band;
    if (!can_be_read_in_place(source, extent, in_strips)) {
        const size_t step = in_strips ? STRIP_CHANNELS : source.shape.channels,
                     image_step = extent_pixels(extent) * step;
        /* The extra line keeps the strips out of each other's cache sets. */
        return (struct view){room, image_step, extent.columns * step, step,
                             in_strips ? band.images * image_step + LINE_FLOATS : STRIP_CHANNELS};
    }
    struct view view = view_of_image(whole_view(source.tensor, source.shape), band.first_image);
    view.first += (size_t)extent.top * view.row_step + (size_t)extent.left * view.pixel_step;
    return view;
}

struct view band_view_x(const struct band_work *work, struct extent extent, bool in_strips, const float *room)
{
    return view_of(source_of_x(work, extent.top, end_row(extent)), extent, in_strips, room);
}

struct view band_view_dy(const struct band_work *work, struct extent extent, bool in_strips,
                         const float *room)
{
    return view_of(source_of_dy(work), extent, in_strips, room);
}

/* Pixels that follow each other in the tensor. */
static void fill_pixels(struct source source, size_t first, size_t pixels, float *to)
{
    const size_t channels = source.shape.channels;
    if (source.tensor)
        memcpy(to, source.tensor + first * channels, pixels * channels * sizeof *to);
    else
        source.compute(source.work, first, pixels, to);
}

/* `row_pixel` is the number of the row's first pixel. */
static void fill_whole_pixels(struct source source, size_t row_pixel, struct extent extent, float *to)
{
    const size_t channels = source.shape.channels;
    const long first = MAX_OF(extent.left, 0),
               end = MIN_OF(extent.left + (long)extent.columns, source.shape.width);
    const size_t before = (size_t)(first - extent.left), pixels = (size_t)(end - first),
                 after = extent.columns - before - pixels;
    if (before) memset(to, 0, before * channels * sizeof *to);
    fill_pixels(source, row_pixel + (size_t)first, pixels, to + before * channels);
    if (after) memset(to + (before + pixels) * channels, 0, after * channels * sizeof *to);
}

static void fill_strips(struct source source, bool is_padding, size_t row_pixel, struct extent extent,
                        float *to, size_t strip_step)
{
    _Alignas(DEVICE_ALIGNMENT) float spare[MOST_CHANNELS_IN_STRIPS];
    const size_t channels = source.shape.channels;
    for (size_t i = 0; i < extent.columns; i++, to += STRIP_CHANNELS) {
        const size_t column =
            (size_t)extent.left + i * extent.stride; /* Left of the image, it wraps round. */
        const float *pixel = spare;
        if (is_padding || column >= source.shape.width)
            memset(spare, 0, channels * sizeof *spare);
        else if (source.tensor)
            pixel = source.tensor + (row_pixel + column) * channels;
        else
            source.compute(source.work, row_pixel + column, 1, spare);
        narrow_loops_for(&source.work->conv->base)->cut_into_strips(pixel, channels, to, strip_step);
    }
}

static void fill_row(struct source source, size_t image, size_t index, struct extent extent, struct view view)
{
    const struct shape shape = source.shape;
    const size_t row = (size_t)extent.top + index * extent.stride; /* Above the image, it wraps round. */
    const size_t row_pixel = ((source.work->band.first_image + image) * shape.height + row) * shape.width;
    float *to = (float *)view.first + index * view.row_step;
    if (view_is_in_strips(view))
        fill_strips(source, row >= shape.height, row_pixel, extent, to, view.strip_step);
    else if (row >= shape.height || extent.left + (long)extent.columns <= 0)
        memset(to, 0, view.row_step * sizeof *to);
    else
        fill_whole_pixels(source, row_pixel, extent, to);
}

void band_fill_x(const struct band_work *work, size_t image, struct extent extent, struct view view)
{
    const struct convolution_shape *shape = &work->conv->base.shape;
    const struct fusion *fusion = work->data->fusion;
    if (fusion && fusion->kept && !work->backward) {
        const size_t first = band_in_pixel(shape, work->band, image);
        compute_x(work, first, work->band.in_rows * shape->in.width,
                  fusion->kept + first * shape->in.channels);
    }
    if (can_be_read_in_place(source_of_x(work, extent.top, end_row(extent)), extent, view_is_in_strips(view)))
        return;
    for (size_t i = 0; i < extent.rows; i++) {
        const long row = extent.top + (long)(i * extent.stride);
        fill_row(source_of_x(work, row, row + 1), image, i, extent, view);
    }
}

void band_fill_dy(const struct band_work *work, size_t image, struct extent extent, struct view view)
{
    const struct source source = source_of_dy(work);
    if (can_be_read_in_place(source, extent, view_is_in_strips(view))) return;
    for (size_t i = 0; i < extent.rows; i++) fill_row(source, image, i, extent, view);
}

struct shared_band {
    const struct band_work *work;
    band_piece_function *function;
    const void *job;
};

static void run_piece(const void *argument, size_t piece, int thread)
{
    const struct shared_band *shared = argument;
    const struct band_work *work = shared->work;
    shared->function(shared->job, piece,
                     (float *)work->data->scratch + piece_room_at(work->conv, (size_t)thread));
}

void band_run(const struct band_work *work, size_t pieces, band_piece_function *function, const void *job)
{
    const struct shared_band shared = {work, function, job};
    if (work->thread == NONE) team_run(work->conv->base.device->team, pieces, run_piece, &shared);
    for (size_t piece = 0; work->thread != NONE && piece < pieces; piece++)
        run_piece(&shared, piece, work->thread);
}

/* A band also reads up to `reach` rows of the next, which then has those in the cache already. */
static struct float_span rows_to_fetch(struct shape shape, struct band band, size_t first_row, size_t rows,
                                       size_t reach)
{
    const size_t begin = first_row ? MIN_OF(first_row + reach, shape.height) : 0;
    const size_t end = (band.images - 1) * shape.height + MIN_OF(first_row + rows + reach, shape.height);
    const size_t row_floats = (size_t)shape.width * shape.channels;
    return (struct float_span){band.first_image * shape_floats(shape) + begin * row_floats,
                               (end - begin) * row_floats};
}

static void list_memory(const struct band_work *work, struct band band, struct fetcher *fetcher)
{
    const struct convolution_shape *shape = &work->conv->base.shape;
    const size_t reach = shape->window.height / 2;
    const struct float_span in =
        rows_to_fetch(shape->in, band, band.first_in_row, band.in_rows, work->backward ? 0 : reach);
    const struct float_span out =
        rows_to_fetch(shape->out, band, band.first_row, band.rows, work->backward ? reach : 0);
    fetch_operands(fetcher, work->data, in, out);
}

/* Hands one image of the band's results to the neighbouring layer. */
static void finish_image(const void *job, size_t image, float *room)
{
    (void)room;
    const struct band_work *work = job;
    const struct convolution_shape *shape = &work->conv->base.shape;
    const struct convolution_data *data = work->data;
    const struct band band = work->band;
    if (work->backward) {
        data->fusion->take_back(data->fusion, band_in_pixel(shape, band, image),
                                band.in_rows * shape->in.width);
        return;
    }
    const size_t channels = shape->out.channels, first = band_out_pixel(shape, band, image),
                 pixels = band.rows * shape->out.width;
    const size_t run =
        (band.first_image + image) * bands_in_an_image(work->conv) + band.first_row / work->conv->band_rows;
    float *y = data->y + first * channels;
    if (data->then)
        data->then->compute(data->then, first, pixels, y);
    else
        narrow_loops_for(&work->conv->base)
            ->measure(y, pixels, channels, moments_of_run(data->moments, channels, run));
}

struct walk {
    const struct banded_convolution *conv;
    const struct convolution_data *data;
    band_function *function;
    bool backward;
    size_t ranges, unit; /* A range is a whole number of units, each of this many bands. */
};

static void walk_range(const void *job, size_t range, int thread)
{
    const struct walk *walk = job;
    const struct banded_convolution *conv = walk->conv;
    const struct convolution_data *data = walk->data;
    const size_t units = count_groups(conv) * bands_in_an_image(conv) / walk->unit;
    const size_t begin = units * range / walk->ranges * walk->unit,
                 end = units * (range + 1) / walk->ranges * walk->unit;
    for (size_t index = begin; index < end; index++) {
        struct fetcher fetcher = {0};
        const struct band_work work = {
            .conv = conv,
            .data = data,
            .backward = walk->backward,
            .band = band_at(conv, index),
            .room = (float *)data->scratch + band_room_at(conv, (size_t)MAX_OF(thread, 0)),
            .part = walk->backward ? (float *)data->scratch + range * part_floats(conv) : NULL,
            .begins_range = index == begin,
            .ends_range = index + 1 == end,
            .next_band = &fetcher,
            .thread = thread};
        if (!conv->has_large_kernel && index + 1 < units * walk->unit)
            list_memory(&work, band_at(conv, index + 1), &fetcher);
        walk->function(&work);
        if (walk->backward ? data->fusion && data->dx : data->moments || data->then)
            band_run(&work, work.band.images, finish_image, &work);
    }
}

static void run_walk(const struct walk *walk)
{
    const struct banded_convolution *conv = walk->conv;
    struct team *team = conv->base.device->team;
    const bool shares =
        conv->has_large_bands || (conv->has_large_kernel && walk->ranges < (size_t)team_working(team));
    if (!shares) team_run(team, walk->ranges, walk_range, walk);
    for (size_t range = 0; shares && range < walk->ranges; range++) walk_range(walk, range, NONE);
}

void bands_forward(const struct convolution *base, const struct convolution_data *data,
                   band_function *function)
{
    const struct banded_convolution *conv = (const struct banded_convolution *)base;
    /* No sum spans two bands, so this cut may follow the number of threads. */
    const size_t wanted = PIECES_PER_HELPER * ((size_t)team_working(base->device->team) - 1);
    const size_t ranges = MIN_OF(MAX_OF(wanted, 1), count_groups(conv) * bands_in_an_image(conv));
    run_walk(&(struct walk){conv, data, function, false, ranges, 1});
}

float *bands_backward(const struct convolution *base, const struct convolution_data *data,
                      band_function *function)
{
    const struct banded_convolution *conv = (const struct banded_convolution *)base;
    run_walk(&(struct walk){conv, data, function, true, conv->ranges, bands_in_an_image(conv)});
    return data->scratch;
}
