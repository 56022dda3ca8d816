/* encoding.h: how a chunk's weights and gradient are written for travel. */
#pragma once
#include "common/layout/layout.h"

static inline bool precision_has_16_bits(enum precision precision)
{
    return precision == PRECISION_BF16 || precision == PRECISION_FP16;
}

/* Weights travel as floats, except that a 16-bit precision first rounds the tensors that are marked so. */
size_t chunk_weights_bytes(const struct layout *layout, const struct chunk *chunk);
bool chunk_needs_encoding(const struct layout *layout, uint32_t chunk); /* Whether any of them is rounded. */
/* `weights` are the chunk's own chunk->count floats. */
void chunk_encode(const struct layout *layout, const struct chunk *chunk, const float *weights, void *wire);
/* Puts each piece at its place in a worker's flat vector, still rounded. */
void chunk_decode(const struct layout *layout, const struct chunk *chunk, const void *wire, float *flat);

/* The part of one tensor, with its gap, that a chunk holds. On the wire the pieces follow one another. */
struct chunk_piece {
    size_t offset, count; /* In floats, within the flat vector. */
    bool rounded;         /* It travels in 16 bits. */
    size_t wire_bytes;
    /* Where those bytes lie in a worker's flat vector, in which a rounded tensor fills half of its place. */
    size_t place_bytes;
};

/* `index` is below chunk->tensor_count. */
struct chunk_piece chunk_piece_at(const struct layout *layout, const struct chunk *chunk, uint32_t index);

/* Whether a chunk's gradient travels in bf16. The last one's never does, since the report holds counts. */
static inline bool chunk_rounds_gradient(const struct layout *layout, uint32_t chunk)
{
    return layout->wire == WIRE_BF16 && chunk + 1 < layout->chunk_count;
}

/* The towers of a group: a node of the tree (common/tree.h) that is never split between workers. */
static inline uint32_t layout_group_towers(const struct layout *layout)
{
    return UINT32_C(1) << layout->wire_level;
}

/* Whether two siblings of a chunk that travels in bf16 are added by bf16_add. They are if they consist of
 * whole groups, whoever adds them. So rounding a sum for its journey changes nothing that would not change
 * anyway, and the root has the same bits however the groups were shared out. */
static inline bool sum_is_rounded(const struct layout *layout, uint32_t chunk, uint32_t parent_towers)
{
    return chunk_rounds_gradient(layout, chunk) && parent_towers > layout_group_towers(layout);
}

static inline size_t chunk_gradient_bytes(const struct layout *layout, uint32_t chunk)
{
    return layout->chunks[chunk].count *
           (chunk_rounds_gradient(layout, chunk) ? sizeof(uint16_t) : sizeof(float));
}
