#include "ps/shard/parts.h"

#include <math.h>
#include <stdlib.h>

#include "common/settings/training.h"
#include "common/util.h"

enum {
    MAX_UNMERGED = 8, /* Beyond this many parts, memory matters more than summing in one pass. */
    BLOCK_FLOATS = 1024,
    MAX_DEPTH = 14,
};

_Static_assert(MAX_TOWERS <= 1 << (MAX_DEPTH - 2), "the stack of partial sums is too low");

static void add(float *sum, const float *left, const float *right, size_t count)
{
    for (size_t i = 0; i < count; i++) sum[i] = left[i] + right[i];
}

/* Replaces items [from, to), which may be none, by one. */
static void splice(struct parts *parts, size_t from, size_t to, struct part part)
{
    struct part *items = parts->list.items;
    for (size_t i = from; i < to; i++) {
        parts->covered -= items[i].node.count;
        buffer_unref(items[i].values);
    }
    memmove(items + from + 1, items + to, (parts->list.count - to) * sizeof *items);
    parts->list.count = parts->list.count + 1 - (to - from);
    parts->covered += part.node.count;
    items[from] = part;
}

static bool are_siblings(struct span left, struct span right, uint32_t towers)
{
    return span_equal(tree_sibling(right, towers), left);
}

static bool merge_one_pair(struct parts *parts, uint32_t towers)
{
    for (size_t i = 1; i < parts->list.count; i++) {
        struct part left = parts->list.items[i - 1];
        struct part right = parts->list.items[i];
        if (!are_siblings(left.node, right.node, towers)) continue;
        struct buffer *sum = buffer_create(left.values->bytes);
        if (!sum) return false;
        add(sum->data, left.values->data, right.values->data, sum->bytes / sizeof(float));
        splice(parts, i - 1, i + 1, (struct part){tree_parent(left.node, right.node), sum});
        return true;
    }
    return false;
}

bool parts_add(struct parts *parts, struct span node, struct buffer *values, uint32_t towers)
{
    if (!vector_reserve(&parts->list.items, &parts->list.capacity, parts->list.count + 1,
                        sizeof(struct part)))
        return false;
    const struct part *items = parts->list.items;
    size_t from = 0;
    while (from < parts->list.count && span_end(items[from].node) <= node.first) from++;
    if (from < parts->list.count && span_contains(items[from].node, node)) return true;
    size_t to = from;
    while (to < parts->list.count && span_contains(node, items[to].node)) to++;
    splice(parts, from, to, (struct part){node, buffer_ref(values)});
    while (parts->list.count > MAX_UNMERGED && parts->covered < towers && merge_one_pair(parts, towers)) {
    }
    return true;
}

void parts_free(struct parts *parts)
{
    for (size_t i = 0; i < parts->list.count; i++) buffer_unref(parts->list.items[i].values);
    free(parts->list.items);
    *parts = (struct parts){0};
}

static void sum_block(const struct parts *parts, float *root, size_t offset, size_t count)
{
    float scratch[MAX_DEPTH][BLOCK_FLOATS];
    struct span nodes[MAX_DEPTH];
    const float *values[MAX_DEPTH];
    size_t depth = 0;
    for (size_t i = 0; i < parts->list.count; i++) {
        struct span node = parts->list.items[i].node;
        const float *value = (const float *)parts->list.items[i].values->data + offset;
        for (; depth > 0 && are_siblings(nodes[depth - 1], node, parts->covered); depth--) {
            float *sum = depth == 1 ? root + offset : scratch[depth - 1];
            add(sum, values[depth - 1], value, count);
            node = tree_parent(nodes[depth - 1], node);
            value = sum;
        }
        nodes[depth] = node;
        values[depth++] = value;
    }
    if (parts->list.count == 1) memcpy(root + offset, values[0], count * sizeof *root);
}

void parts_sum(const struct parts *parts, float *root, size_t count)
{
    for (size_t offset = 0; offset < count; offset += BLOCK_FLOATS)
        sum_block(parts, root, offset, MIN_OF(count - offset, BLOCK_FLOATS));
}

struct span parts_find_non_finite(const struct parts *parts)
{
    for (size_t i = 0; i < parts->list.count; i++) {
        const struct part *part = &parts->list.items[i];
        const float *values = part->values->data;
        for (size_t j = 0; j < part->values->bytes / sizeof *values; j++)
            if (!isfinite(values[j])) return part->node;
    }
    return (struct span){0};
}
