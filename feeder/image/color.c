#include "feeder/image/color.h"

#include <math.h>

#include "common/util.h"

enum { MAX_BLUR_RADIUS = 64 };

/* One array of floats for each channel, which the compiler turns into vector code. */
struct planes {
    float *red, *green, *blue;
    size_t count;
};

static void draw_jitters(struct color_change *change, const double *limits, struct random *random)
{
    for (int kind = 0; kind < JITTER_COUNT; kind++) {
        if (limits[kind] == 0) continue;
        /* Each takes a random place among those before it, which shuffles them all. */
        int last = change->jitter_count++, place = (int)random_below(random, (uint64_t)last + 1);
        change->jitters[last] = change->jitters[place];
        change->jitters[place].kind = (enum jitter)kind;
        change->jitters[place].amount =
            (float)((kind != JITTER_HUE) + random_in(random, -limits[kind], limits[kind]));
    }
}

/* The principal components of ImageNet's colours (Krizhevsky, Sutskever and Hinton, 2012). */
static void draw_lighting(struct color_change *change, double deviation, struct random *random)
{
    static const double values[IMAGE_CHANNELS] = {0.2175, 0.0188, 0.0045};
    static const double vectors[IMAGE_CHANNELS][IMAGE_CHANNELS] = {
        {-0.5675, 0.7192, 0.4009}, {-0.5808, -0.0045, -0.8140}, {-0.5836, -0.6948, 0.4203}};
    for (int i = 0; i < IMAGE_CHANNELS; i++) {
        double strength = 255 * values[i] * deviation * random_normal(random);
        for (int c = 0; c < IMAGE_CHANNELS; c++) change->lighting[c] += (float)(vectors[c][i] * strength);
    }
}

struct color_change color_draw(const struct augment_settings *augment, struct random *random)
{
    struct color_change change = {0};
    if (augment->kind == AUGMENT_NONE) return change;
    if (random_uniform(random) < augment->jitter_probability) draw_jitters(&change, augment->jitter, random);
    if (augment->lighting > 0) draw_lighting(&change, augment->lighting, random);
    change.grey = random_uniform(random) < augment->grey_probability;
    if (random_uniform(random) < augment->blur_probability)
        change.blur_sigma = (float)random_in(random, augment->blur_sigma[0], augment->blur_sigma[1]);
    return change;
}

static inline float clamped(float level)
{
    level = MAX_OF(level, 0.0F);
    return MIN_OF(level, 255.0F);
}

static inline float grey_at(const struct planes *image, size_t i)
{
    return 0.299F * image->red[i] + 0.587F * image->green[i] + 0.114F * image->blue[i];
}

static void scale_and_shift(float *levels, size_t count, float factor, float shift)
{
    for (size_t i = 0; i < count; i++) levels[i] = clamped(levels[i] * factor + shift);
}

static float mean_grey(const struct planes *image)
{
    /* Whole numbers, which may be added in any order. */
    int64_t fine = 0;
    for (size_t i = 0; i < image->count; i++) fine += (int32_t)(4096 * grey_at(image, i));
    return (float)((double)fine / 4096 / (double)image->count);
}

static void saturate(const struct planes *image, float factor)
{
    for (size_t i = 0; i < image->count; i++) {
        float grey = (1 - factor) * grey_at(image, i);
        image->red[i] = clamped(image->red[i] * factor + grey);
        image->green[i] = clamped(image->green[i] * factor + grey);
        image->blue[i] = clamped(image->blue[i] * factor + grey);
    }
}

/* How far a channel lies below the brightest, from 0 to 1, at a positive hue in sixths of a turn from its
 * own. */
static inline float shortfall(float sixths)
{
    float from_opposite = fabsf(sixths - 6 * (float)(int32_t)(sixths * (1.0F / 6)) - 3);
    float share = MAX_OF(2 - from_opposite, 0.0F);
    return MIN_OF(share, 1.0F);
}

static void turn_hue(const struct planes *image, float turns)
{
    for (size_t i = 0; i < image->count; i++) {
        float r = image->red[i], g = image->green[i], b = image->blue[i];
        float top = MAX_OF(r, g), bottom = MIN_OF(r, g);
        top = MAX_OF(top, b);
        float chroma = top - MIN_OF(bottom, b);
        float by_red = g - b, by_green = b - r + 2 * chroma, by_blue = r - g + 4 * chroma;
        float by_other = top == g ? by_green : by_blue;
        float hue = (top == r ? by_red : by_other) / (chroma + 1e-6F) + 6 * turns + 12;
        image->red[i] = top - chroma * shortfall(hue);
        image->green[i] = top - chroma * shortfall(hue - 2);
        image->blue[i] = top - chroma * shortfall(hue - 4);
    }
}

static void jitter(const struct planes *image, enum jitter kind, float amount)
{
    size_t levels = image->count * IMAGE_CHANNELS;
    switch (kind) {
    case JITTER_BRIGHTNESS: scale_and_shift(image->red, levels, amount, 0); break;
    case JITTER_CONTRAST: scale_and_shift(image->red, levels, amount, (1 - amount) * mean_grey(image)); break;
    case JITTER_SATURATION: saturate(image, amount); break;
    default: turn_hue(image, amount); break;
    }
}

static int reflected(int at, int side)
{
    at = at < 0 ? -at : at;
    return at < side ? at : 2 * (side - 1) - at;
}

static void add_scaled(float *restrict to, const float *restrict from, float weight, size_t count)
{
    for (size_t i = 0; i < count; i++) to[i] += weight * from[i];
}

/* `spare` holds a plane and one row with its borders. */
static void blur(float *plane, int side, float sigma, float *spare)
{
    int radius = (int)fminf(ceilf(4 * sigma), (float)side - 1);
    radius = MIN_OF(MAX_OF(radius, 0), MAX_BLUR_RADIUS);
    float weights[2 * MAX_BLUR_RADIUS + 1] = {0}, total = 0;
    for (int t = -radius; t <= radius; t++) {
        weights[t + radius] = expf(-(float)(t * t) / (2 * sigma * sigma));
        total += weights[t + radius];
    }
    size_t width = (size_t)side;
    float *row = spare + width * width + radius;
    memcpy(spare, plane, width * width * sizeof *plane);
    memset(plane, 0, width * width * sizeof *plane);
    for (int y = 0; y < side; y++) {
        memset(row, 0, width * sizeof *row);
        for (int t = -radius; t <= radius; t++)
            add_scaled(row, spare + (size_t)reflected(y + t, side) * width, weights[t + radius] / total,
                       width);
        for (int t = 1; t <= radius; t++) {
            row[-t] = row[t];
            row[side - 1 + t] = row[side - 1 - t];
        }
        for (int t = -radius; t <= radius; t++)
            add_scaled(plane + (size_t)y * width, row + t, weights[t + radius] / total, width);
    }
}

bool color_apply(const struct color_change *change, uint8_t *pixels, uint32_t side, struct scratch *scratch,
                 struct error *err)
{
    bool lit = change->lighting[0] != 0 || change->lighting[1] != 0 || change->lighting[2] != 0;
    if (change->jitter_count == 0 && !lit && !change->grey && change->blur_sigma == 0) return true;
    size_t count = (size_t)side * side, floats = (IMAGE_CHANNELS + 1) * count + 3 * (size_t)side;
    float *levels = scratch_reserve(scratch, floats * sizeof *levels, err);
    if (!levels) return false;
    struct planes image = {levels, levels + count, levels + 2 * count, count};
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < IMAGE_CHANNELS; c++) levels[c * count + i] = pixels[i * IMAGE_CHANNELS + c];

    for (int i = 0; i < change->jitter_count; i++)
        jitter(&image, change->jitters[i].kind, change->jitters[i].amount);
    for (size_t c = 0; lit && c < IMAGE_CHANNELS; c++)
        scale_and_shift(levels + c * count, count, 1, change->lighting[c]);
    if (change->grey) saturate(&image, 0);
    for (size_t c = 0; change->blur_sigma > 0 && c < IMAGE_CHANNELS; c++)
        blur(levels + c * count, (int)side, change->blur_sigma, levels + IMAGE_CHANNELS * count);

    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < IMAGE_CHANNELS; c++)
            pixels[i * IMAGE_CHANNELS + c] = (uint8_t)(int32_t)(levels[c * count + i] + 0.5F);
    return true;
}
