/* norm.c: batch norm, and a bias, which is a norm whose coefficients are known beforehand.
 *
 * saved:   a norm's AFFINE_VECTORS, then the ReLU mask
 * scratch: AFFINE_VECTORS that need not be saved, or SLOPE_VECTORS, then partial sums */
#include "worker/cuda/ops/op.h"

static size_t affine_bytes(const struct op *op)
{
    return op_vector_bytes(op, (size_t)AFFINE_VECTORS * op->layer->groups);
}

static struct matrix sub_batch(const struct op *op)
{
    return (struct matrix){op->matrix.rows / op->layer->groups, op->matrix.packs};
}

static struct geometry over_sub_batches(const struct op *op, uint32_t rows_in_flight)
{
    return over_columns(op->device, sub_batch(op), op->layer->groups, rows_in_flight);
}

static struct geometry sum_geometry(const struct op *op, uint32_t rows_in_flight)
{
    return with_sums(op->device, over_sub_batches(op, rows_in_flight));
}

static struct partials partials_of(const struct op *op, const struct operands *operands,
                                   struct geometry geometry)
{
    return (struct partials){.sums = bytes_after(operands->scratch, affine_bytes(op)),
                             .count = geometry.grid.y,
                             .channels = op->padded,
                             .sub_batches = op->layer->groups};
}

static uint8_t *mask_of(const struct op *op, const struct operands *operands)
{
    return op_saves(op, operands) ? bytes_after(operands->saved, affine_bytes(op)) : NULL;
}

static struct op *norm_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    struct op *op = op_create(device, config, err);
    if (!op) return NULL;
    const size_t most_partials = sum_geometry(op, MIN_OF(ROWS_IN_FLIGHT, WIDE_ROWS_IN_FLIGHT)).grid.y;
    needs->packed_bytes = op_vector_bytes(op, NORM_TENSORS);
    needs->scratch_bytes = affine_bytes(op) + op_vector_bytes(op, 2 * most_partials * op->layer->groups);
    if (config->trains) needs->saved_bytes = affine_bytes(op) + (op->layer->relu ? op_packs(op) : 0);
    needs->backward_reads_input[0] = config->trains && op->layer->kind == LAYER_NORM;
    return op;
}

static void apply_affine(struct op *op, const struct operands *operands, const float *affine)
{
    launch_affine_apply(op->device, over_sub_batches(op, ROWS_IN_FLIGHT),
                        (struct affine_args){.input = operands->input[0],
                                             .affine = affine,
                                             .outgoing = op_outgoing(op, operands, mask_of(op, operands)),
                                             .matrix = sub_batch(op)});
}

/* Writes the tensors' gradients, and leaves the slopes at the start of the scratch memory. */
static void sum_gradients(struct op *op, const struct operands *operands, const float *affine,
                          const void *input, void *passed)
{
    const struct geometry geometry = sum_geometry(op, WIDE_ROWS_IN_FLIGHT);
    const struct partials partials = partials_of(op, operands, geometry);
    launch_gradient_sums(
        op->device, geometry,
        (struct gradient_sums_args){.incoming = op_incoming(op, operands, mask_of(op, operands)),
                                    .input = input,
                                    .affine = affine,
                                    .passed = passed,
                                    .partials = partials,
                                    .matrix = sub_batch(op)});
    launch_norm_slopes(op->device, over_channels(op->padded, FINISH_CHANNELS),
                       (struct norm_slopes_args){
                           .partials = partials,
                           .affine = affine,
                           .slopes = operands->scratch,
                           .scale_gradient = op_gradient(op, operands, op->layer->weight),
                           .shift_gradient = op_gradient(op, operands, op->layer->bias),
                           .channels = op->layer->out.channels,
                           .inverse_rows = operands->running_statistics ? 0 : 1 / (float)sub_batch(op).rows});
}

static void norm_load(struct op *op, const float *weights, void *packed, void *scratch)
{
    (void)scratch;
    const struct layer *layer = op->layer;
    const int tensors[NORM_TENSORS] = {[NORM_SCALE] = layer->weight,
                                       [NORM_SHIFT] = layer->bias,
                                       [NORM_MEAN] = layer->mean,
                                       [NORM_VARIANCE] = layer->variance};
    op_load_vectors(op, weights, tensors, (float[NORM_TENSORS]){[NORM_SCALE] = 1}, packed);
}

static void norm_forward(struct op *op, const struct operands *operands)
{
    const struct layer *layer = op->layer;
    struct norm_coefficients_args coefficients = {
        .input = operands->input[0],
        .partials = {.channels = op->padded, .sub_batches = layer->groups},
        .tensors = operands->packed,
        .affine = op_saves(op, operands) ? operands->saved : operands->scratch,
        .rows = sub_batch(op).rows,
        .channels = layer->out.channels,
        .epsilon = layer->epsilon,
    };
    if (!operands->running_statistics) {
        const struct geometry geometry = sum_geometry(op, ROWS_IN_FLIGHT);
        coefficients.partials = partials_of(op, operands, geometry);
        coefficients.mean = op_gradient(op, operands, layer->mean);
        coefficients.variance = op_gradient(op, operands, layer->variance);
        launch_norm_statistics(op->device, geometry,
                               (struct norm_statistics_args){.input = operands->input[0],
                                                             .partials = coefficients.partials,
                                                             .matrix = sub_batch(op)});
    }
    launch_norm_coefficients(op->device, over_channels(op->padded, FINISH_CHANNELS), coefficients);
    apply_affine(op, operands, coefficients.affine);
}

static void norm_backward(struct op *op, const struct operands *operands)
{
    void *residual_gradient = operands->input_gradient[1];
    sum_gradients(op, operands, operands->saved, operands->input[0], residual_gradient);
    if (!operands->input_gradient[0]) return;
    const struct incoming incoming = residual_gradient ? (struct incoming){.first = residual_gradient}
                                                       : op_incoming(op, operands, mask_of(op, operands));
    launch_norm_backward(op->device, over_sub_batches(op, WIDE_ROWS_IN_FLIGHT),
                         (struct norm_backward_args){.incoming = incoming,
                                                     .input = operands->input[0],
                                                     .affine = operands->saved,
                                                     .slopes = operands->scratch,
                                                     .input_gradient = operands->input_gradient[0],
                                                     .matrix = sub_batch(op)});
}

const struct operation norm_operation = {norm_prepare, op_release, norm_load, norm_forward, norm_backward};

_Static_assert((int)AFFINE_VECTORS == (int)NORM_TENSORS,
               "a bias packs its coefficients as a norm does its tensors");

static void bias_load(struct op *op, const float *weights, void *packed, void *scratch)
{
    (void)scratch;
    const int tensors[AFFINE_VECTORS] = {[AFFINE_GAIN] = NONE,
                                         [AFFINE_SHIFT] = op->layer->bias,
                                         [AFFINE_MEAN] = NONE,
                                         [AFFINE_INVERSE_DEVIATION] = NONE};
    op_load_vectors(op, weights, tensors, (float[AFFINE_VECTORS]){[AFFINE_GAIN] = 1}, packed);
}

static void bias_forward(struct op *op, const struct operands *operands)
{
    apply_affine(op, operands, operands->packed);
}

static void bias_backward(struct op *op, const struct operands *operands)
{
    sum_gradients(op, operands, operands->packed, NULL, operands->input_gradient[0]);
}

const struct operation bias_operation = {norm_prepare, op_release, bias_load, bias_forward, bias_backward};
