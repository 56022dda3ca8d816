/* unused.h: how towers say that they have nothing for a tensor, in a layout with skips_unused.
 *
 * The mark is the float -0.0. A sum is -0.0 only if all its terms are, so the mark needs no message, and
 * survives wherever sums are made or passed on exactly when every tower has set it.
 * - For a trained tensor, it stands in the first element of each of the tensor's pieces.
 * - For an averaged tensor, it stands in each element that the tower left unchanged. The other elements
 *   hold the tower's value less the weight, or just the value if the weight is not finite. */
#pragma once
#include "common/layout/layout.h"

#define UNUSED_MARK (-0.0F)

static inline bool is_unused_mark(float value)
{
    return value == 0 && signbit(value);
}

/* For a worker: turns what a tower has written for one tensor into what is summed. `first_chunk` is the first
 * that holds the tensor. `weights` and `gradient` are flat vectors. */
void unused_encode(const struct layout *layout, uint32_t tensor, uint32_t first_chunk, bool unused,
                   const float *weights, float *gradient);
