#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/tree.h"
#include "common/util.h"

enum { MOST_TOWERS = 40 };

static struct span by_definition(uint32_t level, uint32_t index, uint32_t towers)
{
    uint32_t first = index << level;
    return (struct span){first, MIN_OF(first + (1U << level), towers) - first};
}

static bool is_defined(struct span span, uint32_t towers)
{
    for (uint32_t level = 0; level < 7; level++)
        if (span.first < towers && span_equal(by_definition(level, span.first >> level, towers), span))
            return true;
    return false;
}

static void nodes_are_exactly_the_clipped_powers_of_two(void **state)
{
    (void)state;
    for (uint32_t towers = 1; towers <= MOST_TOWERS; towers++)
        for (struct span span = {0}; span.first <= towers; span.first++)
            for (span.count = 0; span.count <= towers + 1; span.count++)
                assert_int_equal(tree_is_node(span, towers), is_defined(span, towers));
    assert_false(tree_is_node((struct span){2, UINT32_MAX}, 4));
}

static void siblings_make_their_parent_all_the_way_to_the_root(void **state)
{
    (void)state;
    for (uint32_t towers = 1; towers <= MOST_TOWERS; towers++) {
        for (uint32_t tower = 0; tower < towers; tower++) {
            struct span node = {tower, 1};
            for (uint32_t level = 1; node.count < towers; level++) {
                struct span parent = by_definition(level, tower >> level, towers);
                if (span_equal(parent, node)) continue;
                struct span sibling = tree_sibling(node, towers);
                assert_true(span_equal(tree_sibling(sibling, towers), node));
                node = tree_parent(node, sibling);
                assert_true(span_equal(node, parent));
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(nodes_are_exactly_the_clipped_powers_of_two),
                                       cmocka_unit_test(siblings_make_their_parent_all_the_way_to_the_root)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
