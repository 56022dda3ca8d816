/* trained.h: a file of weights as a model that is ready to use, for the commands that need no cluster. */
#pragma once
#include "feeder/data/names.h"
#include "vision/weights/weights.h"

struct trained {
    struct settings settings; /* The user's, completed from the file. */
    struct weights *weights;
    struct names classes; /* One for each class, from --classes or the file; or none. */
    struct plan plan;     /* After trained_build: its job, model, chunks and image size. */
    float *flat;          /* Likewise. */
};

/* The file that the command's one argument or --weights names. NULL if there is none, or more than one. */
const char *trained_path(const struct settings *settings, struct error *err);

/* Settles the model, its classes and its preprocessing. A run's folder stands for its last model, finished or
 * not, or with --best for its best. */
struct trained *trained_open(const struct settings *settings, const char *path, struct error *err);
bool trained_require_head(const struct trained *trained, struct error *err);
/* Makes the model and loads it. `data_info` helps where the file states no image size, and may be NULL. */
bool trained_build(struct trained *trained, const struct image_data_info *data_info, struct error *err);
void trained_close(struct trained *trained); /* Accepts NULL. */

/* The images that a device takes at once: what --batch, --towers and --tower-images come to, or 32. */
uint32_t tower_images_asked(const struct settings *settings);

static inline const char *interpolation_name(const struct data_settings *data)
{
    return data->interpolation == INTERPOLATION_BICUBIC ? "bicubic" : "bilinear";
}
