/* The gate and stochastic depth. Both scale each image by factors of its own, and add the residual. */
#include <math.h>

#include "worker/cpu/activation.h"
#include "worker/cpu/fusion.h"

/* A thread's scratch memory holds these arrays of one float for each channel, then one image. When a
 * convolution has absorbed the gate, scratch memory holds the arrays for each image instead. */
enum { GATE_FACTORS, GATE_ZEROS, GATE_SUMS, GATE_PRODUCTS, GATE_ARRAYS };

static size_t gate_thread_floats(const struct layer *layer)
{
    return (size_t)GATE_ARRAYS * layer->out.channels + shape_floats(layer->out);
}

static struct op *gate_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    struct op *op = cpu_op_create(device, config, err);
    if (!op) return NULL;
    needs->scratch_bytes =
        sizeof(float) * MAX_OF(device->thread_count * gate_thread_floats(op->layer),
                               (size_t)device->config.images * GATE_ARRAYS * op->layer->out.channels);
    needs->backward_reads_input[0] = needs->backward_reads_input[2] = op->layer->kind == LAYER_GATE;
    needs->backward_reads_output = layer_has_relu(op->layer);
    return op;
}

static float factor_of(const struct call *call, size_t image, size_t channel)
{
    const struct layer *layer = call->op->layer;
    if (layer->kind == LAYER_DROP_PATH) {
        if (!call->operands->training) return 1;
        return cpu_keeps(call, image) ? 1 / (1 - layer->drop_rate) : 0;
    }
    float gate = ((const float *)call->operands->input[2])[image * layer->out.channels + channel];
    return layer->hard_gate ? activate(ACTIVATION_HARD_SIGMOID, gate) : 1 / (1 + expf(-gate));
}

/* Sets the factors, and zeros in the other arrays. */
static float *open_gate(const struct call *call, size_t image, float *arrays)
{
    size_t channels = call->op->layer->out.channels;
    memset(arrays, 0, GATE_ARRAYS * channels * sizeof *arrays);
    for (size_t c = 0; c < channels; c++) arrays[c] = factor_of(call, image, c);
    return arrays;
}

static float *thread_arrays(const struct call *call, int thread)
{
    return (float *)call->operands->scratch + (size_t)thread * gate_thread_floats(call->op->layer);
}

/* From the sums of the gradient times x, to the gate's gradient. */
static void close_gate(const struct call *call, size_t image, const float *arrays)
{
    const struct layer *layer = call->op->layer;
    size_t channels = layer->out.channels;
    float *dg = call->operands->input_gradient[2];
    for (size_t c = 0, at = image * channels; dg && c < channels; c++, at++) {
        float product = arrays[GATE_PRODUCTS * channels + c],
              gate = ((const float *)call->operands->input[2])[at];
        dg[at] = layer->hard_gate ? before_activation(ACTIVATION_HARD_SIGMOID, gate, product)
                                  : product * arrays[c] * (1 - arrays[c]);
    }
}

static void gate_image(const void *job, size_t image, int thread)
{
    const struct call *call = job;
    const struct layer *layer = call->op->layer;
    size_t channels = layer->out.channels;
    const float *arrays = open_gate(call, image, thread_arrays(call, thread));
    struct affine affine = {.x = image_of(call, call->operands->input[0], image),
                            .residual = image_of(call, call->operands->input[1], image),
                            .scale = arrays,
                            .shift = arrays + GATE_ZEROS * channels,
                            .y = image_of(call, call->operands->output, image),
                            .activation = layer->activation};
    call->op->device->loops->affine((struct float_range){0, shape_floats(layer->out), channels}, &affine);
}

static void gate_backward_image(const void *job, size_t image, int thread)
{
    const struct call *call = job;
    const struct operands *operands = call->operands;
    const struct layer *layer = call->op->layer;
    const struct loops *loops = call->op->device->loops;
    size_t channels = layer->out.channels;
    struct float_range whole = {0, shape_floats(layer->out), channels};
    float *arrays = open_gate(call, image, thread_arrays(call, thread)),
          *zeros = arrays + GATE_ZEROS * channels;
    float *dx = image_of(call, operands->input_gradient[0], image);
    float *dr = image_of(call, operands->input_gradient[1], image);
    float *dg = operands->input_gradient[2];

    struct norm_reduction reduction = {
        .dy = {image_of(call, operands->output_gradient[0], image),
               image_of(call, operands->output_gradient[1], image)},
        /* Without a gate the products go unused, and x is gone. */
        .x = image_of(call, dg ? operands->input[0] : operands->output_gradient[0], image),
        .mean = zeros,
        .activation = layer->activation,
        .y = image_of(call, operands->output, image),
        .g = dr ? dr : arrays + GATE_ARRAYS * channels};
    loops->reduce_storing(whole, &reduction, arrays + GATE_SUMS * channels);
    if (dx)
        loops->affine(whole, &(struct affine){.x = reduction.g, .scale = arrays, .shift = zeros, .y = dx});
    close_gate(call, image, arrays);
}

static void gate_forward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, gate_image);
}

static void gate_backward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, gate_backward_image);
}

const struct operation cpu_gate = {gate_prepare, cpu_op_release, NULL, gate_forward, gate_backward};

const struct operation cpu_drop_path = {gate_prepare, cpu_op_release, NULL, gate_forward, gate_backward};

struct fused_gate {
    struct fusion fusion;
    struct call call;
};

static float *image_arrays(const struct call *call, size_t image)
{
    return (float *)call->operands->scratch + image * GATE_ARRAYS * call->op->layer->out.channels;
}

/* Multiplies some pixels by their images' factors. Backward first adds their products with x to the sums. */
static void scale_pixels(const struct call *call, size_t first, size_t pixels, const float *from, float *to,
                         bool backward)
{
    const struct loops *loops = call->op->device->loops;
    const size_t channels = call->op->layer->out.channels, image_pixels = shape_pixels(call->op->layer->out);
    for (size_t at = first, count; at < first + pixels; at += count) {
        count = MIN_OF(first + pixels - at, image_pixels - at % image_pixels);
        const size_t skipped = (at - first) * channels;
        const struct float_range range = {0, count * channels, channels};
        float *arrays = image_arrays(call, at / image_pixels), *zeros = arrays + GATE_ZEROS * channels;
        if (backward)
            loops->reduce(
                range,
                &(struct norm_gradient){.dy = from + skipped,
                                        .x = (const float *)call->operands->input[0] + at * channels,
                                        .mean = zeros},
                arrays + GATE_SUMS * channels);
        loops->affine(
            range, &(struct affine){.x = from + skipped, .scale = arrays, .shift = zeros, .y = to + skipped});
    }
}

static void compute_pixels(const struct fusion *fusion, size_t first, size_t pixels, float *to)
{
    const struct call *call = &((const struct fused_gate *)fusion)->call;
    scale_pixels(call, first, pixels,
                 (const float *)call->operands->input[0] + first * call->op->layer->out.channels, to, false);
}

static void take_pixels_back(const struct fusion *fusion, size_t first, size_t pixels)
{
    const struct call *call = &((const struct fused_gate *)fusion)->call;
    float *dx = (float *)call->operands->input_gradient[0] + first * call->op->layer->out.channels;
    scale_pixels(call, first, pixels, dx, dx, true);
}

void gate_around(const struct call *absorbed, bool backward, fused_pass *run, const struct call *absorber)
{
    const struct fused_gate gate = {{.compute = compute_pixels,
                                     .take_back = take_pixels_back,
                                     .gradient = absorbed->operands->input_gradient[0]},
                                    *absorbed};
    const size_t images = absorbed->op->device->config.images;
    for (size_t image = 0; image < images; image++) open_gate(absorbed, image, image_arrays(absorbed, image));
    run(absorber, &gate.fusion);
    for (size_t image = 0; backward && image < images; image++)
        close_gate(absorbed, image, image_arrays(absorbed, image));
}
