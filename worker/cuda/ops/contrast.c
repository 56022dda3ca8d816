/* contrast.c: MoCo's vectors of unit length, and its loss. */
#include "worker/cuda/ops/op.h"

static struct op *unit_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    needs->backward_reads_input[0] = config->trains;
    return op_create(device, config, err);
}

static struct unit_args unit_arguments(const struct op *op, const struct operands *operands, void *result)
{
    return (struct unit_args){.input = operands->input[0],
                              .incoming = op_incoming(op, operands, NULL),
                              .result = result,
                              .packs = op->matrix.packs,
                              .least_length = UNIT_LEAST_LENGTH};
}

static void unit_forward(struct op *op, const struct operands *operands)
{
    launch_unit(op->device, warp_each(op->device->images), unit_arguments(op, operands, operands->output));
}

static void unit_backward(struct op *op, const struct operands *operands)
{
    launch_unit_backward(op->device, warp_each(op->device->images),
                         unit_arguments(op, operands, operands->input_gradient[0]));
}

const struct operation unit_operation = {unit_prepare, op_release, NULL, unit_forward, unit_backward};

static struct op *contrast_prepare(struct device *device, const struct op_config *config,
                                   struct op_needs *needs, struct error *err)
{
    needs->scratch_bytes = sizeof(float) * SCORE_METRICS * device->images;
    needs->saved_bytes = sizeof(float) * KEPT_FLOATS * device->images;
    needs->backward_reads_input[0] = needs->backward_reads_input[2] = config->trains;
    return op_create(device, config, err);
}

static struct contrast_args contrast_arguments(const struct op *op, const struct operands *operands)
{
    return (struct contrast_args){.products = operands->input[0],
                                  .queries = operands->input[1],
                                  .keys = operands->input[2],
                                  .constants = (const struct constants *)operands->tower.constants,
                                  .kept = operands->saved,
                                  .scores = operands->scratch,
                                  .product_gradient = operands->input_gradient[0],
                                  .query_gradient = operands->input_gradient[1],
                                  .count = op->layer->in.channels,
                                  .padded = padded_channels(op->device->element, op->layer->in.channels),
                                  .key_floats = KEY_FLOATS,
                                  .sub_batches = op->layer->groups,
                                  .sharpness = 1 / op->layer->temperature};
}

static void contrast_forward(struct op *op, const struct operands *operands)
{
    struct device *device = op->device;
    const struct tensor *metrics = model_metrics(op->config.model);
    launch_contrast_scores(device, block_each(device->images), contrast_arguments(op, operands));
    op_sum_scores(op, operands);
    launch_report_keys(
        device, thread_each(metrics->count - SCORE_METRICS),
        (struct report_keys_args){.keys = operands->input[2],
                                  .constants = (const struct constants *)operands->tower.constants,
                                  .tensor = operands->gradient + metrics->offset,
                                  .count = (uint32_t)metrics->count,
                                  .first_key = METRICS_KEYS,
                                  .key_floats = KEY_FLOATS,
                                  .images = device->images,
                                  .sub_batches = op->layer->groups});
}

static void contrast_backward(struct op *op, const struct operands *operands)
{
    launch_contrast_backward(op->device, block_each(op->device->images), contrast_arguments(op, operands));
}

const struct operation contrast_operation = {contrast_prepare, op_release, NULL, contrast_forward,
                                             contrast_backward};
