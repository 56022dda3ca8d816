/* snapshot.h: a checkpoint's contents in the chief's memory, whole or in part. */
#pragma once
#include "common/buffer.h"
#include "common/tree.h"
#include "ps/run/progress.h"

/* A large state is never in the chief's memory as a whole. It passes through in windows: runs of chunks that
 * have about this many bytes. */
enum { STATE_WINDOW_BYTES = 32 << 20 };

/* The state after one step, or a window of it. */
struct snapshot {
    struct progress progress;
    char engines[ENGINES_BYTES]; /* Empty if no GPU has worked on the run. */
    struct buffer *source;       /* Where any window can be read from (state_source.h). May be NULL. */
    bool from_worker;            /* The source needs a worker to send the first weights. */
    struct span held;            /* The window. The other chunks are NULL. */
    uint32_t chunk_count;
    /* Each holds a chunk's weights, then its optimizer state: see chunk_state_bytes. */
    struct buffer *chunks[];
};

/* The next three give NULL when memory is short. */

/* With room for every chunk, each still NULL. */
struct snapshot *snapshot_create(uint32_t chunk_count);
/* A window of the same state, each of whose chunks is still NULL. */
struct snapshot *snapshot_window(const struct snapshot *snapshot, struct span chunks);
/* A copy that holds its own references to the same chunks. */
struct snapshot *snapshot_share(const struct snapshot *snapshot);
void snapshot_destroy(struct snapshot *snapshot); /* Accepts NULL. */

static inline bool snapshot_is_whole(const struct snapshot *snapshot)
{
    return snapshot->held.count == snapshot->chunk_count;
}

static inline bool snapshot_has_last_chunk(const struct snapshot *snapshot)
{
    return span_end(snapshot->held) == snapshot->chunk_count;
}

/* The chunks from `first` on whose states fit in `bytes`, and at least one. */
struct span window_from(const struct layout *layout, uint32_t first, size_t bytes);
