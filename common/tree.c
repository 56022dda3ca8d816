#include "common/tree.h"

#include "common/util.h"

static struct span clipped(uint32_t first, uint64_t width, uint32_t towers)
{
    return (struct span){first, (uint32_t)MIN_OF(width, towers - first)};
}

bool tree_is_node(struct span span, uint32_t towers)
{
    return span.count > 0 && span.first < towers && span.count <= towers - span.first &&
           span_equal(tree_first_node(span, towers), span);
}

struct span tree_first_node(struct span span, uint32_t towers)
{
    uint64_t width = 1;
    while (span.first % (2 * width) == 0 && span.first + width < towers &&
           clipped(span.first, 2 * width, towers).count <= span.count)
        width *= 2;
    return clipped(span.first, width, towers);
}

struct span tree_sibling(struct span node, uint32_t towers)
{
    /* A node that ends the towers stands alone on each level until it is a right child. */
    uint32_t left_width = node.first & -node.first;
    if (span_end(node) == towers || node.count == left_width)
        return (struct span){node.first - left_width, left_width};
    return clipped(span_end(node), node.count, towers);
}

struct span tree_parent(struct span node, struct span sibling)
{
    return (struct span){MIN_OF(node.first, sibling.first), node.count + sibling.count};
}
