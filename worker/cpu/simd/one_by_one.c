/* 1x1 convolutions whose channels do not fill the direct method's tiles, as in MobileNets.
 *
 * These do little arithmetic for each value, so memory decides their speed. Activations are therefore read
 * where they lie, with no packing, and backward takes both gradients from one reading of dy. */
#include "worker/cpu/simd/kernel.h"
#include "worker/cpu/simd/narrow.h"

enum {
    BLOCK_PIXELS = 96,
    PIECE_PIXELS = 4 * BLOCK_PIXELS,
};

/* The packed kernel is inputs by outputs, and then outputs by inputs. Rows are padded to whole lines. */
struct one_by_one_convolution {
    struct convolution base;
    const struct narrow_loops *loops;
    size_t pixels, inputs, outputs;
    size_t ranges; /* Of images, each of which sums a kernel's gradient of its own. */
};

struct job {
    const struct one_by_one_convolution *conv;
    const struct convolution_data *data;
};

static size_t padded(size_t channels)
{
    return round_up(channels, LINE_FLOATS);
}

static size_t matrix_floats(const struct one_by_one_convolution *conv)
{
    return padded(conv->inputs) * padded(conv->outputs);
}

/* A block of x, then one of dy with room for a vector that reaches past its end. */
static size_t thread_floats(const struct one_by_one_convolution *conv)
{
    return BLOCK_PIXELS * (conv->inputs + conv->outputs) + LINE_FLOATS;
}

/* Scratch memory holds a kernel's gradient for each range, then each thread's blocks. */
static float *thread_memory(const struct job *job, int thread)
{
    return (float *)job->data->scratch + job->conv->ranges * matrix_floats(job->conv) +
           (size_t)thread * thread_floats(job->conv);
}

static const float *input_block(const struct job *job, size_t first, size_t pixels, int thread)
{
    const struct one_by_one_convolution *conv = job->conv;
    if (!job->data->fusion) return job->data->x + first * conv->inputs;
    const struct fusion *fusion = job->data->fusion;
    float *block = fusion->kept ? fusion->kept + first * conv->inputs : thread_memory(job, thread);
    if (!fusion->kept || job->data->y) fusion->compute(fusion, first, pixels, block);
    return block;
}

static const float *gradient_block(const struct job *job, size_t first, size_t pixels, int thread)
{
    const struct one_by_one_convolution *conv = job->conv;
    if (!job->data->unfinished) return job->data->dy + first * conv->outputs;
    float *block = thread_memory(job, thread) + BLOCK_PIXELS * conv->inputs;
    conv->loops->finish_gradient(job->data->unfinished, first, pixels, conv->outputs, block, conv->outputs);
    return block;
}

/* For the block that follows the one at pixel `first`. */
static struct fetcher next_block(const struct job *job, size_t first)
{
    const struct one_by_one_convolution *conv = job->conv;
    const size_t begin = MIN_OF(first + BLOCK_PIXELS, conv->pixels),
                 pixels = MIN_OF(BLOCK_PIXELS, conv->pixels - begin);
    struct fetcher fetcher = {0};
    fetch_operands(&fetcher, job->data, (struct float_span){begin * conv->inputs, pixels * conv->inputs},
                   (struct float_span){begin * conv->outputs, pixels * conv->outputs});
    fetcher_spread(&fetcher, count_products(job->data) * BLOCK_PIXELS * conv->inputs * conv->outputs);
    return fetcher;
}

static struct plain_product convolution_of(size_t pixels, const float *from, size_t depth,
                                           const float *kernel, float *to, size_t columns)
{
    return (struct plain_product){.rows = pixels,
                                  .columns = columns,
                                  .depth = depth,
                                  .a = from,
                                  .b = kernel,
                                  .c = to,
                                  .a_row_step = depth,
                                  .a_depth_step = 1,
                                  .b_step = padded(columns),
                                  .c_step = columns};
}

static void forward_piece(const void *argument, size_t piece, int thread)
{
    const struct job *job = argument;
    const struct one_by_one_convolution *conv = job->conv;
    size_t end = MIN_OF((piece + 1) * PIECE_PIXELS, conv->pixels);
    for (size_t at = piece * PIECE_PIXELS; at < end; at += BLOCK_PIXELS) {
        size_t pixels = MIN_OF(BLOCK_PIXELS, end - at);
        struct plain_product product =
            convolution_of(pixels, input_block(job, at, pixels, thread), conv->inputs, job->data->packed,
                           job->data->y + at * conv->outputs, conv->outputs);
        struct fetcher fetcher = next_block(job, at);
        product.fetcher = &fetcher;
        conv->loops->multiply(&product);
        if (job->data->moments)
            conv->loops->measure(product.c, pixels, conv->outputs,
                                 moments_of_run(job->data->moments, conv->outputs, at / BLOCK_PIXELS));
    }
}

/* The larger number of channels goes across the lanes, where it wastes the least. */
static bool gradient_is_turned(const struct one_by_one_convolution *conv)
{
    return conv->outputs > conv->inputs;
}

static void backward_range(const void *argument, size_t range, int thread)
{
    const struct job *job = argument;
    const struct one_by_one_convolution *conv = job->conv;
    const struct convolution_data *data = job->data;
    const bool turned = gradient_is_turned(conv);
    const size_t rows = MIN_OF(conv->inputs, conv->outputs), columns = MAX_OF(conv->inputs, conv->outputs);
    const size_t images = conv->base.shape.images, image_pixels = conv->pixels / images;
    const size_t begin = images * range / conv->ranges * image_pixels,
                 end = images * (range + 1) / conv->ranges * image_pixels;
    for (size_t at = begin; at < end; at += BLOCK_PIXELS) {
        size_t pixels = MIN_OF(BLOCK_PIXELS, end - at);
        const float *dy = gradient_block(job, at, pixels, thread);
        struct fetcher fetcher = next_block(job, at);
        if (data->dx) {
            struct plain_product product =
                convolution_of(pixels, dy, conv->outputs, (float *)data->packed + matrix_floats(conv),
                               data->dx + at * conv->inputs, conv->inputs);
            product.fetcher = &fetcher;
            conv->loops->multiply(&product);
            if (data->fusion) data->fusion->take_back(data->fusion, at, pixels);
        }
        if (!data->dw) continue;
        const float *x = input_block(job, at, pixels, thread);
        conv->loops->multiply(
            &(struct plain_product){.rows = rows,
                                    .columns = columns,
                                    .depth = pixels,
                                    .a = turned ? x : dy,
                                    .b = turned ? dy : x,
                                    .c = (float *)data->scratch + range * matrix_floats(conv),
                                    .a_row_step = 1,
                                    .a_depth_step = rows,
                                    .b_step = columns,
                                    .c_step = columns,
                                    .accumulate = at > begin,
                                    .fetcher = &fetcher});
    }
}

static void forward(const struct convolution *base, const struct convolution_data *data)
{
    const struct one_by_one_convolution *conv = (const struct one_by_one_convolution *)base;
    team_run(base->device->team, divide_up(conv->pixels, PIECE_PIXELS), forward_piece,
             &(struct job){conv, data});
}

static void backward(const struct convolution *base, const struct convolution_data *data)
{
    const struct one_by_one_convolution *conv = (const struct one_by_one_convolution *)base;
    team_run(base->device->team, conv->ranges, backward_range, &(struct job){conv, data});
    if (!data->dw) return;
    float *sums = data->scratch;
    size_t count = conv->inputs * conv->outputs;
    for (size_t range = 1; range < conv->ranges; range++)
        cpu_add(base->device, sums, sums, sums + range * matrix_floats(conv), count);
    if (gradient_is_turned(conv))
        kernel_transpose(conv->inputs, conv->outputs, sums, conv->outputs, data->dw, conv->inputs);
    else
        memcpy(data->dw, sums, count * sizeof *sums);
}

static void load(const struct convolution *base, const float *oihw, void *packed, void *scratch)
{
    (void)scratch;
    const struct one_by_one_convolution *conv = (const struct one_by_one_convolution *)base;
    kernel_transpose(conv->outputs, conv->inputs, oihw, conv->inputs, packed, padded(conv->outputs));
    conv->loops->pad_row(oihw, conv->outputs, conv->inputs, (float *)packed + matrix_floats(conv));
}

static bool prepare(struct convolution *base, struct error *err)
{
    (void)err;
    struct one_by_one_convolution *conv = (struct one_by_one_convolution *)base;
    conv->loops = narrow_loops_for(base);
    conv->pixels = base->shape.images * shape_pixels(base->shape.in);
    conv->inputs = base->shape.in.channels;
    conv->outputs = base->shape.out.channels;
    conv->ranges = MIN_OF(divide_up(conv->pixels, PIECE_PIXELS), base->shape.images);
    conv->ranges = MIN_OF(conv->ranges, GRADIENT_RANGES);
    base->fuses = base->keeps_input = true;
    base->runs = divide_up(conv->pixels, BLOCK_PIXELS);
    base->packed_bytes = sizeof(float) * 2 * matrix_floats(conv);
    base->scratch_bytes = sizeof(float) * (conv->ranges * matrix_floats(conv) +
                                           (size_t)base->device->thread_count * thread_floats(conv));
    return true;
}

static bool suits(const struct convolution_shape *shape)
{
    enum { DIRECT_TILE = 4 * LINE_FLOATS };
    return shape->groups == 1 && window_taps(shape->window) == 1 && shape->window.stride == 1 &&
           shape_pixels(shape->in) > 1 &&
           (shape->in.channels % DIRECT_TILE != 0 || shape->out.channels % DIRECT_TILE != 0);
}

const struct convolution_method one_by_one_method = {
    sizeof(struct one_by_one_convolution), suits, prepare, NULL, load, forward, backward,
};
