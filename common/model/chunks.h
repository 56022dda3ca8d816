/* chunks.h: the pieces in which the flat vector is owned, sent and updated. */
#pragma once
#include "common/model/model.h"
#include "common/settings/training.h"

enum chunk_role {
    CHUNK_TRAINED,
    CHUNK_FROZEN,  /* All its tensors are. */
    CHUNK_AVERAGE, /* Follows its source's weights. */
    CHUNK_QUEUED,  /* One step's keys, which it takes from its source when its turn comes. */
    CHUNK_KEYS,    /* MoCo's metrics tensor: pushed, though its weights stay zeros. */
};

/* Some whole tensors with their gaps, or a piece of one. Chunks tile the flat vector in order. */
struct chunk {
    size_t offset, count; /* In floats; multiples of TENSOR_ALIGNMENT. */
    int first_tensor, tensor_count;
    bool continues; /* A further piece of the tensor that the chunk before it holds. */
    enum chunk_role role;
    uint32_t source; /* The chunk whose update changes it, and whose shard it shares. Mostly itself. */
};

struct chunk_table {
    struct chunk *chunks;
    uint32_t count;
    uint32_t averages; /* The first so many chunks; each has its source that many further on. */
    uint32_t queued;   /* The queue's chunks, which come just before the last. */
};

static inline bool chunk_is_pushed(const struct chunk *chunk)
{
    return chunk->role == CHUNK_TRAINED || chunk->role == CHUNK_KEYS;
}

/* The chunk that changes with a pushed one in this step; or itself, if none does. */
uint32_t chunk_follower(const struct chunk_table *table, uint32_t chunk, uint64_t step);
/* If not, shards and workers carry the chunk over from the step's input, and it does not travel. */
bool chunk_changes(const struct chunk_table *table, uint32_t chunk, uint64_t step);

/* About model / 32 each, but from 48 KiB to 1 MiB. The borders depend on the tensors' sizes alone.
 * The last chunk holds the metrics and is always pushed. */
bool chunk_table_build(struct chunk_table *table, const struct model *model, struct error *err);
void chunk_table_free(struct chunk_table *table);

/* Weights travel to workers as they are, except that 16-bit precisions round kernels first. */
bool precision_rounds_kernels(enum precision precision);
size_t chunk_wire_bytes(const struct model *model, const struct chunk *chunk, enum precision precision);
/* `weights` are the chunk's own chunk->count floats. */
void chunk_encode(const struct model *model, const struct chunk *chunk, enum precision precision,
                  const float *weights, void *wire);
/* Puts each piece at its place in a worker's flat vector, still rounded. */
void chunk_decode(const struct model *model, const struct chunk *chunk, enum precision precision,
                  const void *wire, float *flat);

/* The part of one tensor, with its gap, that a chunk holds. On the wire the pieces follow one another. */
struct chunk_piece {
    size_t offset, count; /* In floats, within the flat vector. */
    bool rounded;         /* It travels in 16 bits. */
    size_t wire_bytes;
    /* Where those bytes lie in a worker's flat vector, in which a rounded tensor fills half of its place. */
    size_t place_bytes;
};

/* `index` is below chunk->tensor_count. */
struct chunk_piece chunk_piece_at(const struct model *model, const struct chunk *chunk, int index,
                                  enum precision precision);
