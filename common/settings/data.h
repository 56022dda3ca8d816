/* data.h: the part of a job that decides which pixels the network sees. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "common/facts.h"
#include "common/settings/option.h"

enum interpolation { INTERPOLATION_BILINEAR, INTERPOLATION_BICUBIC };

struct data_settings {
    char path[OPTION_TEXT_BYTES]; /* Or "synthetic". */
    char val[OPTION_TEXT_BYTES];  /* Empty: the data's own split. Or "none". */
    double val_split;
    bool shuffle;
    int64_t image_size;   /* 0 until data_settings_resolve. */
    double crop_fraction; /* Evaluation resizes the short side to image_size / this. 0 until resolved. */
    enum interpolation interpolation;
    double mean[IMAGE_CHANNELS],
        std[IMAGE_CHANNELS]; /* Of pixels scaled to [0, 1]; the worker applies them. */
};

/* A feeder's own settings, which change no pixel. */
struct feeder_settings {
    int64_t cache_bytes;
};

extern const struct option_group data_options;

/* Fills in the defaults that depend on the data. `model_image_size` is the side that the model is made for.
 */
bool data_settings_resolve(struct data_settings *data, const struct data_facts *facts,
                           uint32_t model_image_size, struct error *err);
