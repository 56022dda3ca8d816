/* render.h: one image, from its bytes or its decoded pixels to what the network sees. */
#pragma once
#include "common/random.h"
#include "feeder/image/decode.h"

enum { MAX_VIEWS = 2 };

/* Squares of data->image_size to make from one image. */
struct views {
    size_t count;
    const struct random *random[MAX_VIEWS]; /* For augmenting; NULL for evaluation's pixels. */
    uint8_t *to[MAX_VIEWS];
};

/* One thread's memory. A zeroed one is ready. */
struct workspace {
    struct scratch file, expanded, color;
    struct decoder decoder;
    struct resizer resizers[MAX_VIEWS];
};

void workspace_free(struct workspace *workspace);

/* For the same image both give the same bytes, though the second decodes only what the crops need. */
enum outcome render_pixels(struct workspace *workspace, const struct data_settings *data, struct pixels whole,
                           const struct views *views, struct error *err);
enum outcome render_image(struct workspace *workspace, const struct data_settings *data,
                          const struct image *image, const struct views *views, struct error *err);
