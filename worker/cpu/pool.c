/* The layers that shrink an image: max, average and global pooling, and subsampling. */
#include "worker/cpu/fusion.h"

enum { MAX_POOL_SIZE = 16 }; /* A position in the window must fit a byte. */

/* Room for one image of the output's gradient, or for the input's rows under one row of a max pool's windows.
 */
static size_t spare_floats(const struct layer *layer)
{
    const size_t rows = layer->kind == LAYER_MAX_POOL ? layer->window.height : 0;
    return MAX_OF(shape_floats(layer->out), rows * layer->in.width * layer->in.channels);
}

static float *thread_spare(const struct call *call, int thread)
{
    return (float *)call->operands->scratch + (size_t)thread * spare_floats(call->op->layer);
}

static struct op *pool_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    struct op *op = cpu_op_create(device, config, err);
    if (op) needs->scratch_bytes = device->thread_count * spare_floats(op->layer) * sizeof(float);
    return op;
}

static struct op *max_pool_prepare(struct device *device, const struct op_config *config,
                                   struct op_needs *needs, struct error *err)
{
    const struct layer *layer = &config->model->layers[config->layer];
    if (layer->window.height > MAX_POOL_SIZE) {
        error_format(err, ERROR_FAILED, "%s pools over more than %d pixels a side; use a smaller window",
                     layer->name, MAX_POOL_SIZE);
        return NULL;
    }
    needs->saved_bytes = device->config.images * shape_floats(layer->out);
    struct op *op = pool_prepare(device, config, needs, err);
    if (op) fusion_absorb(op, false, needs);
    return op;
}

/* Returns where in the image the cut window starts. */
static size_t cut_window(const struct layer *layer, size_t row, size_t column, struct pool_window *window)
{
    long size = layer->window.height;
    long top = (long)(row * layer->window.stride) - layer->window.top;
    long left = (long)(column * layer->window.stride) - layer->window.top;
    long first_row = MAX_OF(top, 0), first_column = MAX_OF(left, 0);
    *window =
        (struct pool_window){.rows = (size_t)(MIN_OF(top + size, layer->in.height) - first_row),
                             .columns = (size_t)(MIN_OF(left + size, layer->in.width) - first_column),
                             .channels = layer->in.channels,
                             .row_floats = (size_t)layer->in.width * layer->in.channels,
                             .first_position = (unsigned)((first_row - top) * size + first_column - left),
                             .size = layer->window.height};
    return (size_t)first_row * window->row_floats + (size_t)first_column * window->channels;
}

struct max_pool_job {
    struct call call;
    const struct fusion *fusion;
};

/* The first of the input's rows that this row of windows meets, or the end of the image. */
static size_t first_row_under(const struct layer *layer, size_t row)
{
    return MIN_OF(MAX_OF(row * layer->window.stride, layer->window.top) - layer->window.top,
                  layer->in.height);
}

static void max_pool_image(const void *argument, size_t image, int thread)
{
    const struct max_pool_job *job = argument;
    const struct call *call = &job->call;
    const struct layer *layer = call->op->layer;
    size_t at = image * shape_floats(layer->out);
    for (size_t row = 0; row < layer->out.height; row++) {
        struct pool_window window;
        const size_t row_start = cut_window(layer, row, 0, &window);
        const size_t first_pixel =
            image * shape_pixels(layer->in) + first_row_under(layer, row) * layer->in.width;
        if (job->fusion)
            job->fusion->compute(job->fusion, first_pixel, window.rows * layer->in.width,
                                 thread_spare(call, thread));
        const float *x = job->fusion
                             ? thread_spare(call, thread)
                             : (const float *)call->operands->input[0] + first_pixel * layer->in.channels;
        for (size_t column = 0; column < layer->out.width; column++, at += layer->out.channels) {
            size_t start = cut_window(layer, row, column, &window);
            call->op->device->loops->max_pool(&window, x + (start - row_start),
                                              (float *)call->operands->output + at,
                                              (uint8_t *)call->operands->saved + at);
        }
    }
}

static void max_unpool_image(const void *argument, size_t image, int thread)
{
    const struct max_pool_job *job = argument;
    const struct call *call = &job->call;
    const struct layer *layer = call->op->layer;
    const float *dy = cpu_image_gradient(call, image, thread_spare(call, thread));
    const uint8_t *positions = (const uint8_t *)call->operands->saved + image * shape_floats(layer->out);
    float *dx = (job->fusion ? job->fusion->gradient : (float *)call->operands->input_gradient[0]) +
                image * shape_floats(layer->in);
    size_t row_floats = (size_t)layer->in.width * layer->in.channels, cleared = 0, finished = 0, at = 0;
    for (size_t row = 0; row < layer->out.height; row++) {
        /* Rows are cleared just before use, so that they are added to in the cache. */
        const bool is_last = row + 1 == layer->out.height;
        size_t reach =
            is_last ? layer->in.height
                    : MIN_OF((row + 1) * layer->window.stride + layer->window.height, layer->in.height);
        memset(dx + cleared * row_floats, 0, (reach - cleared) * row_floats * sizeof *dx);
        cleared = reach;
        for (size_t column = 0; column < layer->out.width; column++, at += layer->out.channels) {
            struct pool_window window;
            size_t start = cut_window(layer, row, column, &window);
            call->op->device->loops->max_unpool(&window, dy + at, positions + at, dx + start);
        }
        const size_t end = is_last ? layer->in.height : first_row_under(layer, row + 1);
        if (job->fusion && end > finished)
            job->fusion->take_back(job->fusion, image * shape_pixels(layer->in) + finished * layer->in.width,
                                   (end - finished) * layer->in.width);
        finished = end;
    }
}

static void max_pool_with(const struct call *call, const struct fusion *fusion)
{
    const struct device *device = call->op->device;
    team_run(device->team, device->config.images, max_pool_image, &(struct max_pool_job){*call, fusion});
}

static void max_unpool_with(const struct call *call, const struct fusion *fusion)
{
    const struct device *device = call->op->device;
    team_run(device->team, device->config.images, max_unpool_image, &(struct max_pool_job){*call, fusion});
}

static void max_pool_forward(struct op *op, const struct operands *operands)
{
    fusion_run(&(struct call){op, operands}, false, max_pool_with);
}

static void max_pool_backward(struct op *op, const struct operands *operands)
{
    if (operands->input_gradient[0]) fusion_run(&(struct call){op, operands}, true, max_unpool_with);
}

const struct operation cpu_max_pool = {max_pool_prepare, cpu_op_release, NULL, max_pool_forward,
                                       max_pool_backward};

/* Forward `from` is the input and `to` the output; backward they are the gradients, the other way round. */
static void average_windows(const struct op *op, const float *from, float *to, bool backward)
{
    const struct shape in = op->layer->in, out = op->layer->out;
    memset(to, 0, shape_floats(backward ? in : out) * sizeof *to);
    for (uint32_t pixel = 0; pixel < shape_pixels(out); pixel++) {
        struct average_span rows = average_span(op->layer, in.height, out.height, pixel / out.width);
        struct average_span columns = average_span(op->layer, in.width, out.width, pixel % out.width);
        float share = 1 / (float)(rows.count * columns.count);
        for (size_t row = rows.first; row < rows.end; row++) {
            for (size_t column = columns.first; column < columns.end; column++) {
                size_t inside = (row * in.width + column) * in.channels, mean = (size_t)pixel * in.channels;
                op->device->loops->add_scaled(to + (backward ? inside : mean),
                                              from + (backward ? mean : inside), share, in.channels);
            }
        }
    }
}

static void average_pool_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct call *call = job;
    const float *x = (const float *)call->operands->input[0] + image * shape_floats(call->op->layer->in);
    average_windows(call->op, x, image_of(call, call->operands->output, image), false);
}

static void average_unpool_image(const void *job, size_t image, int thread)
{
    const struct call *call = job;
    float *dx = (float *)call->operands->input_gradient[0] + image * shape_floats(call->op->layer->in);
    average_windows(call->op, cpu_image_gradient(call, image, thread_spare(call, thread)), dx, true);
}

static void average_pool_forward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, average_pool_image);
}

static void average_pool_backward(struct op *op, const struct operands *operands)
{
    if (operands->input_gradient[0]) cpu_each_image(op, operands, average_unpool_image);
}

const struct operation cpu_average_pool = {pool_prepare, cpu_op_release, NULL, average_pool_forward,
                                           average_pool_backward};

static void average_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct call *call = job;
    struct shape in = call->op->layer->in;
    const float *x = (const float *)call->operands->input[0] + image * shape_floats(in);
    float *y = (float *)call->operands->output + image * in.channels;
    memset(y, 0, in.channels * sizeof *y);
    for (size_t pixel = 0; pixel < shape_pixels(in); pixel++)
        call->op->device->loops->add(y, y, x + pixel * in.channels, in.channels);
    for (size_t c = 0; c < in.channels; c++) y[c] /= (float)shape_pixels(in);
}

static void spread_image(const void *job, size_t image, int thread)
{
    const struct call *call = job;
    struct shape in = call->op->layer->in;
    const float *dy = cpu_image_gradient(call, image, thread_spare(call, thread));
    float *dx = (float *)call->operands->input_gradient[0] + image * shape_floats(in);
    for (size_t c = 0; c < in.channels; c++) dx[c] = dy[c] / (float)shape_pixels(in);
    for (size_t pixel = 1; pixel < shape_pixels(in); pixel++)
        memcpy(dx + pixel * in.channels, dx, in.channels * sizeof *dx);
}

static void global_pool_forward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, average_image);
}

static void global_pool_backward(struct op *op, const struct operands *operands)
{
    if (operands->input_gradient[0]) cpu_each_image(op, operands, spread_image);
}

const struct operation cpu_global_pool = {pool_prepare, cpu_op_release, NULL, global_pool_forward,
                                          global_pool_backward};

/* Where output pixel number `pixel` lies in an input image, and its copied channels in an output image. */
static size_t sampled_from(const struct layer *layer, size_t pixel)
{
    size_t row = pixel / layer->out.width, column = pixel % layer->out.width;
    return (row * layer->in.width + column) * layer->window.stride * layer->in.channels;
}

static size_t sampled_to(const struct layer *layer, size_t pixel)
{
    return pixel * layer->out.channels + (layer->out.channels - layer->in.channels) / 2;
}

static void subsample_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct call *call = job;
    const struct layer *layer = call->op->layer;
    const float *x = (const float *)call->operands->input[0] + image * shape_floats(layer->in);
    float *y = (float *)call->operands->output + image * shape_floats(layer->out);
    memset(y, 0, shape_floats(layer->out) * sizeof *y);
    for (size_t pixel = 0; pixel < shape_pixels(layer->out); pixel++)
        memcpy(y + sampled_to(layer, pixel), x + sampled_from(layer, pixel), layer->in.channels * sizeof *y);
}

static void upsample_image(const void *job, size_t image, int thread)
{
    const struct call *call = job;
    const struct layer *layer = call->op->layer;
    const float *dy = cpu_image_gradient(call, image, thread_spare(call, thread));
    float *dx = (float *)call->operands->input_gradient[0] + image * shape_floats(layer->in);
    memset(dx, 0, shape_floats(layer->in) * sizeof *dx);
    for (size_t pixel = 0; pixel < shape_pixels(layer->out); pixel++)
        memcpy(dx + sampled_from(layer, pixel), dy + sampled_to(layer, pixel),
               layer->in.channels * sizeof *dx);
}

static void subsample_forward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, subsample_image);
}

static void subsample_backward(struct op *op, const struct operands *operands)
{
    if (operands->input_gradient[0]) cpu_each_image(op, operands, upsample_image);
}

const struct operation cpu_subsample = {pool_prepare, cpu_op_release, NULL, subsample_forward,
                                        subsample_backward};
