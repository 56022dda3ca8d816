/* conv.c: convolutions, through cuDNN. */
#include "worker/cuda/conv_cache.h"
#include "worker/cuda/ops/op.h"

static struct op *conv_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    struct op *op = op_create(device, config, err);
    if (!op) return NULL;
    const struct conv_shape shape = conv_shape_of(op->layer, device->images, device->element);
    const bool wanted[CONV_PASS_COUNT] = {
        [CONV_FORWARD] = true,
        [CONV_BACKWARD_DATA] = config->trains && config->input_gradient[0],
        [CONV_BACKWARD_FILTER] = config->trains && config->weight_gradient,
    };
    for (int pass = 0; pass < CONV_PASS_COUNT; pass++) {
        if (!wanted[pass]) continue;
        op->plans[pass] = conv_cache_find(device, &shape, pass, err);
        if (!op->plans[pass]) {
            op_release(op);
            return NULL;
        }
        /* cuDNN writes the filter's gradient in the filter's own type and layout, in front of its workspace.
         */
        const size_t staged_bytes = pass == CONV_BACKWARD_FILTER ? op_filter_bytes(op) : 0;
        needs->scratch_bytes = MAX_OF(needs->scratch_bytes, staged_bytes + op->plans[pass]->workspace_bytes);
    }
    needs->packed_bytes = op_filter_bytes(op);
    needs->backward_reads_input[0] = wanted[CONV_BACKWARD_FILTER];
    return op;
}

static void conv_load(struct op *op, const float *weights, void *packed, void *scratch)
{
    (void)scratch;
    op_load_filter(op, weights, packed);
}

static void run_pass(struct op *op, enum conv_pass pass, const void *x, const void *w, const void *y,
                     void *workspace)
{
    void *const tensors[CONV_TENSOR_COUNT] = {
        [CONV_X] = (void *)x, [CONV_W] = (void *)w, [CONV_Y] = (void *)y};
    device_select(op->device);
    cudnn_check(op->device, conv_execute(op->device->cudnn, op->plans[pass], tensors, workspace),
                "convolving");
}

static void conv_forward(struct op *op, const struct operands *operands)
{
    run_pass(op, CONV_FORWARD, operands->input[0], operands->packed, operands->output, operands->scratch);
}

/* The input's gradient comes last, so that the layer before finds it in the cache. */
static void conv_backward(struct op *op, const struct operands *operands)
{
    const void *output_gradient = operands->output_gradient[0];
    float *gradient = op_gradient(op, operands, op->layer->weight);
    if (gradient) {
        const struct filter_shape shape = conv_filter_shape(op->layer, op->device->element);
        run_pass(op, CONV_BACKWARD_FILTER, operands->input[0], operands->scratch, output_gradient,
                 bytes_after(operands->scratch, op_filter_bytes(op)));
        launch_unpack_filter(
            op->device, thread_each((uint64_t)shape.outputs * shape.group_inputs * shape.taps),
            (struct unpack_filter_args){.filter = operands->scratch, .gradient = gradient, .shape = shape});
    }
    if (op->plans[CONV_BACKWARD_DATA] && operands->input_gradient[0])
        run_pass(op, CONV_BACKWARD_DATA, operands->input_gradient[0], operands->packed, output_gradient,
                 operands->scratch);
}

const struct operation conv_operation = {conv_prepare, op_release, conv_load, conv_forward, conv_backward};
