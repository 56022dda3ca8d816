/* Belfry's reader of a JPEG's Huffman codes, against libjpeg's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/util.h"
#include "tests/unit/feeder/huffman_twin.h"
#include "tests/unit/feeder/noise_jpeg.h"

static const struct jpeg_form with_restarts = {
    .width = 90, .height = 70, .across = 2, .down = 2, .restart_interval = 4};

static void every_regular_file_is_read_to_its_end(void **state)
{
    (void)state;
    static const int qualities[] = {1, 30, 75, 95, 100};
    static const unsigned intervals[] = {0, 1, 7, 100};
    for (uint64_t trial = 0; trial < 400; trial++) {
        struct random random = {.key = trial};
        struct jpeg_form form = {.width = 1 + (unsigned)random_below(&random, 200),
                                 .height = 1 + (unsigned)(trial * 37 % 150),
                                 .quality = qualities[trial % COUNT_OF(qualities)],
                                 .restart_interval = intervals[trial % COUNT_OF(intervals)],
                                 .own_tables = trial % 3 == 0,
                                 .grey = trial % 7 == 0};
        form.across = 1 + (int)random_below(&random, 4);
        form.down = 1 + (int)random_below(&random, 2);
        struct bytes file = noise_jpeg(form, trial);
        assert_int_equal(twin_compare(file), TWIN_SAME);
        file.size -= 2; /* Without the end marker. */
        assert_int_equal(twin_compare(file), TWIN_SAME);
        file.size -= 1;
        assert_int_equal(twin_compare(file), TWIN_IRREGULAR);
        free((void *)file.data);
    }
}

static void a_spoilt_file_is_read_alike_or_left_to_libjpeg(void **state)
{
    (void)state;
    int results[TWIN_DIFFERENT + 1] = {0};
    for (uint64_t trial = 0; trial < 3000; trial++) {
        struct random random = {.key = trial};
        struct jpeg_form form = with_restarts;
        if (trial % 2) form.restart_interval = 0;
        struct bytes file = noise_jpeg(form, trial % 5);
        uint8_t *spoilt = (uint8_t *)file.data + random_below(&random, file.size - 8);
        if (trial % 3)
            *spoilt = (uint8_t)random_bits(&random);
        else /* Sixteen ones are no code. */
            memcpy(spoilt, (uint8_t[]){0xff, 0, 0xff, 0, 0xff, 0}, 6);
        results[twin_compare(file)]++;
        free((void *)file.data);
    }
    assert_int_equal(results[TWIN_DIFFERENT], 0);
    assert_true(results[TWIN_SAME] > 100 && results[TWIN_IRREGULAR] > 100);
}

static enum outcome decode_whole(struct decoder *decoder, struct bytes file, struct pixels *pixels)
{
    struct error err;
    struct image image;
    assert_int_equal(image_open(&image, file, &(struct data_settings){.max_pixels = 1 << 20}, false, &err),
                     OUTCOME_OK);
    return image_decode(decoder, &image, (struct rect){0, 0, image.width, image.height}, pixels, &err);
}

static void libjpeg_decides_what_an_irregular_file_means(void **state)
{
    (void)state;
    const struct bytes clean = noise_jpeg(with_restarts, 1);
    const uint8_t *marker = memmem(clean.data, clean.size, (uint8_t[]){0xff, JPEG_RST0 + 3}, 2);
    assert_non_null(marker);
    const size_t before = (size_t)(marker - clean.data);
    uint8_t *copy = test_malloc(clean.size + 1);
    const struct bytes file = {copy, clean.size + 1};
    memcpy(copy, clean.data, before);
    memcpy(copy + before + 1, marker, clean.size - before);
    struct decoder of_clean = {0}, of_copy = {0};
    struct pixels expected, pixels;
    assert_int_equal(decode_whole(&of_clean, clean, &expected), OUTCOME_OK);

    /* A fill byte before a marker, or a stray one, changes no pixel. */
    for (int extra = 0; extra <= 0xff; extra += 0xff) {
        copy[before] = (uint8_t)extra;
        assert_int_equal(twin_compare(file), TWIN_IRREGULAR);
        assert_int_equal(decode_whole(&of_copy, file, &pixels), OUTCOME_OK);
        for (size_t y = 0; y < expected.height; y++)
            assert_memory_equal(pixels.data + y * pixels.stride, expected.data + y * expected.stride,
                                (size_t)expected.width * IMAGE_CHANNELS);
    }
    copy[before + 2] = JPEG_RST0 + 5; /* As if two intervals had been lost. */
    assert_int_equal(decode_whole(&of_copy, file, &pixels), OUTCOME_DAMAGED);

    decoder_free(&of_clean);
    decoder_free(&of_copy);
    test_free(copy);
    free((void *)clean.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_regular_file_is_read_to_its_end),
                                       cmocka_unit_test(a_spoilt_file_is_read_alike_or_left_to_libjpeg),
                                       cmocka_unit_test(libjpeg_decides_what_an_irregular_file_means)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
