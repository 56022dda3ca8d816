#include "worker/engine/stretches.h"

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

struct stretch *stretches_plan(const struct model *model, const struct layout *layout, uint32_t *count)
{
    struct stretch *stretches = calloc(layout->chunk_count, sizeof *stretches);
    if (!stretches) return NULL;
    *count = 0;
    struct stretch *last = NULL;
    int reached = model->layer_count;
    for (uint32_t index = layout->chunk_count; index-- > 0;) {
        const struct chunk *chunk = &layout->chunks[index];
        if (!chunk_is_pushed(chunk)) continue;
        int needed = MIN_OF(reached, lowest_trained_layer(model, chunk));
        if (!last || needed < reached || last->first_chunk != index + 1) {
            last = &stretches[(*count)++];
            *last = (struct stretch){.from_layer = reached, .to_layer = needed};
        }
        reached = needed;
        last->first_chunk = index;
        last->chunk_count++;
        last->offset = chunk->offset;
        last->count += chunk->count;
    }
    return stretches;
}
