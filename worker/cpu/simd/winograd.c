/* 3x3 convolutions with stride 1 as 36 matrix products, one for each point of transforms.h.
 *
 * The input's gradient is a convolution of dy with the kernel turned round and its channels swapped. The
 * kernel's gradient is taken as that of this turned kernel, so both use the same transform of dy.
 *
 * A transformed kernel is four times the size of a plain one. A small one is stored so. A large one is
 * transformed a few panels at a time, for bands so large that this costs little. */
#include "worker/cpu/simd/band.h"
#include "worker/cpu/simd/transforms.h"

enum {
    CACHED_KERNEL_FLOATS = TAPS * 64 * 64,   /* Transformed, this stays in the cache from band to band. */
    STORED_KERNEL_FLOATS = TAPS * 128 * 128, /* The most that is stored transformed. */
    BAND_TILES = 32,
    LARGE_BAND_TILES = 256,
};

/* For each point, a matrix in panels. */
struct points {
    float *first;
    size_t rows, panels;
};

/* The extra line keeps the points out of each other's cache sets. */
static size_t point_step(struct points points)
{
    return (points.rows * points.panels | 1) * PANEL;
}

static size_t points_floats(size_t rows, size_t panels)
{
    return POINTS * point_step((struct points){NULL, rows, panels});
}

/* The squares of one panel, from this row on. */
static struct squares squares_in(struct points points, size_t panel, size_t row)
{
    const ptrdiff_t step = (ptrdiff_t)point_step(points);
    return (struct squares){points.first + (panel * points.rows + row) * PANEL, PATCH_SIDE * step, step,
                            PANEL};
}

/* Forward, or the turned convolution of backward. A piece takes some panels of the target's channels. */
struct direction {
    bool turned;
    struct shape from, to;
    size_t padding;
    size_t piece_panels, pieces;
    size_t kernel_floats; /* Of one piece, transformed. */
};

static struct direction direction_of(const struct convolution *conv, bool turned)
{
    const struct convolution_shape *shape = &conv->shape;
    struct direction direction = {.turned = turned,
                                  .from = turned ? shape->out : shape->in,
                                  .to = turned ? shape->in : shape->out,
                                  .padding = turned ? 2 - shape->window.top : shape->window.top};
    direction.piece_panels = MIN_OF(products_for(conv)->tile_panels, direction.to.channels / PANEL);
    direction.pieces = divide_up(direction.to.channels / PANEL, direction.piece_panels);
    direction.kernel_floats = points_floats(direction.from.channels, direction.piece_panels);
    return direction;
}

static size_t panels_of_piece(const struct direction *direction, size_t piece)
{
    return MIN_OF(direction->piece_panels, direction->to.channels / PANEL - piece * direction->piece_panels);
}

static bool stores_transformed(const struct convolution *conv)
{
    return !((const struct banded_convolution *)conv)->has_large_kernel;
}

/* Forward's kernel is packed first, then backward's. */
static size_t packed_floats(const struct convolution *conv, bool turned)
{
    const struct direction direction = direction_of(conv, turned);
    return stores_transformed(conv) ? direction.pieces * direction.kernel_floats
                                    : kernel_floats(&conv->shape);
}

static const struct transforms *transforms_for(const struct convolution *conv)
{
    return conv->device->isa == ISA_AVX512 ? &transforms_avx512 : &transforms_avx2;
}

/* `taps` is the first of nine that lie `step` apart. Turning a kernel round reverses them. */
static struct squares squares_of_taps(float *taps, size_t step, size_t square_step, bool turned)
{
    const ptrdiff_t column_step = turned ? -(ptrdiff_t)step : (ptrdiff_t)step;
    return (struct squares){turned ? taps + (TAPS - 1) * step : taps, 3 * column_step, column_step,
                            (ptrdiff_t)square_step};
}

/* `plain` is all panels of kernel_cut_panels. */
static void transform_kernel(const struct convolution *conv, const struct direction *direction, float *plain,
                             size_t piece, struct points kernel)
{
    const size_t tap_floats = kernel.rows * PANEL;
    for (size_t i = 0; i < kernel.panels; i++) {
        float *panel = plain + (piece * direction->piece_panels + i) * TAPS * tap_floats;
        const struct squares from = squares_of_taps(panel, tap_floats, PANEL, direction->turned),
                             to = squares_in(kernel, i, 0);
        transforms_for(conv)->kernels(&from, &to, kernel.rows);
    }
}

/* A band's room holds its patches, and in backward its tiles of x and the range's sums. */
struct band_job {
    const struct band_work *work;
    const struct convolution *conv;
    struct direction direction;
    size_t first_row, rows; /* Of the target. */
    size_t down, across;    /* The tiles of one image. */
    struct points patches, tiles;
    float *sums;
};

static struct band_job lay_out(const struct convolution *conv, struct band band, bool backward)
{
    struct band_job job = {.conv = conv,
                           .direction = direction_of(conv, backward),
                           .first_row = backward ? band.first_in_row : band.first_row,
                           .rows = backward ? band.in_rows : band.rows};
    job.down = divide_up(job.rows, TILE_SIDE);
    job.across = divide_up(job.direction.to.width, TILE_SIDE);
    const size_t count = band.images * job.down * job.across;
    job.patches = (struct points){NULL, count, job.direction.from.channels / PANEL};
    job.tiles = (struct points){NULL, count, job.direction.to.channels / PANEL};
    return job;
}

static size_t sums_floats(const struct band_job *job)
{
    return job->direction.turned && stores_transformed(job->conv)
               ? job->direction.pieces * job->direction.kernel_floats
               : 0;
}

/* What the band's tiles cover, with this much more all round. */
static struct extent tiles_extent(const struct band_job *job, size_t before, size_t more)
{
    return (struct extent){(long)job->first_row - (long)before, -(long)before, job->down * TILE_SIDE + more,
                           job->across * TILE_SIDE + more, 1};
}

static struct squares squares_in_view(struct view view, size_t tile_row, size_t tile_column, size_t panel)
{
    const size_t at = (tile_row * view.row_step + tile_column * view.pixel_step) * TILE_SIDE + panel * PANEL;
    return (struct squares){(float *)view.first + at, (ptrdiff_t)view.row_step, (ptrdiff_t)view.pixel_step,
                            (ptrdiff_t)(TILE_SIDE * view.pixel_step)};
}

static void transform_view(const struct band_job *job, transform_function *transform, struct view view,
                           size_t image, struct points points)
{
    for (size_t row = 0; row < job->down; row++) {
        for (size_t panel = 0; panel < points.panels; panel++) {
            const struct squares from = squares_in_view(view, row, 0, panel);
            const struct squares to = squares_in(points, panel, (image * job->down + row) * job->across);
            transform(&from, &to, job->across);
        }
    }
}

/* Each image passes through the same room, unless it can be read where it lies. */
static struct view fill(const struct band_job *job, bool of_dy, size_t image, struct extent extent,
                        const float *room)
{
    struct view view = (of_dy ? band_view_dy : band_view_x)(job->work, extent, false, room);
    if (view.first != room) view = view_of_image(view, image);
    (of_dy ? band_fill_dy : band_fill_x)(job->work, image, extent, view);
    return view;
}

static void transform_image(const void *argument, size_t image, float *room)
{
    const struct band_job *job = argument;
    const struct transforms *transforms = transforms_for(job->conv);
    const struct extent patches = tiles_extent(job, job->direction.padding, PATCH_SIDE - TILE_SIDE);
    transform_view(job, transforms->patches, fill(job, job->direction.turned, image, patches, room), image,
                   job->patches);
    if (job->work->data->dw)
        transform_view(job, transforms->tiles, fill(job, false, image, tiles_extent(job, 0, 0), room), image,
                       job->tiles);
}

static void restore_row(const struct band_job *job, struct squares from, struct squares to, size_t rows)
{
    const struct transforms *transforms = transforms_for(job->conv);
    const size_t width = job->direction.to.width, whole = rows == TILE_SIDE ? width / TILE_SIDE : 0;
    transforms->restore_tiles(&from, &to, whole);
    for (size_t i = whole; i < job->across; i++) {
        struct squares points = from, tile = to;
        points.first += (ptrdiff_t)i * from.square_step;
        tile.first += (ptrdiff_t)i * to.square_step;
        transforms->restore_cut_tile(&points, &tile, rows, MIN_OF(width - i * TILE_SIDE, TILE_SIDE));
    }
}

static void restore_images(const struct band_job *job, size_t piece, struct points results)
{
    const struct band_work *work = job->work;
    const struct shape shape = job->direction.to;
    const float *target =
        work->backward ? work->data->dx + band_in_pixel(&job->conv->shape, work->band, 0) * shape.channels
                       : work->data->y + band_out_pixel(&job->conv->shape, work->band, 0) * shape.channels;
    const struct view view = whole_view(target, shape);
    for (size_t line = 0; line < work->band.images * job->down; line++) {
        const size_t image = line / job->down, row = line % job->down;
        for (size_t i = 0; i < results.panels; i++)
            restore_row(
                job, squares_in(results, i, line * job->across),
                squares_in_view(view_of_image(view, image), row, 0, piece * job->direction.piece_panels + i),
                MIN_OF(job->rows - row * TILE_SIDE, TILE_SIDE));
    }
}

/* c = a * b for each point, or transpose(a) * b. `a` is the patches, and b is the panels of `b_all` from
 * `first_panel` on. Each product fetches the next band if the kernel is in the cache, and else the next
 * point. */
static void multiply_points(const struct band_job *job, bool transposed, struct points b_all,
                            size_t first_panel, struct points c, bool accumulate)
{
    const struct products *products = products_for(job->conv);
    const struct points a = job->patches;
    const bool is_cached = kernel_floats(&job->conv->shape) <= CACHED_KERNEL_FLOATS;
    struct product product = {.rows = c.rows,
                              .panels = c.panels,
                              .depth = b_all.rows,
                              .a = a.first,
                              .b = b_all.first + first_panel * b_all.rows * PANEL,
                              .c = c.first,
                              .a_panel_step = a.rows * PANEL,
                              .b_panel_step = b_all.rows * PANEL,
                              .c_panel_step = c.rows * PANEL,
                              .accumulate = accumulate,
                              .fetcher = job->work->next_band};
    for (size_t point = 0; point < POINTS; point++) {
        struct fetcher next_point;
        if (!is_cached) {
            next_point = (struct fetcher){0};
            product.fetcher = &next_point;
            if (point + 1 < POINTS) {
                fetcher_add(&next_point, product.b, point_step(b_all), c.panels * product.b_panel_step);
                fetcher_add(&next_point, product.a, point_step(a), point_step(a));
                fetcher_add(&next_point, product.c, point_step(c), point_step(c));
            }
            fetcher_spread(&next_point, c.rows * c.panels * PANEL * product.depth);
        }
        (transposed ? products->panels_transposed : products->panels)(&product);
        product.a += point_step(a);
        product.b += point_step(b_all);
        product.c += point_step(c);
    }
}

static void convolve_piece(const struct band_job *job, size_t piece, float *room)
{
    const struct direction *direction = &job->direction;
    float *packed =
        (float *)job->work->data->packed + (direction->turned ? packed_floats(job->conv, false) : 0);
    struct points kernel = {room, direction->from.channels, panels_of_piece(direction, piece)};
    struct points results = {room, job->patches.rows, kernel.panels};
    if (stores_transformed(job->conv)) {
        kernel.first = packed + piece * direction->kernel_floats;
        /* A tile then reads whole rows before it writes them, and nothing reads them afterwards. */
        if (direction->pieces == 1 && results.panels == job->patches.panels) results = job->patches;
    } else {
        transform_kernel(job->conv, direction, packed, piece, kernel);
        results.first += direction->kernel_floats;
    }
    multiply_points(job, false, kernel, 0, results, false);
    restore_images(job, piece, results);
}

/* A small kernel's gradient stays transformed until the range ends. A large one's is restored for each band.
 */
static void kernel_gradient_piece(const struct band_job *job, size_t piece, float *room)
{
    const struct band_work *work = job->work;
    const struct direction *direction = &job->direction;
    const struct transforms *transforms = transforms_for(job->conv);
    const bool waits = stores_transformed(job->conv);
    const size_t first_panel = piece * direction->piece_panels, inputs = direction->to.channels;
    const struct points sums = {waits ? job->sums + piece * direction->kernel_floats : room,
                                direction->from.channels, panels_of_piece(direction, piece)};
    multiply_points(job, true, job->tiles, first_panel, sums, waits && !work->begins_range);
    if (waits && !work->ends_range) return;
    for (size_t i = 0; i < sums.panels; i++) {
        const struct squares from = squares_in(sums, i, 0);
        const struct squares to =
            squares_of_taps(work->part + (first_panel + i) * PANEL, inputs, TAPS * inputs, true);
        (waits || work->begins_range ? transforms->restore_kernel_gradients
                                     : transforms->add_kernel_gradients)(&from, &to, sums.rows);
    }
}

static void multiply_piece(const void *argument, size_t piece, float *room)
{
    const struct band_job *job = argument;
    const struct convolution_data *data = job->work->data;
    if (data->dw) kernel_gradient_piece(job, piece, room);
    if (data->y || data->dx) convolve_piece(job, piece, room);
}

static void run_band(const struct band_work *work)
{
    struct band_job job = lay_out(&work->conv->base, work->band, work->backward);
    job.work = work;
    job.sums = work->room;
    job.patches.first = job.sums + sums_floats(&job);
    job.tiles.first = job.patches.first + points_floats(job.patches.rows, job.patches.panels);
    fetcher_spread(work->next_band, count_products(work->data) * job.patches.rows * POINTS *
                                        kernel_floats(&job.conv->shape) / TAPS);
    band_run(work, work->band.images, transform_image, &job);
    band_run(work, job.direction.pieces, multiply_piece, &job);
}

static void forward(const struct convolution *conv, const struct convolution_data *data)
{
    bands_forward(conv, data, run_band);
}

static void backward(const struct convolution *conv, const struct convolution_data *data)
{
    float *parts = bands_backward(conv, data, run_band);
    if (data->dw)
        kernel_sum_gradient(conv, parts, ((const struct banded_convolution *)conv)->ranges, false, data->dw);
}

static void load(const struct convolution *conv, const float *oihw, void *packed, void *scratch)
{
    const bool both = conv->shape.input_gradient;
    float *plain = stores_transformed(conv) ? scratch : packed, *to = packed;
    kernel_cut_panels(conv, oihw, plain, both ? plain + kernel_floats(&conv->shape) : NULL);
    for (int turned = 0; turned <= both && stores_transformed(conv);
         turned++, plain += kernel_floats(&conv->shape)) {
        const struct direction direction = direction_of(conv, turned);
        for (size_t piece = 0; piece < direction.pieces; piece++, to += direction.kernel_floats)
            transform_kernel(
                conv, &direction, plain, piece,
                (struct points){to, direction.from.channels, panels_of_piece(&direction, piece)});
    }
}

static void make_room(struct banded_convolution *conv, bool backward)
{
    const struct band_job job = lay_out(&conv->base, bands_largest(conv), backward);
    const struct direction *direction = &job.direction;
    const size_t band = sums_floats(&job) + points_floats(job.patches.rows, job.patches.panels) +
                        (backward ? points_floats(job.tiles.rows, job.tiles.panels) : 0);
    const size_t image = extent_pixels(tiles_extent(&job, 0, PATCH_SIDE - TILE_SIDE)) *
                         MAX_OF(direction->from.channels, direction->to.channels);
    const size_t results = points_floats(job.patches.rows, direction->piece_panels) +
                           (conv->has_large_kernel ? direction->kernel_floats : 0);
    conv->band_floats = MAX_OF(conv->band_floats, band);
    conv->piece_floats = MAX_OF(conv->piece_floats, MAX_OF(image, results));
}

static bool prepare(struct convolution *base, struct error *err)
{
    (void)err;
    struct banded_convolution *conv = (struct banded_convolution *)base;
    const struct convolution_shape *shape = &base->shape;
    conv->has_large_kernel = conv->has_large_bands = kernel_floats(shape) > STORED_KERNEL_FLOATS;
    bands_choose(conv, TILE_SIDE, conv->has_large_kernel ? LARGE_BAND_TILES : BAND_TILES);
    make_room(conv, false);
    if (shape->input_gradient || shape->kernel_gradient) make_room(conv, true);
    bands_plan(conv);
    if (stores_transformed(base))
        base->scratch_bytes = MAX_OF(base->scratch_bytes, sizeof(float) * 2 * kernel_floats(shape));
    base->packed_bytes = sizeof(float) * (packed_floats(base, false) +
                                          (shape->input_gradient ? packed_floats(base, true) : 0));
    return true;
}

static bool suits(const struct convolution_shape *shape)
{
    /* In multiplications for each pair of channels. Transforms add about half, and the kernel's own. */
    const size_t tiles =
        shape->images * divide_up(shape->out.height, TILE_SIDE) * divide_up(shape->out.width, TILE_SIDE);
    const size_t cost = tiles * POINTS * 3 / 2 + 200;
    return shape->groups == 1 && window_is_square(shape->window) && shape->window.width == 3 &&
           shape->window.stride == 1 && shape->window.top <= 1 && shape->in.channels % PANEL == 0 &&
           shape->out.channels % PANEL == 0 && cost < shape->images * shape_pixels(shape->out) * TAPS;
}

const struct convolution_method winograd_method = {
    sizeof(struct banded_convolution), suits, prepare, NULL, load, forward, backward,
};
