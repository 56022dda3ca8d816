/* Convolution layers, and linear ones as a convolution over a single pixel followed by a bias. */
#include "worker/cpu/convolution.h"

#include <assert.h>
#include <stdlib.h>

#include "common/half.h"
#include "worker/cpu/bias.h"
#include "worker/cpu/norm_pass.h"

static const struct convolution_method *choose_method(const struct device *device,
                                                      const struct convolution_shape *shape)
{
    bool own = device->isa != ISA_BASELINE, narrow = shape->in.channels / shape->groups < LINE_FLOATS;
    if ((own || narrow) && grouped_method.suits(shape)) return &grouped_method;
#ifdef __x86_64__
    if (own && depthwise_method.suits(shape)) return &depthwise_method;
    if (own && one_by_one_method.suits(shape)) return &one_by_one_method;
    if (own && whole_image_method.suits(shape)) return &whole_image_method;
    if (own && winograd_method.suits(shape)) return &winograd_method;
    if (own && direct_method.suits(shape)) return &direct_method;
#endif
    return &onednn_method;
}

struct convolution *convolution_create(struct device *device, const struct convolution_shape *shape,
                                       struct error *err)
{
    const struct convolution_method *method = choose_method(device, shape);
    struct convolution *convolution = cpu_calloc(method->size, err);
    if (!convolution) return NULL;
    *convolution = (struct convolution){.method = method, .device = device, .shape = *shape};
    if (method->prepare(convolution, err)) return convolution;
    convolution_destroy(convolution);
    return NULL;
}

void convolution_destroy(struct convolution *convolution)
{
    if (convolution && convolution->method->release) convolution->method->release(convolution);
    free(convolution);
}

static float *floats_at(void *memory, size_t offset_bytes)
{
    return (float *)memory + offset_bytes / sizeof(float);
}

/* A kernel that arrives in 16 bits is widened behind the method's scratch memory. 0 for any other. */
static size_t floats_to_widen(const struct op *op)
{
    const struct tensor *kernel = &op->config.model->tensors[op->layer->weight];
    bool rounded = kernel->kind == TENSOR_KERNEL && precision_has_16_bits(op->device->config.precision);
    return rounded ? kernel->count : 0;
}

static size_t widened_offset(const struct op *op)
{
    return round_up(op->convolution->scratch_bytes, DEVICE_ALIGNMENT);
}

static struct op *prepare_with(struct device *device, const struct op_config *config, struct window window,
                               uint32_t groups, struct op_needs *needs, struct error *err)
{
    const struct layer *layer = &config->model->layers[config->layer];
    bool learns = config->weight_gradient && !config->model->tensors[layer->weight].frozen;
    struct convolution_shape shape = {.images = device->config.images,
                                      .in = layer->in,
                                      .out = layer->out,
                                      .window = window,
                                      .groups = groups,
                                      .input_gradient = config->trains && config->input_gradient[0],
                                      .kernel_gradient = config->trains && learns};
    struct op *op = cpu_op_create(device, config, err);
    if (!op) return NULL;
    op->convolution = convolution_create(device, &shape, err);
    if (!op->convolution) {
        cpu_op_release(op);
        return NULL;
    }
    needs->packed_bytes = op->convolution->packed_bytes;
    needs->scratch_bytes = widened_offset(op) + floats_to_widen(op) * sizeof(float);
    needs->backward_reads_input[0] = shape.kernel_gradient;
    return op;
}

static struct op *conv_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    const struct layer *layer = &config->model->layers[config->layer];
    struct op *op = prepare_with(device, config, layer->window, MAX_OF(layer->groups, 1), needs, err);
    if (op && op->convolution->fuses) fusion_absorb(op, op->convolution->keeps_input, needs);
    return op;
}

static void conv_load(struct op *op, const float *weights, void *packed, void *scratch)
{
    const float *kernel = cpu_weights(op, weights, op->layer->weight);
    size_t count = floats_to_widen(op);
    if (count > 0) {
        const uint16_t *rounded = (const uint16_t *)kernel;
        float *wide = floats_at(scratch, widened_offset(op));
        bool bf16 = op->device->config.precision == PRECISION_BF16;
        for (size_t i = 0; i < count; i++)
            wide[i] = bf16 ? bf16_to_float(rounded[i]) : fp16_to_float(rounded[i]);
        kernel = wide;
    }
    op->convolution->method->load(op->convolution, kernel, packed, scratch);
}

static void forward_with(const struct call *call, const struct fusion *fusion)
{
    const struct operands *operands = call->operands, *source = fusion ? operands->absorbed : operands;
    struct convolution_data data = {.x = source->input[0],
                                    .y = operands->output,
                                    .packed = operands->packed,
                                    .scratch = operands->scratch,
                                    .fusion = fusion};
    const struct op *norm = call->op->convolution->delegator;
    if (norm) data.moments = norm_moments(&(struct call){norm, operands->delegator});
    call->op->convolution->method->forward(call->op->convolution, &data);
}

static void backward_with(const struct call *call, const struct fusion *fusion)
{
    const struct op *op = call->op;
    const struct operands *operands = call->operands, *source = fusion ? operands->absorbed : operands;
    const struct convolution_shape *shape = &op->convolution->shape;
    struct convolution_data data = {
        .x = source->input[0],
        .dy = operands->output_gradient[0],
        .dx = !shape->input_gradient ? NULL
              : fusion               ? fusion->gradient
                                     : operands->input_gradient[0],
        .dw = shape->kernel_gradient ? cpu_gradient(op, operands, op->layer->weight) : NULL,
        .packed = operands->packed,
        .scratch = operands->scratch,
        .fusion = fusion};
    const struct op *norm = op->convolution->delegator;
    struct unfinished_gradient unfinished;
    if (norm && norm_leaves_gradient(&(struct call){norm, operands->delegator}, &unfinished))
        data.unfinished = &unfinished;
    op->convolution->method->backward(op->convolution, &data);
}

static void conv_forward(struct op *op, const struct operands *operands)
{
    fusion_run(&(struct call){op, operands}, false, forward_with);
}

static void conv_backward(struct op *op, const struct operands *operands)
{
    assert(!operands->output_gradient[1]);
    fusion_run(&(struct call){op, operands}, true, backward_with);
}

const struct operation cpu_conv = {conv_prepare, cpu_op_release, conv_load, conv_forward, conv_backward};

/* The bias follows the packed kernel, and the masked gradient follows the scratch memory. */
static size_t bias_offset(const struct op *op)
{
    return round_up(op->convolution->packed_bytes, DEVICE_ALIGNMENT);
}

static size_t masked_offset(const struct op *op)
{
    return round_up(MAX_OF(op->convolution->scratch_bytes, norm_pass_scratch_bytes(op)), DEVICE_ALIGNMENT);
}

static struct op *linear_prepare(struct device *device, const struct op_config *config,
                                 struct op_needs *needs, struct error *err)
{
    struct op *op = prepare_with(device, config, (struct window)SQUARE_WINDOW(1, 1, 0), 1, needs, err);
    if (!op || op->layer->bias == NONE) return op;
    needs->packed_bytes = bias_offset(op) + op->layer->out.channels * sizeof(float);
    needs->scratch_bytes =
        MAX_OF(needs->scratch_bytes, masked_offset(op) + cpu_output_floats(op) * sizeof(float));
    needs->backward_reads_output = layer_has_relu(op->layer);
    if (activation_needs_input(op->layer->activation))
        needs->saved_bytes = cpu_output_floats(op) * sizeof(float);
    return op;
}

static void linear_load(struct op *op, const float *weights, void *packed, void *scratch)
{
    conv_load(op, weights, packed, scratch);
    if (op->layer->bias == NONE) return;
    memcpy(floats_at(packed, bias_offset(op)), cpu_weights(op, weights, op->layer->bias),
           op->layer->out.channels * sizeof(float));
}

static void linear_forward(struct op *op, const struct operands *operands)
{
    struct operands product = *operands;
    if (activation_needs_input(op->layer->activation)) product.output = operands->saved;
    conv_forward(op, &product);
    if (op->layer->bias == NONE) return;
    bias_forward(op, operands, floats_at(operands->packed, bias_offset(op)), product.output);
}

static void linear_backward(struct op *op, const struct operands *operands)
{
    if (op->layer->bias == NONE) {
        conv_backward(op, operands);
        return;
    }
    float *masked = floats_at(operands->scratch, masked_offset(op));
    bias_backward(op, operands, floats_at(operands->packed, bias_offset(op)), operands->saved, masked);
    struct operands product = *operands;
    product.output_gradient[0] = masked;
    conv_backward(op, &product);
}

const struct operation cpu_linear = {linear_prepare, cpu_op_release, linear_load, linear_forward,
                                     linear_backward};
