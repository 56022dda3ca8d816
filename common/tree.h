/* tree.h: the fixed binary tree along which towers are summed.
 * Node (level, i) covers towers [i * 2^level, (i + 1) * 2^level), clipped to their number.
 * A node is named by the towers that it covers, so two nodes nest or are disjoint. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Consecutive towers, or evaluation slices. */
struct span {
    uint32_t first, count;
};

static inline uint32_t span_end(struct span span)
{
    return span.first + span.count;
}

static inline bool span_contains(struct span outer, struct span inner)
{
    return outer.first <= inner.first && span_end(inner) <= span_end(outer);
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.first == b.first && a.count == b.count;
}

/* Safe for any values from the wire. */
bool tree_is_node(struct span span, uint32_t towers);

/* The largest node that starts `span` and lies within it. `span` is not empty. */
struct span tree_first_node(struct span span, uint32_t towers);

/* The node that is added to `node` next. `node` is not the root. */
struct span tree_sibling(struct span node, uint32_t towers);

/* The node that two siblings make, given in either order. */
struct span tree_parent(struct span node, struct span sibling);
