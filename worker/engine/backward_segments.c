#include "worker/engine/backward_segments.h"

#include <stdlib.h>

#include "common/util.h"

/* Statistics and metrics are final after the forward pass, so only trained parameters hold a chunk back. */
static int lowest_trained_layer(const struct model *model, const struct chunk *chunk)
{
    for (uint32_t i = 0; i < chunk->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[chunk->first_tensor + i];
        if (tensor_is_parameter(tensor) && !tensor->frozen) return tensor->layer;
    }
    return model->layer_count;
}

struct backward_segment *backward_segments_plan(const struct model *model, const struct layout *layout,
                                                uint32_t *count)
{
    struct backward_segment *segments = calloc(layout->chunk_count, sizeof *segments);
    if (!segments) return NULL;
    *count = 0;
    struct backward_segment *last = NULL;
    int reached = model->layer_count;
    for (uint32_t index = layout->chunk_count; index-- > 0;) {
        const struct chunk *chunk = &layout->chunks[index];
        if (!chunk_is_pushed(chunk)) continue;
        int needed = MIN_OF(reached, lowest_trained_layer(model, chunk));
        if (!last || needed < reached || last->first_chunk != index + 1) {
            last = &segments[(*count)++];
            *last = (struct backward_segment){.from_layer = reached, .to_layer = needed};
        }
        reached = needed;
        last->first_chunk = index;
        last->chunk_count++;
        last->offset = chunk->offset;
        last->count += chunk->count;
    }
    return segments;
}
