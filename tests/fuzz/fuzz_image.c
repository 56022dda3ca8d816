/* Any bytes as an image file. Its last two also choose the settings, so that plain files serve as seeds. */
#include <stdlib.h>
#include <string.h>

#include "feeder/render.h"

enum { SIDE = 11, MAX_PIXELS = 1 << 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2) return 0;
    unsigned choice = data[size - 1];
    struct random random = {.key = data[size - 2]};
    const struct data_settings settings = {.image_size = SIDE,
                                           .crop_fraction = 0.875,
                                           .max_pixels = MAX_PIXELS,
                                           .interpolation = choice & 1,
                                           .exif_orientation = !(choice & 2),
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
    uint8_t cropped[SIDE * SIDE * IMAGE_CHANNELS], cached[sizeof cropped];
    enum outcome outcome = render_image(&workspace, &settings, &image, &random, cropped, &err);
    /* What decodes whole may be cached, and must then give what decoding only the crop gives. */
    struct pixels whole;
    if (image_decode(&workspace.decoder, &image, (struct rect){0, 0, image.width, image.height}, &whole,
                     &err) == OUTCOME_OK &&
        (render_pixels(&workspace, &settings, whole, &random, cached, &err) != outcome ||
         memcmp(cropped, cached, sizeof cached) != 0))
        abort();
    workspace_free(&workspace);
    return 0;
}
