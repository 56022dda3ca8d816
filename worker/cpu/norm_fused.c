/* Batch norm whose passes run within a neighbouring layer; see fusion.h. */
#include "worker/cpu/convolution.h"
#include "worker/cpu/norm_steps.h"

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
    if (!backward) norm_take_statistics(op, operands, pass);
    norm_fold_statistics(op, operands, pass);
    size_t rows = pass->pieces + op->device->config.images;
    if (backward) memset(pass->sums, 0, rows * 2 * pass->period * sizeof(float));
    run(absorber, &norm.fusion);
    if (!backward) return;
    norm_pass_total(pass, rows);
    norm_finish_channels(op, operands, pass);
    pass->gradient = (struct norm_gradient){.dy = norm.fusion.gradient,
                                            .x = norm.x,
                                            .mean = pass->mean,
                                            .scale = pass->scale,
                                            .slope = pass->slope,
                                            .offset = pass->offset,
                                            .dx = operands->input_gradient[0]};
    norm_second_backward_pass(op, operands, pass);
}

void norm_after_convolution(const struct op *op, const struct operands *operands)
{
    const float *residual = has_residual(op) ? operands->input[1] : NULL;
    struct fused_norm norm = {{.compute = compute_pixels, .addend = residual},
                              norm_pass_begin(op, operands->scratch),
                              op,
                              operands->output,
                              residual};
    norm_take_statistics(op, operands, &norm.pass);
    norm_fold_statistics(op, operands, &norm.pass);
    const struct convolution *convolution = op->absorbed->convolution;
    convolution->method->forward(convolution,
                                 &(struct convolution_data){.x = operands->absorbed->input[0],
                                                            .y = operands->output,
                                                            .packed = operands->absorbed->packed,
                                                            .scratch = operands->absorbed->scratch,
                                                            .then = &norm.fusion});
}
