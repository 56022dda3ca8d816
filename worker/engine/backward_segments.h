/* backward_segments.h: cuts the backward pass wherever further chunks of the gradient become final, so that
 * they can be summed and pushed while the rest is still being computed.
 *
 * Each segment begins where the one before it ended, and every pushed chunk is in exactly one. */
#pragma once
#include "vision/model/model.h"

struct backward_segment {
    int from_layer, to_layer;          /* Backward runs from_layer - 1 down to to_layer. They may be equal. */
    uint32_t first_chunk, chunk_count; /* The chunks that are final after that. All are pushed. */
    size_t offset, count;              /* Those chunks in the flat vector, in floats. */
};

/* In the order of backward. The caller frees the result, which is NULL when memory is short. */
struct backward_segment *backward_segments_plan(const struct model *model, const struct layout *layout,
                                                uint32_t *count);
