/* norm_steps.h: what batch norm does for each channel, between its passes over a tensor.
 *
 * Each direction makes two passes over memory. The first takes two sums for each channel: forward, of x and
 * its square; backward, of dy and of dy * (x - mean). These give a few coefficients for each channel, which
 * the second pass applies to every value. Neighbouring convolutions may take passes over; see fusion.h. */
#pragma once
#include "worker/cpu/norm_pass.h"

/* Arrays of one float for each channel. */
enum { PACKED_SCALE, PACKED_SHIFT, PACKED_MEAN, PACKED_VARIANCE, PACKED_COUNT };
enum { SAVED_MEAN, SAVED_INVERSE_DEVIATION, SAVED_COUNT };
/* A norm that delegates has one sub-batch, and saves these too. */
enum { SAVED_SCALE = SAVED_COUNT, SAVED_SLOPE, SAVED_OFFSET, SAVED_MOMENTS };

static inline float *array_at(const struct op *op, void *arrays, size_t index)
{
    return (float *)arrays + index * op->layer->out.channels;
}

static inline bool has_residual(const struct op *op)
{
    return op->layer->inputs[1] != NONE;
}

/* Whether ReLU's mask comes from the output. Otherwise it is found again from x. */
static inline bool reads_output(const struct op *op)
{
    return layer_has_relu(op->layer) && has_residual(op);
}

/* Where the first backward pass leaves g. NULL if no input needs a gradient. */
static inline float *place_of_g(const struct operands *operands)
{
    return operands->input_gradient[1] ? operands->input_gradient[1] : operands->input_gradient[0];
}

static inline float *floats_after(const void *tensor, size_t count)
{
    return tensor ? (float *)tensor + count : NULL;
}

/* Saves each channel's mean and inverse deviation: the running ones, or those of forward's first pass. */
void norm_take_statistics(const struct op *op, const struct operands *operands, struct norm_pass *pass);
/* Sets the pass's mean, scale and shift from the saved statistics. Backward calls this too, and so finds the
 * activation's input again from x alone, bit for bit. */
void norm_fold_statistics(const struct op *op, const struct operands *operands, const struct norm_pass *pass);

/* Whether the convolution before the norm makes backward's second pass, from g, the gradient that the first
 * pass has taken back through the activation. With a residual, g lies in the residual's gradient. The
 * producer can use that only if no other reader's part is added to it in the meantime. */
bool norm_delegates_gradient(const struct op *op);
/* From the totals of backward's first pass, writes the weights' gradients and sets the pass's slope and
 * offset. */
void norm_finish_channels(const struct op *op, const struct operands *operands, const struct norm_pass *pass);
/* Makes that pass, or saves what the convolution needs to make it. */
void norm_second_backward_pass(const struct op *op, const struct operands *operands,
                               const struct norm_pass *pass);
