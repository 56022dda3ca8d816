#include "ps/coordinator/placement.h"

#include <stdlib.h>

#include "common/settings/cluster.h"
#include "ps/optimizer/update.h"

struct group {
    struct span chunks;
    size_t floats;
};

static int largest_first(const void *a, const void *b)
{
    const struct group *left = a;
    const struct group *right = b;
    if (left->floats != right->floats) return left->floats > right->floats ? -1 : 1;
    return left->chunks.first < right->chunks.first ? -1 : 1;
}

bool place_chunks(const struct layout *layout, uint32_t shards, uint32_t *owners)
{
    const struct chunk *chunks = layout->chunks;
    struct group *groups = calloc(layout->chunk_count, sizeof *groups);
    if (!groups) return false;
    size_t count = 0;
    for (uint32_t chunk = 0; chunk < layout->chunk_count; chunk++) {
        if (chunks[chunk].source != chunk) continue;
        if (count == 0 || chunk >= span_end(groups[count - 1].chunks))
            groups[count++].chunks = update_group(layout, chunk);
        groups[count - 1].floats += chunks[chunk].count;
    }
    /* Equal pieces go round the shards, which keeps all of them busy throughout a backward pass. */
    qsort(groups, count, sizeof *groups, largest_first);

    /* Frozen chunks cost no traffic, so they are balanced apart. */
    size_t loads[2][MAX_SHARDS] = {0};
    for (size_t i = 0; i < count; i++) {
        size_t *load = loads[chunk_is_pushed(&chunks[groups[i].chunks.first])];
        uint32_t lightest = 0;
        for (uint32_t shard = 1; shard < shards; shard++)
            if (load[shard] < load[lightest]) lightest = shard;
        load[lightest] += groups[i].floats;
        for (uint32_t chunk = groups[i].chunks.first; chunk < span_end(groups[i].chunks); chunk++)
            owners[chunk] = lightest;
    }
    for (uint32_t chunk = 0; chunk < layout->chunk_count; chunk++)
        owners[chunk] = owners[chunks[chunk].source];
    free(groups);
    return true;
}
