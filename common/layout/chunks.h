/* chunks.h: the pieces in which the flat vector is owned, sent and updated.
 *
 * What always holds:
 * - The chunks tile the vector in order, and their borders depend on the tensors alone, never on the cluster.
 * - A chunk holds some whole tensors with their gaps, or a piece of one tensor.
 * - The last chunk holds the report, and is pushed.
 * - A follower's source is pushed. A follower of a tensor has the same borders as that tensor. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

struct layout;

#define NO_CHUNK UINT32_MAX

enum chunk_role {
    CHUNK_TRAINED,  /* Workers push it, since it has a tensor that is trained or averaged. */
    CHUNK_REPORT,   /* Workers push it, but it holds only the report, so its weights never change. */
    CHUNK_FOLLOWER, /* It is computed from its source, on the same shard, whenever its turn comes. */
    CHUNK_CONSTANT,
};

struct chunk {
    size_t offset, count; /* In floats; multiples of TENSOR_ALIGNMENT. */
    uint32_t first_tensor, tensor_count;
    bool continues; /* A further piece of the tensor that the chunk before it holds. */
    enum chunk_role role;
    uint32_t source;       /* A follower's; for any other chunk, itself. */
    uint32_t period, turn; /* A follower changes in the steps where (step - 1) % period == turn. */
    /* The list of a chunk's followers: the first one, and in each of them the next. NO_CHUNK ends it. */
    uint32_t first_follower, next_follower;
};

/* For layout_create. Chunks have about a 32nd of the model each, but from 48 KiB to 1 MiB. */
bool chunks_cut(struct layout *layout, struct error *err);

static inline bool chunk_is_pushed(const struct chunk *chunk)
{
    return chunk->role == CHUNK_TRAINED || chunk->role == CHUNK_REPORT;
}

/* If not, shards and workers carry the chunk over from the step's input, and it does not travel. */
static inline bool chunk_changes(const struct chunk *chunk, uint64_t step)
{
    return chunk->role == CHUNK_TRAINED ||
           (chunk->role == CHUNK_FOLLOWER && (step - 1) % chunk->period == chunk->turn);
}
