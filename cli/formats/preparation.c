/* What the caller of an exported model must do to an image, in words. */
#include "cli/formats/formats.h"

static void describe_transparency(enum transparency transparency, char *text, size_t capacity)
{
    unsigned level = transparency_background(transparency);
    if (transparency == TRANSPARENCY_IGNORE)
        snprintf(text, capacity, "Drop any alpha channel.");
    else
        snprintf(text, capacity, "Lay a transparent image over the colour (%u, %u, %u).", level, level,
                 level);
}

static void describe_depth(enum bit_depth depth, char *text, size_t capacity)
{
    if (depth == BIT_DEPTH_AUTO)
        snprintf(
            text, capacity,
            "Shift 16-bit colour values right by the least of 0, 2, 4, 6 or 8 bits that brings all of the "
            "image's below 256.");
    else
        snprintf(text, capacity, "Shift 16-bit colour values right by %u bits, and clip them at 255.",
                 bit_depth_bits(depth) - 8);
}

json_t *export_preparation(const struct plan *plan)
{
    const struct data_settings *data = &vision_of(&plan->job)->data;
    char transparency[128], depth[128];
    describe_transparency(data->transparency, transparency, sizeof transparency);
    describe_depth(data->bit_depth, depth, sizeof depth);
    return json_sprintf(
        "%s %s %s Resize the short side to %u pixels (%s, antialiased), and cut out the central %u x %u. "
        "Feed RGB, NCHW, as (pixel / 255 - mean) / std, with mean (%g, %g, %g) and std (%g, %g, %g).%s",
        data->exif_orientation ? "Turn the image upright as its EXIF orientation says."
                               : "Ignore the image's EXIF orientation.",
        depth, transparency, evaluation_short_side(data), interpolation_name(data), plan->image_size,
        plan->image_size, data->mean[0], data->mean[1], data->mean[2], data->std[0], data->std[1],
        data->std[2],
        plan_has_several_labels(plan)
            ? " An image may be in several classes: the probability of each is the sigmoid of its logit."
            : "");
}
