#include "ps/run/snapshot.h"

#include <stdlib.h>
#include <string.h>

#include "ps/optimizer/optimizer.h"

struct snapshot *snapshot_create(uint32_t chunk_count)
{
    struct snapshot *snapshot = calloc(1, sizeof *snapshot + chunk_count * sizeof(struct buffer *));
    if (snapshot) snapshot->chunk_count = snapshot->held.count = chunk_count;
    return snapshot;
}

struct snapshot *snapshot_window(const struct snapshot *snapshot, struct span chunks)
{
    struct snapshot *window = snapshot_create(snapshot->chunk_count);
    if (!window) return NULL;
    memcpy(window, snapshot, offsetof(struct snapshot, chunks));
    buffer_ref(window->source);
    window->held = chunks;
    return window;
}

struct snapshot *snapshot_share(const struct snapshot *snapshot)
{
    struct snapshot *copy = snapshot_window(snapshot, snapshot->held);
    for (uint32_t chunk = 0; copy && chunk < copy->chunk_count; chunk++)
        copy->chunks[chunk] = buffer_ref(snapshot->chunks[chunk]);
    return copy;
}

void snapshot_destroy(struct snapshot *snapshot)
{
    for (uint32_t chunk = 0; snapshot && chunk < snapshot->chunk_count; chunk++)
        buffer_unref(snapshot->chunks[chunk]);
    if (snapshot) buffer_unref(snapshot->source);
    free(snapshot);
}

struct span window_from(const struct layout *layout, uint32_t first, size_t bytes)
{
    struct span window = {first, 1};
    for (size_t used = chunk_state_bytes(layout, first); span_end(window) < layout->chunk_count;
         window.count++) {
        used += chunk_state_bytes(layout, span_end(window));
        if (used > bytes) break;
    }
    return window;
}
