/* render.h: one image, from its bytes or its decoded pixels to what the network sees. */
#pragma once
#include "common/random.h"
#include "feeder/image/decode.h"

/* One thread's memory. A zeroed one is ready. */
struct workspace {
    struct scratch file, expanded, color;
    struct decoder decoder;
    struct resizer resizer;
};

void workspace_free(struct workspace *workspace);

/* Both write a square of data->image_size: augmented with `random`, or as for evaluation where that is NULL.
 * For the same image they give the same bytes, though the second decodes only what the crop needs. */
enum outcome render_pixels(struct workspace *workspace, const struct data_settings *data, struct pixels whole,
                           const struct random *random, uint8_t *to, struct error *err);
enum outcome render_image(struct workspace *workspace, const struct data_settings *data,
                          const struct image *image, const struct random *random, uint8_t *to,
                          struct error *err);
