/* Depthwise convolutions, an image at a time and row by row, with the channels across the vectors' lanes.
 *
 * Each row of the source is copied once into a small ring of padded rows, which stays in the cache. So the
 * inner loops meet no edges and no partial vectors.
 *
 * The input's gradient is a convolution of the output's with the kernel turned round. With a stride of 2,
 * even and odd rows and columns meet different taps, and so are convolutions of their own. */
#include <assert.h>

#include "worker/cpu/simd/kernel.h"
#include "worker/cpu/simd/narrow.h"

enum { RUN_PIXELS = 224 }; /* The most that are measured together, unless a row has more. */

struct depthwise_convolution {
    struct convolution base;
    const struct narrow_loops *loops;
    size_t size, padded; /* The window's side, and the padded channels. */
    size_t row_floats;   /* Of a padded row. */
    size_t run_rows;
    size_t ranges; /* Of images, each of which sums a kernel's gradient of its own. */
};

struct job {
    const struct depthwise_convolution *conv;
    const struct convolution_data *data;
};

/* The latest rows of one image. Each has MOST_TAPS pixels of zeros in front, and zeros behind. */
struct ring {
    const struct depthwise_convolution *conv;
    float *memory;
    const float *tensor;
    const struct fusion *fusion; /* If set, it computes the rows, with `spare` to do so in. */
    float *spare;
    const struct unfinished_gradient *unfinished; /* If set, it stands for the tensor. */
    size_t first_pixel;
    struct shape shape;
    size_t next_row;
};

static size_t padded_kernel_floats(const struct depthwise_convolution *conv)
{
    return conv->size * conv->size * conv->padded;
}

/* Scratch memory has two rings and a spare row for each thread, then a kernel's gradient for each range. */
static float *thread_memory(const struct job *job, int thread)
{
    return (float *)job->data->scratch + (size_t)thread * (2 * job->conv->size + 1) * job->conv->row_floats;
}

static float *range_sums(const struct job *job, size_t range)
{
    return thread_memory(job, job->conv->base.device->thread_count) + range * padded_kernel_floats(job->conv);
}

static void clear_margins(const struct depthwise_convolution *conv, float *row, struct shape shape)
{
    size_t end = (MOST_TAPS + shape.width) * conv->padded;
    memset(row, 0, MOST_TAPS * conv->padded * sizeof *row);
    memset(row + end, 0, (conv->row_floats - end) * sizeof *row);
}

/* Of x, or of dy. */
static struct ring open_ring(const struct job *job, int thread, bool of_gradient, size_t image)
{
    const struct depthwise_convolution *conv = job->conv;
    const struct shape shape = of_gradient ? conv->base.shape.out : conv->base.shape.in;
    const size_t ring_floats = conv->size * conv->row_floats;
    struct ring ring = {.conv = conv,
                        .memory = thread_memory(job, thread) + (of_gradient ? ring_floats : 0),
                        .tensor = of_gradient ? job->data->dy : job->data->x,
                        .fusion = of_gradient ? NULL : job->data->fusion,
                        .spare = thread_memory(job, thread) + 2 * ring_floats,
                        .unfinished = of_gradient ? job->data->unfinished : NULL,
                        .first_pixel = image * shape_pixels(shape),
                        .shape = shape};
    for (size_t i = 0; i < conv->size; i++) clear_margins(conv, ring.memory + i * conv->row_floats, shape);
    return ring;
}

static void fill_row(const struct ring *ring, size_t row, float *to)
{
    const struct shape shape = ring->shape;
    const size_t first = ring->first_pixel + row * shape.width;
    if (ring->unfinished) {
        ring->conv->loops->finish_gradient(ring->unfinished, first, shape.width, shape.channels, to,
                                           ring->conv->padded);
        return;
    }
    const bool needs_padding = shape.channels != ring->conv->padded;
    if (ring->fusion)
        ring->fusion->compute(ring->fusion, first, shape.width, needs_padding ? ring->spare : to);
    if (ring->fusion && !needs_padding) return;
    ring->conv->loops->pad_row(ring->fusion ? ring->spare : ring->tensor + first * shape.channels,
                               shape.width, shape.channels, to);
}

/* The row's pixel number `column`, which may be negative. No row more than a window behind may be asked for.
 */
static const float *ring_row(struct ring *ring, size_t row, long column)
{
    const struct depthwise_convolution *conv = ring->conv;
    assert(conv->size > 0);
    float *origin = ring->memory + MOST_TAPS * conv->padded;
    for (; ring->next_row <= row; ring->next_row++)
        fill_row(ring, ring->next_row, origin + ring->next_row % conv->size * conv->row_floats);
    return origin + row % conv->size * conv->row_floats + column * (long)conv->padded;
}

/* The windows of one row of the output, less the rows that are padding. */
static struct depthwise_row windows_of(struct ring *x, size_t out_row, float *kernel)
{
    const struct depthwise_convolution *conv = x->conv;
    const struct convolution_shape *shape = &conv->base.shape;
    struct depthwise_row row = {.pixels = shape->out.width,
                                .channels = shape->out.channels,
                                .padded_channels = conv->padded,
                                .taps = conv->size,
                                .stride = shape->window.stride,
                                .result_step = shape->out.channels};
    for (size_t tap = 0; tap < conv->size; tap++) {
        size_t in_row = out_row * row.stride + tap - shape->window.top; /* Above the image, it wraps round. */
        if (in_row >= shape->in.height) continue;
        row.rows[row.row_count] = ring_row(x, in_row, -(long)shape->window.left);
        row.kernel[row.row_count++] = kernel + tap * conv->size * conv->padded;
    }
    return row;
}

static void forward_image(const void *argument, size_t image, int thread)
{
    const struct job *job = argument;
    const struct depthwise_convolution *conv = job->conv;
    const struct convolution_shape *shape = &conv->base.shape;
    struct ring x = open_ring(job, thread, false, image);
    const struct shape out = shape->out;
    const size_t row_floats = (size_t)out.width * out.channels, runs = divide_up(out.height, conv->run_rows);
    float *y = job->data->y + image * shape_floats(out);
    for (size_t run = 0; run < runs; run++) {
        const size_t first = run * conv->run_rows, end = MIN_OF(first + conv->run_rows, out.height);
        for (size_t at = first; at < end; at++) {
            struct depthwise_row row = windows_of(&x, at, job->data->packed);
            row.result = y + at * row_floats;
            conv->loops->convolve_row(&row);
        }
        if (job->data->moments)
            conv->loops->measure(y + first * row_floats, (end - first) * out.width, out.channels,
                                 moments_of_run(job->data->moments, out.channels, image * runs + run));
    }
}

/* The taps first, first + stride and so on. */
static size_t count_taps(const struct convolution_shape *shape, size_t first)
{
    return divide_up(shape->window.width - first, shape->window.stride);
}

/* The turned kernel follows the plain one. Each of its rows has the even taps, from the last to the first,
 * and then the odd ones; or with a stride of 1 all of them. This is where those from `first` on begin. */
static size_t turned_place(const struct convolution_shape *shape, size_t first)
{
    return first ? count_taps(shape, 0) : 0;
}

/* The columns phase, phase + stride and so on of one row of the input's gradient. */
static void input_gradient_row(const struct job *job, struct ring *dy, size_t y, size_t phase, float *dx)
{
    const struct depthwise_convolution *conv = job->conv;
    const struct convolution_shape *shape = &conv->base.shape;
    const size_t stride = shape->window.stride, first_tap = (phase + shape->window.left) % stride;
    struct depthwise_row row = {.pixels = divide_up(shape->in.width - phase, stride),
                                .channels = shape->in.channels,
                                .padded_channels = conv->padded,
                                .taps = count_taps(shape, first_tap),
                                .stride = 1,
                                .result = dx + phase * shape->in.channels,
                                .result_step = stride * shape->in.channels};
    const long first_column = (long)((phase + shape->window.left) / stride) - (long)(row.taps - 1);
    float *turned = (float *)job->data->packed + padded_kernel_floats(conv) +
                    turned_place(shape, first_tap) * conv->padded;
    for (size_t tap = (y + shape->window.top) % stride; tap < conv->size && tap <= y + shape->window.top;
         tap += stride) {
        size_t out_row = (y + shape->window.top - tap) / stride;
        if (out_row >= shape->out.height) continue;
        row.rows[row.row_count] = ring_row(dy, out_row, first_column);
        row.kernel[row.row_count++] = turned + tap * conv->size * conv->padded;
    }
    conv->loops->convolve_row(&row);
}

/* Both gradients advance down the image together, so that x and dy come from memory once. */
static void backward_image(const struct job *job, size_t range, size_t image, int thread)
{
    const struct convolution_shape *shape = &job->conv->base.shape;
    const struct convolution_data *data = job->data;
    struct ring x = open_ring(job, thread, false, image), dy = open_ring(job, thread, true, image);
    for (size_t y = 0, out_row = 0; y < shape->in.height; y++) {
        for (; data->dw && out_row < shape->out.height &&
               out_row * shape->window.stride <= y + shape->window.top;
             out_row++) {
            struct depthwise_row row = windows_of(&x, out_row, range_sums(job, range));
            row.result = (float *)ring_row(&dy, out_row, 0);
            job->conv->loops->row_gradient(&row);
        }
        if (!data->dx) continue;
        const size_t first = x.first_pixel + y * shape->in.width;
        for (size_t phase = 0; phase < MIN_OF(shape->window.stride, shape->in.width); phase++)
            input_gradient_row(job, &dy, y, phase, data->dx + first * shape->in.channels);
        if (data->fusion) data->fusion->take_back(data->fusion, first, shape->in.width);
    }
}

static void backward_range(const void *argument, size_t range, int thread)
{
    const struct job *job = argument;
    const struct depthwise_convolution *conv = job->conv;
    size_t images = conv->base.shape.images;
    memset(range_sums(job, range), 0, padded_kernel_floats(conv) * sizeof(float));
    for (size_t image = images * range / conv->ranges; image < images * (range + 1) / conv->ranges; image++)
        backward_image(job, range, image, thread);
}

static void forward(const struct convolution *base, const struct convolution_data *data)
{
    team_run(base->device->team, base->shape.images, forward_image,
             &(struct job){(const struct depthwise_convolution *)base, data});
}

static void backward(const struct convolution *base, const struct convolution_data *data)
{
    const struct depthwise_convolution *conv = (const struct depthwise_convolution *)base;
    const struct job job = {conv, data};
    team_run(base->device->team, conv->ranges, backward_range, &job);
    if (!data->dw) return;
    float *sums = range_sums(&job, 0);
    for (size_t range = 1; range < conv->ranges; range++)
        base->device->loops->add(sums, sums, range_sums(&job, range), padded_kernel_floats(conv));
    size_t taps = conv->size * conv->size;
    for (size_t c = 0; c < base->shape.in.channels; c++)
        for (size_t tap = 0; tap < taps; tap++) data->dw[c * taps + tap] = sums[tap * conv->padded + c];
}

static void load(const struct convolution *base, const float *oihw, void *packed, void *scratch)
{
    (void)scratch;
    const struct depthwise_convolution *conv = (const struct depthwise_convolution *)base;
    const size_t size = conv->size, stride = base->shape.window.stride;
    float *plain = memset(packed, 0, base->packed_bytes), *turned = plain + padded_kernel_floats(conv);
    for (size_t tap = 0; tap < size * size; tap++) {
        size_t column = tap % size, first = column % stride;
        size_t place = tap - column + turned_place(&base->shape, first) + count_taps(&base->shape, first) -
                       1 - column / stride;
        for (size_t c = 0; c < base->shape.in.channels; c++)
            plain[tap * conv->padded + c] = turned[place * conv->padded + c] = oihw[c * size * size + tap];
    }
}

static bool prepare(struct convolution *base, struct error *err)
{
    (void)err;
    struct depthwise_convolution *conv = (struct depthwise_convolution *)base;
    const struct convolution_shape *shape = &base->shape;
    conv->loops = narrow_loops_for(base);
    conv->run_rows = MAX_OF(RUN_PIXELS / shape->out.width, 1);
    base->fuses = true;
    base->runs = shape->images * divide_up(shape->out.height, conv->run_rows);
    conv->size = shape->window.width;
    conv->padded = round_up(shape->in.channels, PADDED_UNIT);
    conv->ranges = MIN_OF(shape->images, GRADIENT_RANGES);
    size_t reach = MAX_OF(round_up(shape->out.width, TILE_PIXELS) * shape->window.stride,
                          round_up(divide_up(shape->in.width, shape->window.stride), TILE_PIXELS));
    conv->row_floats = (MOST_TAPS + reach + MOST_TAPS) * conv->padded;
    base->packed_bytes = sizeof(float) * 2 * padded_kernel_floats(conv);
    base->scratch_bytes =
        sizeof(float) * ((size_t)base->device->thread_count * (2 * conv->size + 1) * conv->row_floats +
                         conv->ranges * padded_kernel_floats(conv));
    return true;
}

static bool suits(const struct convolution_shape *shape)
{
    const struct window window = shape->window;
    return convolution_is_depthwise(shape) && window.height == window.width &&
           (window.width == 3 || window.width == MOST_TAPS) && window.stride <= 2;
}

const struct convolution_method depthwise_method = {
    sizeof(struct depthwise_convolution), suits, prepare, NULL, load, forward, backward,
};
