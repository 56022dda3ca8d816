/* stretches.h: the backward pass, cut wherever further chunks of the gradient become final. */
#pragma once
#include "common/model/model.h"

struct stretch {
    int from_layer, to_layer;          /* Backward runs from_layer - 1 down to to_layer. They may be equal. */
    uint32_t first_chunk, chunk_count; /* Final after that. All are pushed. */
    size_t offset, count;              /* The same, in floats. */
};

/* In the order of backward. The caller frees the result, which is NULL when memory is short. */
struct stretch *stretches_plan(const struct model *model, const struct layout *layout, uint32_t *count);
