/* The shortcuts that must change no byte: vector code, and decoding only a part. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/random.h"
#include "common/util.h"
#include "feeder/data/read.h"
#include "feeder/data/stock.h"
#include "feeder/image/decode.h"
#include "tests/unit/feeder/noise_jpeg.h"

static uint32_t draw(struct random *random, uint32_t least, uint32_t greatest)
{
    return least + (uint32_t)random_below(random, greatest - least + 1);
}

static struct axis random_axis(struct random *random, uint32_t side)
{
    struct axis axis = {
        .length = draw(random, 1, side), .scaled = draw(random, 1, 60), .count = draw(random, 1, 40)};
    axis.first = draw(random, 0, side - axis.length);
    axis.offset = (int64_t)draw(random, 0, 8) - 4;
    return axis;
}

/* With memory of its own, so that the sanitizers see any access past the slack. */
static uint8_t *resized(struct pixels image, const struct view *view, enum interpolation filter,
                        bool portable)
{
    struct error err;
    struct resizer resizer = {.portable = portable};
    struct rect needed;
    assert_true(resize_prepare(&resizer, view, filter, &needed, &err));
    uint8_t *result = test_malloc((size_t)view->x.count * view->y.count * IMAGE_CHANNELS);
    resize_run(&resizer, pixels_within(image, needed), result);
    resizer_free(&resizer);
    return result;
}

static void vector_code_gives_the_portable_bytes(void **state)
{
    (void)state;
    for (uint64_t trial = 0; trial < 500; trial++) {
        struct random random = {.key = trial};
        uint32_t width = draw(&random, 1, trial % 2 ? 150 : 6), height = draw(&random, 1, trial % 3 ? 90 : 4);
        size_t bytes = (size_t)width * height * IMAGE_CHANNELS + SLACK_BYTES;
        uint8_t *noise = test_malloc(bytes);
        for (size_t i = 0; i < bytes; i++)
            noise[i] = random_bits(&random) & 1 ? 255 : 0; /* Bicubic overshoots. */
        struct view view = {.mirrored = trial & 4};
        view.x = random_axis(&random, width);
        view.y = random_axis(&random, height);
        enum interpolation filter = trial & 8 ? INTERPOLATION_BICUBIC : INTERPOLATION_BILINEAR;
        uint8_t *fast = resized(pixels_packed(noise, width, height), &view, filter, false);
        uint8_t *plain = resized(pixels_packed(noise, width, height), &view, filter, true);
        assert_memory_equal(fast, plain, (size_t)view.x.count * view.y.count * IMAGE_CHANNELS);
        test_free(fast);
        test_free(plain);
        test_free(noise);
    }
}

static void shrinking_far_keeps_a_flat_colour(void **state)
{
    (void)state;
    static uint8_t row[40000 * IMAGE_CHANNELS + SLACK_BYTES];
    memset(row, 201, sizeof row);
    struct view view = {.x = {.length = 40000, .scaled = 2, .count = 2},
                        .y = {.length = 1, .scaled = 1, .count = 1}};
    uint8_t *result = resized(pixels_packed(row, 40000, 1), &view, INTERPOLATION_BICUBIC, false);
    assert_memory_equal(result, row, 2 * IMAGE_CHANNELS);
    test_free(result);
}

static void compare_parts(const struct image *image, int parts, const char *name)
{
    struct error err;
    struct decoder of_whole = {0}, of_part = {0};
    struct pixels whole, pixels;
    assert_int_equal(
        image_decode(&of_whole, image, (struct rect){0, 0, image->width, image->height}, &whole, &err),
        OUTCOME_OK);
    struct random random = {.key = image->file.size};
    for (int i = 0; i < parts; i++) {
        struct rect part = {.x = draw(&random, 0, image->width - 1)};
        part.y = draw(&random, 0, image->height - 1);
        part.width = draw(&random, 1, image->width - part.x);
        part.height = draw(&random, 1, image->height - part.y);
        assert_int_equal(image_decode(&of_part, image, part, &pixels, &err), OUTCOME_OK);
        struct pixels expected = pixels_within(whole, part);
        for (size_t y = 0; y < part.height; y++)
            if (memcmp(pixels.data + y * pixels.stride, expected.data + y * expected.stride,
                       (size_t)part.width * IMAGE_CHANNELS) != 0)
                fail_msg("%s at 1/%u: %u x %u from (%u, %u) differs in row %zu", name, image->divisor,
                         part.width, part.height, part.x, part.y, y);
    }
    decoder_free(&of_whole);
    decoder_free(&of_part);
}

/* Returns the number of scales. */
static int compare_parts_at_each_scale(struct bytes bytes, int parts, const char *name)
{
    struct error err;
    int compared = 0;
    struct data_settings data = {.max_pixels = 1 << 30, .exif_orientation = true, .extra_formats = true};
    struct image image;
    while (image_open(&image, bytes, &data, true, &err) == OUTCOME_OK) {
        compare_parts(&image, parts, name);
        compared++;
        data.shrink = (MIN_OF(image.width, image.height) - 1) / 2;
        if (data.shrink == 0 || image.divisor == 8) break;
    }
    return compared;
}

static void compare_parts_in(const char *folder, int parts)
{
    struct error err;
    struct sample_set set = {0};
    struct scratch file = {0};
    int compared = 0;
    struct stock stock = {0};
    assert_true(stock_take(&stock, folder, &err) && stock_add_images(&stock, 0, NO_LABEL, &set, &err) &&
                stock_measure(&set, 0, &err));
    stock_free(&stock);
    for (size_t i = 0; i < set.count; i++) {
        struct bytes bytes;
        assert_int_equal(sample_read(&set, &set.samples[i], &file, &bytes, &err), OUTCOME_OK);
        compared += compare_parts_at_each_scale(bytes, parts, set.text + set.samples[i].name);
    }
    assert_true(compared > (int)set.count);
    scratch_free(&file);
    samples_free(&set);
}

static void parts_equal_the_whole(void **state)
{
    (void)state;
    compare_parts_in(BELFRY_SOURCE_DIR "/tests/fuzz/seeds/image", 150);
}

static void parts_of_unusual_files_equal_the_whole(void **state)
{
    (void)state;
    const char *data = getenv("BELFRY_TEST_DATA");
    if (data) {
        compare_parts_in(path_join(data, "odd-images").text, 3);
        return;
    }
    print_message("BELFRY_TEST_DATA does not name a folder of real images\n");
    skip();
}

static void parts_equal_the_whole_at_every_sampling_and_scale(void **state)
{
    (void)state;
    static const char *const kinds[] = {"baseline", "progressive", "grey"};
    for (int i = 0; i < 48; i++) {
        const int kind = i / 16;
        const struct jpeg_form form = {.width = 331,
                                       .height = 203,
                                       .across = 1 + i % 4,
                                       .down = 1 + i / 4 % 4,
                                       .progressive = kind == 1,
                                       .grey = kind == 2};
        if (form.across * form.down + 2 > C_MAX_BLOCKS_IN_MCU) continue;
        char name[32];
        snprintf(name, sizeof name, "%d x %d, %s", form.across, form.down, kinds[kind]);
        struct bytes file = noise_jpeg(form, 1);
        assert_int_equal(compare_parts_at_each_scale(file, 25, name), 4);
        free((void *)file.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(vector_code_gives_the_portable_bytes),
                                       cmocka_unit_test(shrinking_far_keeps_a_flat_colour),
                                       cmocka_unit_test(parts_equal_the_whole),
                                       cmocka_unit_test(parts_equal_the_whole_at_every_sampling_and_scale),
                                       cmocka_unit_test(parts_of_unusual_files_equal_the_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
