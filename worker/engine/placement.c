#include "worker/engine/placement.h"

#include <stdlib.h>

#include "common/util.h"
#include "worker/backend.h"

static int larger_first(const void *left, const void *right)
{
    const struct block *a = *(struct block *const *)left;
    const struct block *b = *(struct block *const *)right;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

static size_t block_end(const struct block *block)
{
    return block->offset + round_up(block->bytes, DEVICE_ALIGNMENT);
}

/* `placed` is in order of offsets. */
static size_t lowest_gap(const struct block *block, struct block *const *placed, size_t count)
{
    size_t offset = 0;
    for (size_t i = 0; i < count && placed[i]->offset < offset + block->bytes; i++)
        if (placed[i]->first <= block->last && block->first <= placed[i]->last)
            offset = MAX_OF(offset, block_end(placed[i]));
    return offset;
}

/* Places the largest block first, and each in the lowest gap that fits. For the built-in models, the arena is
 * then within a few percent of the most bytes that are alive at once. */
bool place_blocks(struct block *blocks, size_t count, size_t *arena_bytes)
{
    struct block **order = malloc(count * sizeof(struct block *));
    if (!order) return false;
    for (size_t i = 0; i < count; i++) order[i] = &blocks[i];
    qsort(order, count, sizeof(struct block *), larger_first);

    *arena_bytes = 0;
    for (size_t i = 0; i < count && order[i]->bytes; i++) {
        struct block *block = order[i];
        block->offset = lowest_gap(block, order, i);
        *arena_bytes = MAX_OF(*arena_bytes, block_end(block));
        size_t at = i;
        for (; at > 0 && order[at - 1]->offset > block->offset; at--) order[at] = order[at - 1];
        order[at] = block;
    }
    free(order);
    return true;
}
