#include "feeder/render.h"

#include "feeder/image/color.h"
#include "feeder/image/crop.h"

struct edit {
    struct rect needed;
    struct color_change color;
};

void workspace_free(struct workspace *workspace)
{
    scratch_free(&workspace->file);
    scratch_free(&workspace->expanded);
    scratch_free(&workspace->color);
    decoder_free(&workspace->decoder);
    resizer_free(&workspace->resizer);
}

static bool prepare(struct workspace *workspace, const struct data_settings *data, uint32_t width,
                    uint32_t height, const struct random *random, struct edit *edit, struct error *err)
{
    *edit = (struct edit){0};
    struct view view;
    if (random) {
        struct random draws = *random;
        view = crop_for_training(data, width, height, &draws);
        edit->color = color_draw(&data->augment, &draws);
    } else {
        view = crop_for_evaluation(data, width, height);
    }
    return resize_prepare(&workspace->resizer, &view, data->interpolation, &edit->needed, err);
}

static enum outcome finish(struct workspace *workspace, const struct data_settings *data,
                           const struct edit *edit, struct pixels needed, uint8_t *to, struct error *err)
{
    resize_run(&workspace->resizer, needed, to);
    return color_apply(&edit->color, to, (uint32_t)data->image_size, &workspace->color, err) ? OUTCOME_OK
                                                                                             : OUTCOME_FAILED;
}

enum outcome render_pixels(struct workspace *workspace, const struct data_settings *data, struct pixels whole,
                           const struct random *random, uint8_t *to, struct error *err)
{
    struct edit edit;
    if (!prepare(workspace, data, whole.width, whole.height, random, &edit, err)) return OUTCOME_FAILED;
    return finish(workspace, data, &edit, pixels_within(whole, edit.needed), to, err);
}

enum outcome render_image(struct workspace *workspace, const struct data_settings *data,
                          const struct image *image, const struct random *random, uint8_t *to,
                          struct error *err)
{
    struct edit edit;
    if (!prepare(workspace, data, image->width, image->height, random, &edit, err)) return OUTCOME_FAILED;
    struct pixels needed;
    enum outcome outcome = image_decode(&workspace->decoder, image, edit.needed, &needed, err);
    return outcome == OUTCOME_OK ? finish(workspace, data, &edit, needed, to, err) : outcome;
}
