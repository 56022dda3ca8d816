/* Checks everything about a model that the executor, the backends and the layout take for granted.
 *
 * The order of the checks matters: each one indexes only with what earlier ones have shown to be in range. */
#include <stdarg.h>
#include <stdio.h>

#include "common/util.h"
#include "vision/data_info.h"
#include "vision/model/model.h"

/* Inputs below `required` must be there, and those from `allowed` on must not. */
static const struct {
    int required, allowed;
    bool may_have_relu;
} rules[LAYER_KIND_COUNT] = {
    [LAYER_INPUT] = {0, 0, false},     [LAYER_CONV] = {1, 1, false},     [LAYER_NORM] = {1, 2, true},
    [LAYER_BIAS] = {1, 1, true},       [LAYER_MAX_POOL] = {1, 1, false}, [LAYER_GLOBAL_POOL] = {1, 1, false},
    [LAYER_LINEAR] = {1, 1, true},     [LAYER_ADD] = {2, 2, false},      [LAYER_GATE] = {3, 3, true},
    [LAYER_SUBSAMPLE] = {1, 1, false}, [LAYER_DROPOUT] = {1, 1, false},  [LAYER_UNIT] = {1, 1, false},
    [LAYER_LOSS] = {1, 1, false},      [LAYER_CONTRAST] = {3, 3, false},
};

/* Fills `err` with "layer NAME ", then the text. Always false. */
__attribute__((format(printf, 3, 4))) static bool refuse(struct error *err, const struct layer *layer,
                                                         const char *format, ...)
{
    char text[sizeof err->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return error_fail(err, "layer %s %s", layer->name, text);
}

static bool same_shape(struct shape a, struct shape b)
{
    return a.height == b.height && a.width == b.width && a.channels == b.channels;
}

static bool check_inputs(const struct model *model, int index, struct error *err)
{
    const struct layer *layer = &model->layers[index];
    for (int i = 0; i < LAYER_INPUTS; i++) {
        int source = layer->inputs[i];
        if (source == NONE && i < rules[layer->kind].required)
            return refuse(err, layer, "lacks input %d; give it an earlier layer", i);
        if (source == NONE) continue;
        if (i >= rules[layer->kind].allowed)
            return refuse(err, layer, "has an input %d, which its kind does not read; remove it", i);
        if (source < 0 || source >= index)
            return refuse(err, layer, "reads layer %d, which does not come before it; build that one first",
                          source);
    }
    return true;
}

static bool check_input_shape(const struct model *model, const struct layer *layer, int input,
                              struct shape wanted, struct error *err)
{
    if (layer->inputs[input] == NONE) return true;
    const struct layer *source = &model->layers[layer->inputs[input]];
    return same_shape(source->out, wanted) ||
           refuse(err, layer, "needs %ux%ux%u as input %d, but %s gives %ux%ux%u; make the shapes agree",
                  wanted.height, wanted.width, wanted.channels, input, source->name, source->out.height,
                  source->out.width, source->out.channels);
}

static bool check_input_shapes(const struct model *model, const struct layer *layer, struct error *err)
{
    const struct shape vector = {1, 1, layer->in.channels};
    struct shape wanted[LAYER_INPUTS] = {layer->in, layer->in, vector};
    if (layer->kind == LAYER_CONTRAST) wanted[1] = wanted[2] = (struct shape){1, 1, KEY_FLOATS};
    for (int i = 0; i < LAYER_INPUTS; i++)
        if (!check_input_shape(model, layer, i, wanted[i], err)) return false;
    if ((layer->kind == LAYER_LINEAR || layer->kind == LAYER_UNIT) && !same_shape(layer->in, vector))
        return refuse(err, layer, "takes one pixel, not %ux%u; put a global pool before it", layer->in.height,
                      layer->in.width);
    return true;
}

/* Whether the first and last windows touch the input, and no further one would fit without padding. */
static bool window_fits(struct window window, uint32_t in, uint32_t out)
{
    int64_t last_start = ((int64_t)out - 1) * window.stride - window.pad_before;
    return window.stride > 0 && window.pad_before < window.size && last_start < in &&
           last_start + window.stride + window.size > in;
}

static bool has_window(const struct layer *layer)
{
    return layer->kind == LAYER_CONV || layer->kind == LAYER_MAX_POOL || layer->kind == LAYER_SUBSAMPLE;
}

static bool check_output_shape(const struct layer *layer, struct error *err)
{
    if (layer_is_loss(layer)) return true;
    const struct shape in = layer->in, out = layer->out;
    if (shape_count(out) == 0) return refuse(err, layer, "has an empty output; give it at least one channel");
    bool follows = out.height == in.height && out.width == in.width;
    if (layer->kind == LAYER_GLOBAL_POOL) follows = out.height == 1 && out.width == 1;
    if (has_window(layer))
        follows = window_fits(layer->window, in.height, out.height) &&
                  window_fits(layer->window, in.width, out.width);
    if (layer->kind == LAYER_SUBSAMPLE)
        follows = follows && layer->window.size == 1 && out.channels >= in.channels;
    else if (layer->kind != LAYER_CONV && layer->kind != LAYER_LINEAR)
        follows = follows && out.channels == in.channels;
    return follows || refuse(err, layer, "cannot turn %ux%ux%u into %ux%ux%u; correct its window or channels",
                             in.height, in.width, in.channels, out.height, out.width, out.channels);
}

static bool check_image_input(const struct model *model, const struct layer *layer, struct error *err)
{
    const struct shape first = model->layers[0].out;
    if (!same_shape(layer->out, (struct shape){first.height, first.width, IMAGE_CHANNELS}))
        return refuse(err, layer, "is not shaped like the batch's images; give it their size and %d channels",
                      IMAGE_CHANNELS);
    uint32_t views = model->layers[model->layer_count - 1].kind == LAYER_CONTRAST ? 2 : 1;
    return layer->view < views ||
           refuse(err, layer, "reads view %u, but this model's batches have %u; choose a lower one",
                  layer->view, views);
}

static bool check_settings(const struct layer *layer, struct error *err)
{
    if (layer->relu &&
        (!rules[layer->kind].may_have_relu || (layer->kind == LAYER_LINEAR && layer->bias == NONE)))
        return refuse(err, layer, "cannot apply ReLU; follow it with a norm or a bias that does");
    if (layer->groups == 0) return refuse(err, layer, "has no groups or sub-batches; give it at least one");
    if (layer->kind == LAYER_CONV &&
        (layer->in.channels % layer->groups || layer->out.channels % layer->groups))
        return refuse(err, layer, "cannot divide %u and %u channels into %u groups; use a common divisor",
                      layer->in.channels, layer->out.channels, layer->groups);
    if (layer->kind == LAYER_DROPOUT && !(layer->drop_rate >= 0 && layer->drop_rate < 1))
        return refuse(err, layer, "has a drop rate of %g; give one from 0 to below 1", layer->drop_rate);
    if (layer->kind == LAYER_CONTRAST && !(layer->temperature > 0))
        return refuse(err, layer, "has a temperature of %g; give a positive one", layer->temperature);
    return true;
}

/* `count` is 0 where the layer must have no such tensor. */
static bool owns_tensor(const struct model *model, int layer, int tensor, size_t count)
{
    if (count == 0) return tensor == NONE;
    return tensor >= 0 && tensor < model->tensor_count && model->tensors[tensor].layer == layer &&
           model->tensors[tensor].count == count;
}

static bool check_layer_tensors(const struct model *model, int index, struct error *err)
{
    const struct layer *layer = &model->layers[index];
    const size_t channels = layer->out.channels;
    const size_t statistics = layer->kind == LAYER_NORM ? channels : 0;
    size_t weight = statistics, bias = statistics;
    if (layer->kind == LAYER_CONV)
        weight = channels * (layer->in.channels / layer->groups) * layer->window.size * layer->window.size;
    if (layer->kind == LAYER_LINEAR) weight = channels * layer->in.channels;
    if (layer->kind == LAYER_BIAS || (layer->kind == LAYER_LINEAR && layer->bias != NONE)) bias = channels;
    /* An op overwrites its tensors' gradients, so of two layers that shared a tensor, one's would be lost. */
    return (owns_tensor(model, index, layer->weight, weight) &&
            owns_tensor(model, index, layer->bias, bias) &&
            owns_tensor(model, index, layer->mean, statistics) &&
            owns_tensor(model, index, layer->variance, statistics)) ||
           refuse(err, layer, "lacks tensors of its own that fit its shapes; make it with the builder");
}

static bool check_layer(const struct model *model, int index, struct error *err)
{
    const struct layer *layer = &model->layers[index];
    if ((unsigned)layer->kind >= LAYER_KIND_COUNT)
        return refuse(err, layer, "is of no known kind; make it with the builder");
    if (layer_is_loss(layer) && index != model->layer_count - 1)
        return refuse(err, layer, "is a loss, but other layers follow it; make it the last");
    return check_inputs(model, index, err) && check_input_shapes(model, layer, err) &&
           check_settings(layer, err) && check_output_shape(layer, err) &&
           (layer->kind != LAYER_INPUT || check_image_input(model, layer, err)) &&
           check_layer_tensors(model, index, err);
}

/* An output without a reader would have no gradient for its layer's backward pass to start from. */
static bool check_readers(const struct model *model, int index, struct error *err)
{
    const struct layer *layer = &model->layers[index], *last = &model->layers[model->layer_count - 1];
    const int readers = model_count_readers(model, index);
    if (readers == 0 && layer != last)
        return refuse(err, layer, "has an output that no layer reads; connect it or remove it");
    /* Logits stay fp32 in every precision, which only a linear layer writes and only a loss reads. */
    if (!layer_is_loss(last) || last->inputs[0] != index)
        return !layer->logits ||
               refuse(err, layer, "is marked as logits, but no loss reads it; add the loss");
    return (layer->kind == LAYER_LINEAR && layer->logits && !layer->relu && readers == 1) ||
           refuse(err, layer,
                  "cannot give the logits; use a linear layer without ReLU that only the loss reads");
}

/* The contrastive loss passes no gradient to its keys, and reports them in the metrics. */
static bool check_contrast(const struct model *model, const struct layer *loss, struct error *err)
{
    if (model->layers[loss->inputs[0]].inputs[0] != loss->inputs[1])
        return refuse(err, loss, "has other queries than its queue; give both the same layer");
    for (const struct tensor *tensor = model->tensors; tensor->layer <= loss->inputs[2]; tensor++)
        if (tensor_is_parameter(tensor) && !tensor->frozen)
            return refuse(err, loss, "cannot train %s through its keys; build the key encoder first, frozen",
                          tensor->name);
    return model_metrics(model)->count >= METRICS_KEYS + KEY_FLOATS ||
           refuse(err, loss, "has no room to report its keys; tell the builder the size of the batch");
}

static bool check_tensors(const struct model *model, struct error *err)
{
    if (model->tensor_count < 1 || model_metrics(model)->kind != TENSOR_METRICS ||
        model_metrics(model)->layer != model->layer_count - 1)
        return error_fail(err, "the last tensor is not the metrics; finish the model with the builder");
    size_t offset = 0;
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        int earliest_layer = i > 0 ? model->tensors[i - 1].layer : 0;
        if (tensor->offset != offset || tensor->layer < earliest_layer)
            return error_fail(err, "tensor %s is out of place; add tensors in the order of their layers",
                              tensor->name);
        if (model_find_tensor(model, tensor->name) != i)
            return error_fail(err, "two tensors are called %s; give their layers different names",
                              tensor->name);
        offset += round_up(tensor->count, TENSOR_ALIGNMENT);
    }
    for (int i = 0; i < model->averages; i++) {
        const struct tensor *average = &model->tensors[i];
        if (i + model->averages >= model->tensor_count || average->kind != average[model->averages].kind ||
            average->count != average[model->averages].count)
            return error_fail(err, "tensor %s has no twin to be the average of; build both encoders alike",
                              average->name);
    }
    return true;
}

bool model_validate(const struct model *model, struct error *err)
{
    if (model->layer_count < 1) return error_fail(err, "the model has no layers; start it with an input");
    for (int i = 0; i < model->layer_count; i++)
        if (!check_layer(model, i, err)) return false;
    for (int i = 0; i < model->layer_count; i++)
        if (!check_readers(model, i, err)) return false;
    const struct layer *last = &model->layers[model->layer_count - 1];
    return check_tensors(model, err) && (last->kind != LAYER_CONTRAST || check_contrast(model, last, err));
}
