/* Batch norm with its residual and activation.
 *
 * Each direction makes two passes over memory. The first takes two sums for each channel: forward, of x and
 * its square; backward, of dy and of dy * (x - mean). These give a few coefficients for each channel, which
 * the second pass applies to every value. Neighbouring convolutions may take passes over; see fusion.h. */
#include <assert.h>
#include <math.h>

#include "common/random.h"
#include "worker/cpu/convolution.h"
#include "worker/cpu/norm_pass.h"

enum { PIVOT_PIXELS = 16 };

/* Arrays of one float for each channel. */
enum { PACKED_SCALE, PACKED_SHIFT, PACKED_MEAN, PACKED_VARIANCE, PACKED_COUNT };
enum { SAVED_MEAN, SAVED_INVERSE_DEVIATION, SAVED_COUNT };
/* A norm that delegates has one sub-batch, and saves these too. */
enum { SAVED_SCALE = SAVED_COUNT, SAVED_SLOPE, SAVED_OFFSET, SAVED_MOMENTS };

static float *array_at(const struct op *op, void *arrays, size_t index)
{
    return (float *)arrays + index * op->layer->out.channels;
}

static bool has_residual(const struct op *op)
{
    return op->layer->inputs[1] != NONE;
}

/* Squares taken around a rough mean lose no digits, however far the true mean lies from zero. */
static void choose_pivot(const struct norm_pass *pass)
{
    memset(pass->mean, 0, pass->channels * sizeof(float));
    for (size_t k = 0; k < PIVOT_PIXELS; k++) {
        const float *pixel = pass->x + random_at(0, k) % pass->pixels * pass->channels;
        for (size_t c = 0; c < pass->channels; c++) pass->mean[c] += pixel[c] / PIVOT_PIXELS;
    }
    norm_pass_repeat(pass, pass->mean);
}

void *norm_moments(const struct call *norm)
{
    return norm->operands->running_statistics ? NULL
                                              : array_at(norm->op, norm->operands->saved, SAVED_MOMENTS);
}

/* In place of the first pass. The first run's means are the pivot. */
static void total_runs(const struct op *op, const struct operands *operands, const struct norm_pass *pass)
{
    const size_t channels = pass->channels;
    void *all = array_at(op, operands->saved, SAVED_MOMENTS);
    memcpy(pass->mean, moments_of_run(all, channels, 0)->values, channels * sizeof(float));
    memset(pass->totals, 0, 2 * channels * sizeof *pass->totals);
    for (size_t i = 0; i < op->delegated_runs; i++) {
        const struct moments *run = moments_of_run(all, channels, i);
        for (size_t c = 0; c < channels; c++) {
            double distance = (double)run->values[c] - pass->mean[c];
            pass->totals[c] += run->pixels * distance;
            pass->totals[channels + c] += run->pixels * distance * distance + run->values[channels + c];
        }
    }
}

/* The first sub-batch sets a result, and the others add to it. */
static void contribute(const struct norm_pass *pass, float *results, size_t channel, double value)
{
    if (results) results[channel] = (float)(pass->sub_batch ? results[channel] + value : value);
}

static void measure_statistics(const struct op *op, const struct operands *operands, struct norm_pass *pass)
{
    float *mean = array_at(op, operands->saved, SAVED_MEAN);
    float *inverse = array_at(op, operands->saved, SAVED_INVERSE_DEVIATION);
    float *reported_mean = cpu_gradient(op, operands, op->layer->mean);
    float *reported_variance = cpu_gradient(op, operands, op->layer->variance);
    if (op->delegated_runs) {
        total_runs(op, operands, pass);
    } else {
        pass->x = operands->input[0];
        choose_pivot(pass);
        norm_pass_sum(op, pass);
    }
    double count = (double)pass->pixels;
    for (size_t c = 0; c < pass->channels; c++) {
        double distance = pass->totals[c] / count;
        double variance = pass->totals[pass->channels + c] / count - distance * distance;
        if (variance < 0) variance = 0;
        mean[c] = (float)(pass->mean[c] + distance);
        inverse[c] = (float)(1 / sqrt(variance + op->layer->epsilon));
        contribute(pass, reported_mean, c, (double)mean[c] / op->layer->groups);
        contribute(pass, reported_variance, c, variance * count / MAX_OF(count - 1, 1) / op->layer->groups);
    }
}

static void take_running_statistics(const struct op *op, const struct operands *operands)
{
    for (size_t c = 0; c < op->layer->out.channels; c++) {
        double variance = array_at(op, operands->packed, PACKED_VARIANCE)[c];
        array_at(op, operands->saved, SAVED_MEAN)[c] = array_at(op, operands->packed, PACKED_MEAN)[c];
        array_at(op, operands->saved, SAVED_INVERSE_DEVIATION)[c] =
            (float)(1 / sqrt(variance + op->layer->epsilon));
    }
}

/* Backward calls this too, and so finds the activation's input again from x alone, bit for bit. */
static void fold_statistics(const struct op *op, const struct operands *operands,
                            const struct norm_pass *pass)
{
    const float *gamma = array_at(op, operands->packed, PACKED_SCALE);
    const float *beta = array_at(op, operands->packed, PACKED_SHIFT);
    const float *mean = array_at(op, operands->saved, SAVED_MEAN);
    const float *inverse = array_at(op, operands->saved, SAVED_INVERSE_DEVIATION);
    for (size_t c = 0; c < pass->channels; c++) {
        pass->mean[c] = mean[c];
        pass->scale[c] = gamma[c] * inverse[c];
        pass->shift[c] = (float)(beta[c] - (double)mean[c] * pass->scale[c]);
    }
    norm_pass_repeat(pass, pass->mean);
    norm_pass_repeat(pass, pass->scale);
    norm_pass_repeat(pass, pass->shift);
}

static void forward_sub_batch(const struct op *op, const struct operands *operands, struct norm_pass pass)
{
    if (operands->running_statistics)
        take_running_statistics(op, operands);
    else
        measure_statistics(op, operands, &pass);
    fold_statistics(op, operands, &pass);
    pass.affine = (struct affine){.x = operands->input[0],
                                  .residual = has_residual(op) ? operands->input[1] : NULL,
                                  .scale = pass.scale,
                                  .shift = pass.shift,
                                  .y = operands->output,
                                  .activation = op->layer->activation};
    norm_pass_affine(op, &pass);
}

/* Whether the convolution before the norm makes backward's second pass, from g, the gradient that the first
 * pass has taken back through the activation. With a residual, g lies in the residual's gradient. The
 * producer can use that only if no other reader's part is added to it in the meantime. */
static bool delegates_gradient(const struct op *op)
{
    if (!op->delegated_runs || !has_residual(op)) return op->delegated_runs;
    const struct model *model = op->config.model;
    const int source = op->layer->inputs[1];
    return model_count_readers(model, source) <= 1 + layer_takes_two_gradients(&model->layers[source]);
}

/* Where the first backward pass leaves g. NULL if no input needs a gradient. */
static float *place_of_g(const struct operands *operands)
{
    return operands->input_gradient[1] ? operands->input_gradient[1] : operands->input_gradient[0];
}

/* Whether the first backward pass leaves the summed and masked gradient in memory for the second. */
static bool stores_gradient(const struct op *op)
{
    return has_residual(op) || delegates_gradient(op) ||
           model_count_readers(op->config.model, op->config.layer) > 1;
}

static void finish_channels(const struct op *op, const struct operands *operands,
                            const struct norm_pass *pass)
{
    const float *inverse = array_at(op, operands->saved, SAVED_INVERSE_DEVIATION);
    float *scale_gradient = cpu_gradient(op, operands, op->layer->weight);
    float *shift_gradient = cpu_gradient(op, operands, op->layer->bias);
    /* Running statistics do not depend on x, so nothing flows back through them. */
    double share = operands->running_statistics ? 0 : 1 / (double)pass->pixels;
    for (size_t c = 0; c < pass->channels; c++) {
        double sum = pass->totals[c], product = pass->totals[pass->channels + c] * inverse[c];
        contribute(pass, shift_gradient, c, sum);
        contribute(pass, scale_gradient, c, product);
        pass->offset[c] = (float)(pass->scale[c] * sum * share);
        pass->slope[c] = (float)(pass->scale[c] * product * inverse[c] * share);
    }
    norm_pass_repeat(pass, pass->offset);
    norm_pass_repeat(pass, pass->slope);
}

static void second_backward_pass(const struct op *op, const struct operands *operands,
                                 const struct norm_pass *pass)
{
    if (!delegates_gradient(op)) {
        norm_pass_gradient(op, pass);
        return;
    }
    memcpy(array_at(op, operands->saved, SAVED_SCALE), pass->scale, pass->channels * sizeof(float));
    memcpy(array_at(op, operands->saved, SAVED_SLOPE), pass->slope, pass->channels * sizeof(float));
    memcpy(array_at(op, operands->saved, SAVED_OFFSET), pass->offset, pass->channels * sizeof(float));
}

bool norm_leaves_gradient(const struct call *norm, struct unfinished_gradient *gradient)
{
    const struct op *op = norm->op;
    void *saved = norm->operands->saved;
    *gradient = (struct unfinished_gradient){.g = place_of_g(norm->operands),
                                             .x = norm->operands->input[0],
                                             .mean = array_at(op, saved, SAVED_MEAN),
                                             .scale = array_at(op, saved, SAVED_SCALE),
                                             .slope = array_at(op, saved, SAVED_SLOPE),
                                             .offset = array_at(op, saved, SAVED_OFFSET)};
    return delegates_gradient(op);
}

/* Whether ReLU's mask comes from the output. Otherwise it is found again from x. */
static bool reads_output(const struct op *op)
{
    return layer_has_relu(op->layer) && has_residual(op);
}

static void backward_sub_batch(const struct op *op, const struct operands *operands, struct norm_pass pass)
{
    float *dx = operands->input_gradient[0];
    fold_statistics(op, operands, &pass);
    assert(!operands->output_gradient[1] || stores_gradient(op));
    pass.gradient = (struct norm_gradient){.dy = operands->output_gradient[0],
                                           .x = operands->input[0],
                                           .mean = pass.mean,
                                           .scale = pass.scale,
                                           .shift = pass.shift,
                                           .slope = pass.slope,
                                           .offset = pass.offset,
                                           .dx = dx,
                                           .activation = op->layer->activation};
    if (stores_gradient(op)) {
        float *g = place_of_g(operands);
        pass.reduction =
            (struct norm_reduction){.dy = {operands->output_gradient[0], operands->output_gradient[1]},
                                    .x = operands->input[0],
                                    .mean = pass.mean,
                                    .activation = op->layer->activation,
                                    .y = reads_output(op) ? operands->output : NULL,
                                    .scale = pass.scale,
                                    .shift = pass.shift,
                                    .g = g ? g : pass.spare};
        pass.gradient.dy = pass.reduction.g;
        pass.gradient.activation = ACTIVATION_NONE;
    }
    norm_pass_sum(op, &pass);
    finish_channels(op, operands, &pass);
    if (dx) second_backward_pass(op, operands, &pass);
}

static float *floats_after(const void *tensor, size_t count)
{
    return tensor ? (float *)tensor + count : NULL;
}

static void each_sub_batch(const struct op *op, const struct operands *whole,
                           void (*function)(const struct op *, const struct operands *, struct norm_pass))
{
    for (struct norm_pass pass = norm_pass_begin(op, whole->scratch); pass.sub_batch < op->layer->groups;
         pass.sub_batch++) {
        size_t first = pass.sub_batch * pass.floats;
        struct operands part = *whole;
        for (size_t i = 0; i < 2; i++) {
            part.input[i] = floats_after(whole->input[i], first);
            part.input_gradient[i] = floats_after(whole->input_gradient[i], first);
            part.output_gradient[i] = floats_after(whole->output_gradient[i], first);
        }
        part.output = floats_after(whole->output, first);
        part.saved = array_at(op, whole->saved, pass.sub_batch * SAVED_COUNT);
        function(op, &part, pass);
    }
}

static void norm_backward(struct op *op, const struct operands *operands)
{
    each_sub_batch(op, operands, backward_sub_batch);
}

struct fused_norm {
    struct fusion fusion;
    struct norm_pass pass;
    const struct op *op;
    const float *x, *residual;
};

static void compute_pixels(const struct fusion *fusion, size_t first, size_t pixels, float *to)
{
    const struct fused_norm *norm = (const struct fused_norm *)fusion;
    const struct norm_pass *pass = &norm->pass;
    pass->loops->affine((struct float_range){0, pixels * pass->channels, pass->period},
                        &(struct affine){.x = norm->x + first * pass->channels,
                                         .residual = floats_after(norm->residual, first * pass->channels),
                                         .scale = pass->scale,
                                         .shift = pass->shift,
                                         .y = to,
                                         .activation = norm->op->layer->activation});
}

/* The first of backward's two passes, in place. Two threads may work in one piece at once, but never in one
 * image. So the sums go to row piece + image, which no other pair of a piece and an image in it shares. */
static void take_pixels_back(const struct fusion *fusion, size_t first, size_t pixels)
{
    const struct fused_norm *norm = (const struct fused_norm *)fusion;
    const struct norm_pass *pass = &norm->pass;
    const size_t at = first * pass->channels;
    const size_t row = at / (pass->period * PIECE_PERIODS) + first / shape_pixels(norm->op->layer->out);
    pass->loops->reduce_storing(
        (struct float_range){0, pixels * pass->channels, pass->period},
        &(struct norm_reduction){.dy = {fusion->gradient + at, floats_after(fusion->addend, at)},
                                 .x = norm->x + at,
                                 .mean = pass->mean,
                                 .activation = norm->op->layer->activation,
                                 .y = reads_output(norm->op) ? fusion->kept + at : NULL,
                                 .scale = pass->scale,
                                 .shift = pass->shift,
                                 .g = fusion->gradient + at},
        pass->sums + row * 2 * pass->period);
}

void norm_around(const struct call *absorbed, bool backward, fused_pass *run, const struct call *absorber)
{
    const struct op *op = absorbed->op;
    const struct operands *operands = absorbed->operands;
    const float *residual = has_residual(op) ? operands->input[1] : NULL;
    const float *from_other_readers = operands->output_gradient[1] ? operands->output_gradient[0] : NULL;
    struct fused_norm norm = {{compute_pixels, take_pixels_back, place_of_g(operands), operands->output,
                               backward ? from_other_readers : residual},
                              norm_pass_begin(op, operands->scratch),
                              op,
                              operands->input[0],
                              residual};
    struct norm_pass *pass = &norm.pass;
    if (!backward && operands->running_statistics) take_running_statistics(op, operands);
    if (!backward && !operands->running_statistics) measure_statistics(op, operands, pass);
    fold_statistics(op, operands, pass);
    size_t rows = pass->pieces + op->device->config.images;
    if (backward) memset(pass->sums, 0, rows * 2 * pass->period * sizeof(float));
    run(absorber, &norm.fusion);
    if (!backward) return;
    norm_pass_total(pass, rows);
    finish_channels(op, operands, pass);
    pass->gradient = (struct norm_gradient){.dy = norm.fusion.gradient,
                                            .x = norm.x,
                                            .mean = pass->mean,
                                            .scale = pass->scale,
                                            .slope = pass->slope,
                                            .offset = pass->offset,
                                            .dx = operands->input_gradient[0]};
    second_backward_pass(op, operands, pass);
}

/* With running statistics, a norm is only a scale and a shift. It then absorbs the convolution before it, and
 * is applied to that one's output while that is in the cache. */
static void forward_after_convolution(const struct op *op, const struct operands *operands)
{
    const float *residual = has_residual(op) ? operands->input[1] : NULL;
    struct fused_norm norm = {{.compute = compute_pixels, .addend = residual},
                              norm_pass_begin(op, operands->scratch),
                              op,
                              operands->output,
                              residual};
    take_running_statistics(op, operands);
    fold_statistics(op, operands, &norm.pass);
    const struct convolution *convolution = op->absorbed->convolution;
    convolution->method->forward(convolution,
                                 &(struct convolution_data){.x = operands->absorbed->input[0],
                                                            .y = operands->output,
                                                            .packed = operands->absorbed->packed,
                                                            .scratch = operands->absorbed->scratch,
                                                            .then = &norm.fusion});
}

static void norm_forward(struct op *op, const struct operands *operands)
{
    if (op->absorbed)
        forward_after_convolution(op, operands);
    else
        each_sub_batch(op, operands, forward_sub_batch);
}

static struct op *norm_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    struct op *op = cpu_op_create(device, config, err);
    if (!op) return NULL;
    needs->packed_bytes = sizeof(float) * PACKED_COUNT * op->layer->out.channels;
    needs->saved_bytes = sizeof(float) * SAVED_COUNT * op->layer->out.channels * op->layer->groups;
    needs->scratch_bytes = norm_pass_scratch_bytes(op) + norm_pass_spare_bytes(op);
    needs->backward_reads_input[0] = true;
    struct convolution *producer = config->producer && config->producer->layer->kind == LAYER_CONV
                                       ? config->producer->convolution
                                       : NULL;
    if (op->layer->groups > 1) producer = NULL;
    if (producer && producer->finishes_output && config->only_evaluates && config->absorbable[0]) {
        op->absorbed = needs->absorbs = config->absorbable[0];
    } else if (producer && producer->runs) {
        producer->delegator = op;
        op->delegated_runs = producer->runs;
        needs->delegates = true;
        needs->saved_bytes = sizeof(float) * SAVED_MOMENTS * op->layer->out.channels +
                             producer->runs * moments_bytes(op->layer->out.channels);
    }
    needs->backward_reads_output = reads_output(op);
    return op;
}

static void norm_load(struct op *op, const float *weights, void *packed, void *scratch)
{
    (void)scratch;
    const struct layer *layer = op->layer;
    const int tensors[PACKED_COUNT] = {layer->weight, layer->bias, layer->mean, layer->variance};
    for (size_t i = 0; i < PACKED_COUNT; i++)
        memcpy(array_at(op, packed, i), cpu_weights(op, weights, tensors[i]),
               layer->out.channels * sizeof(float));
}

const struct operation cpu_norm = {norm_prepare, cpu_op_release, norm_load, norm_forward, norm_backward};
