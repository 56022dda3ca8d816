#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "common/util.h"
#include "feeder/balance.h"

enum { CLASSES = 5, IMAGES = 400 + 100 + 4 };

/* Classes 0 and 3 have no images, and the others' are not in order. */
static struct sample samples[IMAGES];
static struct sample_set set;
static const struct split_index train = {.set = &set, .count = IMAGES};

static int label_samples(void **state)
{
    (void)state;
    set = (struct sample_set){.samples = samples, .count = IMAGES};
    for (int i = 0; i < IMAGES; i++) samples[i].label = i >= 500 ? 2 : i % 5 ? 4 : 1;
    return 0;
}

struct draws {
    unsigned of_image[IMAGES], of_class[CLASSES], unlabelled;
};

static struct draws draw(double power, uint64_t seed, uint64_t passes)
{
    uint64_t *counts = split_count_classes(&train, CLASSES);
    struct balance *balance = balance_create(&train, counts, CLASSES, power, seed, &(struct error){0});
    free(counts);
    struct draws draws = {0};
    for (uint64_t i = 0; i < passes * IMAGES; i++) {
        uint64_t index = balance_index(balance, i / IMAGES, i % IMAGES);
        assert_true(index < IMAGES);
        draws.of_image[index]++;
        ++*(samples[index].label == NO_LABEL ? &draws.unlabelled : &draws.of_class[samples[index].label]);
    }
    balance_destroy(balance);
    return draws;
}

static void classes_share_a_pass_by_the_power(void **state)
{
    (void)state;
    struct draws equal = draw(1, 0, 1), roots = draw(0.5, 0, 1);
    assert_memory_equal(equal.of_class, ((unsigned[]){0, 168, 168, 0, 168}), sizeof equal.of_class);
    /* 504 places as 10 : 2 : 20 are 157.5, 31.5 and 315. */
    assert_in_range(roots.of_class[1], 157, 158);
    assert_in_range(roots.of_class[2], 31, 32);
    assert_in_range(roots.of_class[4], 314, 315);
}

static void no_image_comes_again_before_all_of_its_class(void **state)
{
    (void)state;
    const unsigned sizes[CLASSES] = {0, 100, 4, 0, 400};
    for (unsigned passes = 1; passes <= 6; passes++) {
        struct draws draws = draw(1, 0, passes);
        for (size_t i = 0; i < IMAGES; i++) {
            unsigned size = sizes[samples[i].label];
            assert_in_range(draws.of_image[i], passes * 168 / size, divide_up(passes * 168, size));
        }
    }
}

static void the_seed_chooses_the_images(void **state)
{
    (void)state;
    struct draws one = draw(1, 1, 1), again = draw(1, 1, 1), other = draw(1, 2, 1);
    assert_memory_equal(one.of_image, again.of_image, sizeof one.of_image);
    assert_memory_not_equal(one.of_image, other.of_image, sizeof one.of_image);
}

static void a_few_images_without_a_label_are_no_rare_class(void **state)
{
    (void)state;
    for (int i = 500; i < IMAGES; i++) samples[i].label = NO_LABEL;
    struct draws draws = draw(1, 0, 1);
    assert_in_range(draws.unlabelled, 1, 4);
    assert_in_range(draws.of_class[1], draws.of_class[4] - 1, draws.of_class[4] + 1);
}

static void an_image_with_several_labels_is_drawn_as_its_rarest_class(void **state)
{
    (void)state;
    /* Class 1's images show class 4 as well, so 500 images have that. */
    static int32_t items[2 * IMAGES];
    static size_t starts[IMAGES + 1];
    for (size_t i = 0, end = 0; i < IMAGES; starts[++i] = end) {
        items[end++] = samples[i].label;
        if (samples[i].label == 1) items[end++] = 4;
    }
    set.list_items = items;
    set.list_starts = starts;
    /* 504 places as 100/100 : 4/4 : 400/500 are 180, 180 and 144. */
    struct draws draws = draw(1, 0, 1);
    assert_memory_equal(draws.of_class, ((unsigned[]){0, 180, 180, 0, 144}), sizeof draws.of_class);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(classes_share_a_pass_by_the_power, label_samples),
        cmocka_unit_test_setup(no_image_comes_again_before_all_of_its_class, label_samples),
        cmocka_unit_test_setup(the_seed_chooses_the_images, label_samples),
        cmocka_unit_test_setup(a_few_images_without_a_label_are_no_rare_class, label_samples),
        cmocka_unit_test_setup(an_image_with_several_labels_is_drawn_as_its_rarest_class, label_samples)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
