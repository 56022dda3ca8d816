/* Batch norm with its residual and activation, making its own passes. norm_steps.h explains them. */
#include <assert.h>

#include "worker/cpu/convolution.h"
#include "worker/cpu/norm_steps.h"

static void forward_sub_batch(const struct op *op, const struct operands *operands, struct norm_pass pass)
{
    norm_take_statistics(op, operands, &pass);
    norm_fold_statistics(op, operands, &pass);
    pass.affine = (struct affine){.x = operands->input[0],
                                  .residual = has_residual(op) ? operands->input[1] : NULL,
                                  .scale = pass.scale,
                                  .shift = pass.shift,
                                  .y = operands->output,
                                  .activation = op->layer->activation};
    norm_pass_affine(op, &pass);
}

/* Whether the first backward pass leaves the summed and masked gradient in memory for the second. */
static bool stores_gradient(const struct op *op)
{
    return has_residual(op) || norm_delegates_gradient(op) ||
           model_count_readers(op->config.model, op->config.layer) > 1;
}

static void backward_sub_batch(const struct op *op, const struct operands *operands, struct norm_pass pass)
{
    float *dx = operands->input_gradient[0];
    norm_fold_statistics(op, operands, &pass);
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
    norm_finish_channels(op, operands, &pass);
    if (dx) norm_second_backward_pass(op, operands, &pass);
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

static void norm_forward(struct op *op, const struct operands *operands)
{
    if (op->absorbed)
        norm_after_convolution(op, operands);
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
