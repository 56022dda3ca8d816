/* Any bytes as an image file. Its last two also choose the settings, so that plain files serve as seeds. */
#include <sanitizer/lsan_interface.h>
#include <stdlib.h>
#include <string.h>

#include "feeder/render.h"

enum { SIDE = 11, VIEW_BYTES = SIDE * SIDE * IMAGE_CHANNELS, MAX_PIXELS = 1 << 16 };

/* libheif 1.15 loses 40 bytes of its AV1 decoder's when a frame is corrupt. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libdav1d";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2) return 0;
    unsigned choice = data[size - 1];
    struct random random = {.key = data[size - 2]}, again = {.key = choice};
    size_t count = choice & 32 ? 2 : 1;
    const struct data_settings settings = {.image_size = SIDE,
                                           .crop_fraction = 0.875,
                                           .max_pixels = MAX_PIXELS,
                                           .interpolation = choice & 1,
                                           .exif_orientation = !(choice & 2),
                                           .transparency = data[size - 2] & 3,
                                           .bit_depth = choice >> 6,
                                           .extra_formats = true,
                                           .shrink = choice & 4 ? 3 : 0,
                                           .augment = {.kind = AUGMENT_FLIP + (choice >> 3 & 3),
                                                       .flip_probability = 0.5,
                                                       .pad = 2,
                                                       .crop_area = {0.01, 1},
                                                       .crop_aspect = {0.5, 2},
                                                       .scale_range = {1, 3}}};
    struct error err;
    struct image image;
    if (image_open(&image, (struct bytes){data, size}, &settings, true, &err) != OUTCOME_OK) return 0;

    struct workspace workspace = {0};
    uint8_t cropped[2][VIEW_BYTES], cached[2][VIEW_BYTES];
    struct views views = {count, {&random, &again}, {cropped[0], cropped[1]}};
    enum outcome outcome = render_image(&workspace, &settings, &image, &views, &err);
    views = (struct views){count, {&random, &again}, {cached[0], cached[1]}};
    /* What decodes whole may be cached, and must then give what decoding only the crop gives. */
    struct pixels whole;
    if (image_decode(&workspace.decoder, &image, (struct rect){0, 0, image.width, image.height}, &whole,
                     &err) == OUTCOME_OK &&
        (render_pixels(&workspace, &settings, whole, &views, &err) != outcome ||
         memcmp(cropped, cached, count * VIEW_BYTES) != 0))
        abort();
    workspace_free(&workspace);
    return 0;
}
