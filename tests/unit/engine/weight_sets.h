/* weight_sets.h: weights in the form in which a worker gets them from the servers. */
#pragma once
#include "worker/engine/devices.h"

/* From the flat vector of the layout's floats. The caller owns the set. */
static inline struct weight_set *weight_set_of(const struct layout *layout, const float *flat)
{
    struct weight_set *set = weight_set_create(layout->chunk_count);
    for (uint32_t i = 0; i < layout->chunk_count; i++) {
        const struct chunk *chunk = &layout->chunks[i];
        struct buffer *wire = buffer_create(chunk_weights_bytes(layout, chunk));
        chunk_encode(layout, chunk, flat + chunk->offset, wire->data);
        weight_set_put(set, i, wire);
        buffer_unref(wire);
    }
    return set;
}
