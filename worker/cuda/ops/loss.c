/* loss.c: softmax cross-entropy and hit counts. */
#include "worker/cuda/ops/op.h"

#define SAME_PLACE(field) (offsetof(struct constants, field) == offsetof(struct tower_constants, field))
_Static_assert(SAME_PLACE(dropout_key) && SAME_PLACE(gradient_scale) && SAME_PLACE(label_smoothing) &&
                   SAME_PLACE(first_image),
               "kernels.h mirrors struct tower_constants");
_Static_assert((int)SCORE_LOSS == METRIC_LOSS && (int)SCORE_CORRECT1 == METRIC_CORRECT1 &&
                   (int)SCORE_CORRECT5 == METRIC_CORRECT5 && (int)SCORE_COUNTED == METRIC_SAMPLES &&
                   (int)SCORE_METRICS == METRIC_COUNT,
               "kernels.h mirrors enum metric");

static struct op *loss_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    needs->scratch_bytes = sizeof(float) * SCORE_METRICS * device->images;
    needs->backward_reads_input[0] = config->trains;
    return op_create(device, config, err);
}

static struct loss_args loss_arguments(const struct op *op, const struct operands *operands, void *result)
{
    const uint32_t classes = op->layer->in.channels;
    return (struct loss_args){.logits = operands->input[0],
                              .labels = operands->tower.labels,
                              .mix = operands->tower.mix,
                              .constants = (const struct constants *)operands->tower.constants,
                              .result = result,
                              .classes = classes,
                              .padded = padded_channels(op->device->element, classes),
                              .training = operands->training};
}

static void loss_forward(struct op *op, const struct operands *operands)
{
    launch_loss_scores(op->device, warp_each(op->device->images),
                       loss_arguments(op, operands, operands->scratch));
    op_sum_scores(op, operands);
}

static void loss_backward(struct op *op, const struct operands *operands)
{
    if (!operands->input_gradient[0]) return;
    launch_loss_backward(op->device, warp_each(op->device->images),
                         loss_arguments(op, operands, operands->input_gradient[0]));
}

const struct operation loss_operation = {loss_prepare, op_release, NULL, loss_forward, loss_backward};
