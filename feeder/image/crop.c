#include "feeder/image/crop.h"

#include <math.h>

#include "common/util.h"

/* The whole image with its short side resized, and a centred window. Halves round to even, as in Python. */
static struct view centred(uint32_t width, uint32_t height, int64_t short_side, uint32_t size)
{
    int64_t long_side = short_side * MAX_OF(width, height) / MIN_OF(width, height);
    struct view view = {
        .x = {.length = width, .scaled = width <= height ? short_side : long_side, .count = size},
        .y = {.length = height, .scaled = width <= height ? long_side : short_side, .count = size}};
    view.x.offset = llrint((double)(view.x.scaled - size) / 2);
    view.y.offset = llrint((double)(view.y.scaled - size) / 2);
    return view;
}

struct view crop_for_evaluation(const struct data_settings *data, uint32_t width, uint32_t height)
{
    return centred(width, height, evaluation_short_side(data), (uint32_t)data->image_size);
}

/* Both ends included. */
static int64_t random_integer(struct random *random, int64_t least, int64_t greatest)
{
    return least + (int64_t)random_below(random, (uint64_t)(greatest - least + 1));
}

static struct view stretched(struct rect box, uint32_t size)
{
    return (struct view){.x = {box.x, box.width, size, 0, size}, .y = {box.y, box.height, size, 0, size}};
}

/* What each library takes when no drawn crop fits: the middle, with the nearest aspect that it allows. */
static struct rect fallback_box(const struct augment_settings *augment, uint32_t width, uint32_t height)
{
    struct rect box = {0, 0, width, height};
    if (augment->crop_sampling == SAMPLING_TENSORFLOW) return box;
    bool square = augment->crop_sampling == SAMPLING_TENSORPACK;
    double least = square ? 1 : augment->crop_aspect[0], greatest = square ? 1 : augment->crop_aspect[1];
    double aspect = (double)width / height;
    if (aspect < least) box.height = (uint32_t)MAX_OF(llrint(width / least), 1);
    if (aspect > greatest) box.width = (uint32_t)MAX_OF(llrint(height * greatest), 1);
    box.x = (width - box.width) / 2;
    box.y = (height - box.height) / 2;
    return box;
}

static double draw_aspect(const struct augment_settings *augment, struct random *random)
{
    const double *range = augment->crop_aspect;
    if (augment->crop_sampling == SAMPLING_TORCHVISION)
        return exp(random_in(random, log(range[0]), log(range[1])));
    double aspect = random_in(random, range[0], range[1]);
    return augment->crop_sampling == SAMPLING_TENSORPACK && random_uniform(random) < 0.5 ? 1 / aspect
                                                                                         : aspect;
}

/* TensorFlow draws the height evenly among those that fit; the others draw the area, and try again. */
static double draw_area(const struct augment_settings *augment, uint32_t width, uint32_t height,
                        double aspect, struct random *random)
{
    double whole = (double)width * height;
    double least = whole * augment->crop_area[0], greatest = whole * augment->crop_area[1];
    if (augment->crop_sampling != SAMPLING_TENSORFLOW) return random_in(random, least, greatest);
    double fitting = fmin((double)height * height * aspect, (double)width * width / aspect);
    double root = random_in(random, sqrt(least), sqrt(fmax(least, fmin(greatest, fitting))));
    return root * root;
}

static struct rect random_box(const struct augment_settings *augment, uint32_t width, uint32_t height,
                              struct random *random)
{
    int tries = augment->crop_sampling == SAMPLING_TENSORFLOW ? 100 : 10;
    for (int i = 0; i < tries; i++) {
        double aspect = draw_aspect(augment, random),
               area = draw_area(augment, width, height, aspect, random);
        int64_t box_width = llrint(sqrt(area * aspect)), box_height = llrint(sqrt(area / aspect));
        if (box_width < 1 || box_width > width || box_height < 1 || box_height > height) continue;
        int64_t x = random_integer(random, 0, width - box_width);
        int64_t y = random_integer(random, 0, height - box_height);
        return (struct rect){(uint32_t)x, (uint32_t)y, (uint32_t)box_width, (uint32_t)box_height};
    }
    return fallback_box(augment, width, height);
}

static struct view pad_crop(const struct augment_settings *augment, uint32_t width, uint32_t height,
                            uint32_t size, struct random *random)
{
    struct view view = centred(width, height, size, size);
    view.x.offset = random_integer(random, -augment->pad, view.x.scaled - size + augment->pad);
    view.y.offset = random_integer(random, -augment->pad, view.y.scaled - size + augment->pad);
    return view;
}

static struct view scale_jitter(const struct augment_settings *augment, uint32_t width, uint32_t height,
                                uint32_t size, struct random *random)
{
    const double *range = augment->scale_range;
    int64_t short_side = random_integer(random, llrint(size * range[0]), llrint(size * range[1]));
    struct view view = centred(width, height, short_side, size);
    view.x.offset = random_integer(random, 0, view.x.scaled - size);
    view.y.offset = random_integer(random, 0, view.y.scaled - size);
    return view;
}

struct view crop_for_training(const struct data_settings *data, uint32_t width, uint32_t height,
                              struct random *random)
{
    const struct augment_settings *augment = &data->augment;
    uint32_t size = (uint32_t)data->image_size;
    struct view view;
    switch (augment->kind) {
    case AUGMENT_PAD_CROP: view = pad_crop(augment, width, height, size, random); break;
    case AUGMENT_RESIZED_CROP: view = stretched(random_box(augment, width, height, random), size); break;
    case AUGMENT_SCALE_JITTER: view = scale_jitter(augment, width, height, size, random); break;
    default: view = crop_for_evaluation(data, width, height); break;
    }
    view.mirrored = augment->kind != AUGMENT_NONE && random_uniform(random) < augment->flip_probability;
    return view;
}
