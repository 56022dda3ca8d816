#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/util.h"
#include "feeder/order.h"

static void every_sample_comes_once(void **state)
{
    (void)state;
    const uint64_t counts[] = {1, 2, 3, 255, 256, 257, 1024, 1025, 60000};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        bool *seen = test_calloc(counts[i], sizeof *seen);
        for (uint64_t position = 0; position < counts[i]; position++) {
            uint64_t index = shuffled_index(7, i, position, counts[i]);
            assert_true(index < counts[i] && !seen[index]);
            seen[index] = true;
        }
        test_free(seen);
    }
}

static void assert_even(const unsigned *counts, size_t cells, double expected, double limit)
{
    double chi_square = 0;
    for (size_t i = 0; i < cells; i++)
        chi_square += (counts[i] - expected) * (counts[i] - expected) / expected;
    assert_true(chi_square < limit);
}

static void all_orders_of_four_are_equally_likely(void **state)
{
    (void)state;
    unsigned counts[4 * 3 * 2] = {0};
    for (uint64_t pass = 0; pass < 12000; pass++) {
        uint64_t a = shuffled_index(0, pass, 0, 4), b = shuffled_index(0, pass, 1, 4);
        counts[a * 6 + (b - (b > a)) * 2 + (shuffled_index(0, pass, 2, 4) > shuffled_index(0, pass, 3, 4))]++;
    }
    assert_even(counts, COUNT_OF(counts), 500, 50); /* Chance passes this 999 times in 1000. */
}

/* Data comes sorted by class, so neighbours in a batch must be unrelated in the index. */
static void neighbours_come_from_anywhere(void **state)
{
    (void)state;
    enum { COUNT = 100000, PARTS = 10 };
    unsigned counts[PARTS * PARTS] = {0};
    for (uint64_t position = 0; position < COUNT; position += 2)
        counts[shuffled_index(1, 0, position, COUNT) * PARTS / COUNT * PARTS +
               shuffled_index(1, 0, position + 1, COUNT) * PARTS / COUNT]++;
    assert_even(counts, COUNT_OF(counts), 500, 149);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_sample_comes_once),
                                       cmocka_unit_test(all_orders_of_four_are_equally_likely),
                                       cmocka_unit_test(neighbours_come_from_anywhere)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
