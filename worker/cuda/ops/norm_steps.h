/* norm_steps.h: the steps of a batch norm, for its own op and for those that absorb one.
 *
 * saved:   a norm's AFFINE_VECTORS, then the ReLU mask
 * scratch: AFFINE_VECTORS that need not be saved, or SLOPE_VECTORS, then partial sums */
#pragma once
#include "worker/cuda/ops/op.h"

void norm_state_needs(const struct op *norm, struct op_needs *needs);
/* NULL unless backward may follow. */
uint8_t *norm_mask(const struct op *norm, const struct operands *operands);

/* One of the norm's sub-batches of `whole`, which is its output or one pooled from that. */
struct matrix norm_sub_batch(const struct op *norm, struct matrix whole);
struct geometry norm_geometry(const struct op *norm, struct matrix whole, uint32_t rows_in_flight,
                              uint32_t resident_blocks);
/* Where a kernel with this geometry leaves its sums. */
struct partials norm_partials(const struct op *norm, const struct operands *operands,
                              struct geometry geometry);

/* Forward, up to the coefficients, which it returns. */
const float *norm_measure(struct op *norm, const struct operands *operands);
/* Backward, from the sums: writes the tensors' gradients, and says how to find the input's. */
struct norm_backward_terms norm_finish_sums(struct op *norm, const struct operands *operands,
                                            const float *affine, struct geometry of_sums);
