/* conv_shape.c: a layer in the form that tensor cores accept. */
#include "vision/data_info.h"
#include "worker/cuda/conv_plan.h"

/* Tensor cores want whole packs of channels in every group, so narrow groups are merged until they have them.
 * If that never happens, one group is left, and padding completes its packs. */
static uint32_t groups_to_merge(uint32_t groups, uint32_t group_inputs, uint32_t group_outputs,
                                uint32_t lanes)
{
    for (uint32_t merged = 1; merged < groups; merged++)
        if (groups % merged == 0 && group_inputs * merged % lanes == 0 && group_outputs * merged % lanes == 0)
            return merged;
    return groups;
}

bool conv_has_variant(const struct layer *layer, enum conv_variant variant)
{
    const struct window *window = &layer->window;
    if (variant == CONV_PLAIN) return true;
    if (window->stride != 2) return false;
    if (variant == CONV_COMPACT) return window->size == 1 && window->pad_before == 0;
    return layer->in.channels == IMAGE_CHANNELS && layer->groups <= 1 && window->size > 1;
}

static uint32_t folded_side(const struct layer *layer)
{
    return (layer->window.size + 1) / 2;
}

struct filter_shape conv_filter_shape(const struct layer *layer, enum conv_variant variant,
                                      enum element element)
{
    const bool linear = layer->kind == LAYER_LINEAR;
    const uint32_t groups = linear ? 1 : MAX_OF(layer->groups, 1);
    const uint32_t inputs = layer->in.channels / groups, outputs = layer->out.channels / groups;
    const uint32_t merged = groups_to_merge(groups, inputs, outputs, element_lanes(element));
    const uint32_t taps = linear ? 1 : layer->window.size * layer->window.size;
    const bool folded = variant == CONV_FOLDED;
    return (struct filter_shape){
        .outputs = layer->out.channels,
        .group_outputs = outputs,
        .group_inputs = inputs,
        .taps = taps,
        .merged_groups = merged,
        .packed_outputs = padded_channels(element, layer->out.channels),
        .packed_inputs = folded ? FOLDED_CHANNELS : padded_channels(element, inputs * merged),
        .packed_taps = folded ? folded_side(layer) * folded_side(layer) : taps,
        .folded_side = folded ? layer->window.size : 0,
    };
}

/* Symmetric wherever that gives the same output, since more engines accept it. */
static int64_t pad_after(const struct window *window, int64_t in, int64_t out)
{
    const int64_t least = (out - 1) * window->stride + window->size - window->pad_before - in;
    const int64_t most = least + window->stride - 1;
    return MIN_OF(MAX_OF(least, (int64_t)window->pad_before), most);
}

struct conv_shape conv_shape_of(const struct layer *layer, enum conv_variant variant, uint32_t images,
                                enum element element)
{
    const struct filter_shape filter = conv_filter_shape(layer, variant, element);
    const struct shape out = layer->out;
    struct window window = layer->window;
    struct shape in = layer->in;
    if (variant != CONV_PLAIN) {
        /* Both have a stride of 1, and an input that holds all that the filter slides over. */
        window = (struct window){.size = variant == CONV_FOLDED ? folded_side(layer) : 1, .stride = 1};
        in = (struct shape){out.height + window.size - 1, out.width + window.size - 1,
                            variant == CONV_FOLDED ? FOLDED_CHANNELS : in.channels};
    }
    return (struct conv_shape){
        .dimensions[CONV_X] = {images, padded_channels(element, in.channels), in.height, in.width},
        .dimensions[CONV_W] = {filter.packed_outputs, filter.packed_inputs, window.size, window.size},
        .dimensions[CONV_Y] = {images, filter.packed_outputs, out.height, out.width},
        .stride = window.stride,
        .pad_before = window.pad_before,
        .pad_after = {pad_after(&window, in.height, out.height), pad_after(&window, in.width, out.width)},
    };
}

size_t conv_tensor_bytes(const struct conv_shape *shape, enum conv_tensor tensor, enum element element)
{
    const int64_t *size = shape->dimensions[tensor];
    return (size_t)(size[0] * size[1] * size[2] * size[3]) * element_bytes(element);
}
