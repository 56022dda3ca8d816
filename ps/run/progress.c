#include "ps/run/progress.h"

#include <stdlib.h>

struct snapshot *snapshot_create(uint32_t chunk_count)
{
    struct snapshot *snapshot = calloc(1, sizeof *snapshot + chunk_count * sizeof(struct buffer *));
    if (snapshot) snapshot->chunk_count = chunk_count;
    return snapshot;
}

struct snapshot *snapshot_share(const struct snapshot *snapshot)
{
    struct snapshot *copy = snapshot_create(snapshot->chunk_count);
    if (copy) *copy = *snapshot;
    for (uint32_t chunk = 0; copy && chunk < copy->chunk_count; chunk++)
        copy->chunks[chunk] = buffer_ref(snapshot->chunks[chunk]);
    return copy;
}

void snapshot_destroy(struct snapshot *snapshot)
{
    for (uint32_t chunk = 0; snapshot && chunk < snapshot->chunk_count; chunk++)
        buffer_unref(snapshot->chunks[chunk]);
    free(snapshot);
}
