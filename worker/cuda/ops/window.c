/* window.c: max pooling and subsampling. */
#include "worker/cuda/ops/op.h"

enum { LARGEST_WINDOW = 16 }; /* A place in a window is kept in one byte. */

static struct extent extent_of(const struct op *op, struct shape shape)
{
    return (struct extent){
        .height = shape.height, .width = shape.width, .packs = op_image_matrix(op, shape).packs};
}

static struct window_args window_arguments(const struct op *op, const struct operands *operands,
                                           bool backward)
{
    const struct layer *layer = op->layer;
    const struct matrix result = op_image_matrix(op, backward ? layer->in : layer->out);
    return (struct window_args){
        .incoming =
            backward ? op_incoming(op, operands, NULL) : (struct incoming){.first = operands->input[0]},
        .result = backward ? operands->input_gradient[0] : operands->output,
        .winners = op_saves(op, operands) ? operands->saved : NULL,
        .in = extent_of(op, layer->in),
        .out = extent_of(op, layer->out),
        .count = op->device->images * result.rows * result.packs,
        .size = layer->window.size,
        .stride = layer->window.stride,
        .pad_before = layer->window.pad_before,
        .in_channels = layer->in.channels,
        .channels_before = (layer->out.channels - layer->in.channels) / 2,
    };
}

static struct op *max_pool_prepare(struct device *device, const struct op_config *config,
                                   struct op_needs *needs, struct error *err)
{
    const struct layer *layer = &config->model->layers[config->layer];
    if (layer->window.size > LARGEST_WINDOW) {
        error_format(err, ERROR_USAGE,
                     "%s pools over more than %d by %d pixels, which a GPU cannot; use --device cpu",
                     layer->name, LARGEST_WINDOW, LARGEST_WINDOW);
        return NULL;
    }
    struct op *op = op_create(device, config, err);
    if (op && config->trains) needs->saved_bytes = (size_t)op->matrix.rows * op->padded;
    return op;
}

static void max_pool_forward(struct op *op, const struct operands *operands)
{
    const struct window_args arguments = window_arguments(op, operands, false);
    launch_max_pool(op->device, thread_each(arguments.count), arguments);
}

static void max_pool_backward(struct op *op, const struct operands *operands)
{
    const struct window_args arguments = window_arguments(op, operands, true);
    if (arguments.result) launch_max_pool_backward(op->device, thread_each(arguments.count), arguments);
}

const struct operation max_pool_operation = {max_pool_prepare, op_release, NULL, max_pool_forward,
                                             max_pool_backward};

static void subsample_forward(struct op *op, const struct operands *operands)
{
    const struct window_args arguments = window_arguments(op, operands, false);
    launch_subsample(op->device, thread_each(arguments.count), arguments);
}

static void subsample_backward(struct op *op, const struct operands *operands)
{
    const struct window_args arguments = window_arguments(op, operands, true);
    if (arguments.result) launch_subsample_backward(op->device, thread_each(arguments.count), arguments);
}

const struct operation subsample_operation = {op_prepare_plain, op_release, NULL, subsample_forward,
                                              subsample_backward};
