/* color.h: changes of colour and sharpness, made to a finished crop as torchvision defines them. */
#pragma once
#include "common/random.h"
#include "feeder/scratch.h"
#include "vision/options/data.h"

/* Applied in the order of the fields. A zeroed one changes nothing. */
struct color_change {
    int jitter_count;
    struct {
        enum jitter kind;
        float amount; /* A factor, or for hue a shift in turns. */
    } jitters[JITTER_COUNT];
    float lighting[IMAGE_CHANNELS]; /* Added, in levels. */
    bool grey;
    float blur_sigma;
};

struct color_change color_draw(const struct augment_settings *augment, struct random *random);

/* Changes a packed square in place. */
bool color_apply(const struct color_change *change, uint8_t *pixels, uint32_t side, struct scratch *scratch,
                 struct error *err);
