/* Chunks are cut in three passes: the tensors that have their own values; their followers, which copy those
 * borders; and then, once all are in order, the links between followers and sources. */
#include "common/layout/chunks.h"

#include <assert.h>
#include <stdlib.h>

#include "common/layout/layout.h"
#include "common/util.h"
#include "common/vector.h"

enum { LARGE_CHUNK_FLOATS = (1 << 20) / sizeof(float), SMALL_CHUNK_FLOATS = (256 << 10) / sizeof(float) };
enum { USUAL_CHUNKS = 32, FEWEST_CHUNKS = 6, MAX_CHUNKS = 1 << 22 };

struct cutter {
    const struct layout *layout;
    size_t target;      /* The floats that a chunk should have. */
    bool *starts_chunk; /* For each tensor: it must not share a chunk with the one before. */
    VECTOR(struct chunk) chunks;
    bool failed;
};

/* Below a small chunk's size, a message costs more than its bytes; but even a tiny model spreads over shards.
 * LARS adds up its norms chunk by chunk, so the formula must not depend on the cluster. */
static size_t target_floats(const struct layout *layout)
{
    size_t floats = 0;
    for (uint32_t i = 0; i < layout->tensor_count; i++) {
        enum update_rule rule = layout->tensors[i].rule;
        bool is_for_ring = rule == RULE_RING || (rule == RULE_REPORT && layout_ring_block(layout));
        if (rule != RULE_FOLLOWS && !is_for_ring) floats += tensor_padded_count(&layout->tensors[i]);
    }
    size_t least = MIN_OF(SMALL_CHUNK_FLOATS, divide_up(floats, FEWEST_CHUNKS));
    size_t usual = MIN_OF(LARGE_CHUNK_FLOATS, divide_up(floats, USUAL_CHUNKS));
    return round_up(MAX_OF(MAX_OF(least, usual), 1), TENSOR_ALIGNMENT);
}

/* Whether two neighbours follow two neighbours in the same way, and so can share a chunk. */
static bool follow_together(const struct layout_tensor *first, const struct layout_tensor *second)
{
    return first->rule == RULE_FOLLOWS && second->rule == RULE_FOLLOWS &&
           second->source == first->source + 1 && second->rate == first->rate &&
           second->period == first->period;
}

/* A run of followers mirrors a run of sources, so no chunk may reach beyond either end of that run. */
static void mark_borders(struct cutter *cutter)
{
    const struct layout *layout = cutter->layout;
    for (uint32_t i = 0; i + 1 < layout->tensor_count; i++) {
        const struct layout_tensor *tensor = &layout->tensors[i];
        if (tensor->rule != RULE_FOLLOWS) continue;
        if (i == 0 || !follow_together(tensor - 1, tensor)) cutter->starts_chunk[tensor->source] = true;
        if (!follow_together(tensor, tensor + 1)) cutter->starts_chunk[tensor->source + 1] = true;
    }
    if (layout_ring_block(layout)) cutter->starts_chunk[layout->tensor_count - 1] = true;
}

static void add_chunk(struct cutter *cutter, struct chunk chunk)
{
    cutter->failed =
        cutter->failed || cutter->chunks.count == MAX_CHUNKS || !VECTOR_PUSH(&cutter->chunks, chunk);
}

static void add_pieces(struct cutter *cutter, uint32_t index, size_t piece_floats)
{
    const struct layout_tensor *tensor = &cutter->layout->tensors[index];
    size_t total = tensor_padded_count(tensor);
    for (size_t done = 0; done < total && !cutter->failed; done += piece_floats)
        add_chunk(cutter, (struct chunk){.offset = tensor->offset + done,
                                         .count = MIN_OF(piece_floats, total - done),
                                         .first_tensor = index,
                                         .tensor_count = 1,
                                         .continues = done > 0});
}

static void cut_all_but_followers(struct cutter *cutter)
{
    const struct layout *layout = cutter->layout;
    /* Room to spare lets small tensors ride with a full-sized one instead of travelling alone. */
    size_t limit = cutter->target + cutter->target / 4;
    bool last_is_open = false; /* The newest chunk holds whole tensors, up to the present one. */
    for (uint32_t i = 0; i < layout->tensor_count && !cutter->failed; i++) {
        const struct layout_tensor *tensor = &layout->tensors[i];
        size_t count = tensor_padded_count(tensor);
        struct chunk *open = last_is_open ? &cutter->chunks.items[cutter->chunks.count - 1] : NULL;
        last_is_open = false;
        if (tensor->rule == RULE_FOLLOWS) continue;
        if (tensor->rule == RULE_RING) {
            add_pieces(cutter, i, layout_ring_block(layout));
        } else if (count > limit && tensor->rule != RULE_REPORT) {
            add_pieces(cutter, i,
                       round_up(divide_up(count, divide_up(count, cutter->target)), TENSOR_ALIGNMENT));
        } else if (open && !cutter->starts_chunk[i] && open->count + count <= limit) {
            open->count += count;
            open->tensor_count++;
            last_is_open = true;
        } else {
            add_pieces(cutter, i, count);
            last_is_open = true;
        }
    }
}

/* The index of the chunk that holds a float, among `count` that are in order. */
static uint32_t find_chunk(const struct chunk *chunks, size_t count, size_t offset)
{
    assert(chunks && count > 0);
    size_t low = 0;
    for (size_t high = count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if (chunks[middle].offset <= offset)
            low = middle;
        else
            high = middle;
    }
    assert(offset - chunks[low].offset < chunks[low].count);
    return (uint32_t)low;
}

static void cut_followers(struct cutter *cutter)
{
    const struct layout *layout = cutter->layout;
    size_t source_count = cutter->chunks.count;
    for (uint32_t i = 0; i < layout->tensor_count && !cutter->failed; i++) {
        const struct layout_tensor *follower = &layout->tensors[i];
        if (follower->rule != RULE_FOLLOWS) continue;
        size_t source_offset = layout->tensors[follower->source].offset;
        /* None begins with the source if an earlier follower's chunk has taken this one in. */
        for (size_t at = find_chunk(cutter->chunks.items, source_count, source_offset);
             at < source_count && cutter->chunks.items[at].first_tensor == follower->source; at++) {
            struct chunk mirror = cutter->chunks.items[at];
            mirror.offset = follower->offset + (mirror.offset - source_offset);
            mirror.first_tensor = i;
            add_chunk(cutter, mirror);
        }
    }
}

static int by_offset(const void *a, const void *b)
{
    return ((const struct chunk *)a)->offset < ((const struct chunk *)b)->offset ? -1 : 1;
}

/* Followers count as constant here, until they are linked. */
static enum chunk_role role_of(const struct layout *layout, const struct chunk *chunk)
{
    if (layout->tensors[chunk->first_tensor].rule == RULE_REPORT) return CHUNK_REPORT;
    for (uint32_t i = 0; i < chunk->tensor_count; i++)
        if (tensor_is_pushed(&layout->tensors[chunk->first_tensor + i])) return CHUNK_TRAINED;
    return CHUNK_CONSTANT;
}

/* What follows a constant chunk stays constant too. */
static void link_to_source(struct layout *layout, uint32_t index)
{
    struct chunk *chunk = &layout->chunks[index];
    const struct layout_tensor *tensor = &layout->tensors[chunk->first_tensor];
    size_t within = chunk->offset - tensor->offset;
    uint32_t source = tensor->rule == RULE_RING ? layout->chunk_count - 1
                                                : find_chunk(layout->chunks, layout->chunk_count,
                                                             layout->tensors[tensor->source].offset + within);
    if (!chunk_is_pushed(&layout->chunks[source])) return;
    chunk->role = CHUNK_FOLLOWER;
    chunk->source = source;
    chunk->period = tensor->rule == RULE_RING ? (uint32_t)(tensor->count / chunk->count) : tensor->period;
    chunk->turn = tensor->rule == RULE_RING ? (uint32_t)(within / chunk->count) : tensor->period - 1;
    chunk->next_follower = layout->chunks[source].first_follower;
    layout->chunks[source].first_follower = index;
}

static void assign_roles(struct layout *layout)
{
    size_t end = 0;
    for (uint32_t i = 0; i < layout->chunk_count; i++) {
        struct chunk *chunk = &layout->chunks[i];
        assert(chunk->offset == end);
        end += chunk->count;
        chunk->role = role_of(layout, chunk);
        chunk->source = i;
        chunk->first_follower = chunk->next_follower = NO_CHUNK;
    }
    assert(end == layout->floats && chunk_is_pushed(&layout->chunks[layout->chunk_count - 1]));
    for (uint32_t i = 0; i < layout->chunk_count; i++) {
        enum update_rule rule = layout->tensors[layout->chunks[i].first_tensor].rule;
        if (rule == RULE_FOLLOWS || rule == RULE_RING) link_to_source(layout, i);
    }
}

bool chunks_cut(struct layout *layout, struct error *err)
{
    assert(layout->tensor_count > 0);
    struct cutter cutter = {.layout = layout,
                            .target = target_floats(layout),
                            .starts_chunk = calloc(layout->tensor_count, sizeof(bool))};
    cutter.failed = !cutter.starts_chunk;
    if (!cutter.failed) mark_borders(&cutter);
    cut_all_but_followers(&cutter);
    cut_followers(&cutter);
    free(cutter.starts_chunk);
    layout->chunks = cutter.chunks.items;
    layout->chunk_count = (uint32_t)cutter.chunks.count;
    if (cutter.failed || !layout->chunks)
        return error_fail(err, "the model has too many chunks for this host's memory; make it smaller");
    qsort(layout->chunks, layout->chunk_count, sizeof *layout->chunks, by_offset);
    assign_roles(layout);
    return true;
}
