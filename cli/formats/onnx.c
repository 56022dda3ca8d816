/* A model's layers as ONNX operators. Activations are NCHW throughout, so a linear layer is a 1x1
 * convolution. */
#include <stdlib.h>

#include "cli/formats/formats.h"
#include "cli/formats/onnx_graph.h"
#include "common/util.h"

#define INPUTS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define LIST(...) ((struct onnx_list){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

struct translation {
    struct onnx_graph graph;
    const struct trained *trained;
    const char **values; /* The name of each layer's output. */
};

static const char *constant(struct translation *t, int index, struct onnx_list shape)
{
    const struct tensor *tensor = &t->trained->plan.model->tensors[index];
    return onnx_floats(&t->graph, tensor->name, shape, t->trained->flat + tensor->offset);
}

static void state_window(struct onnx_graph *graph, const struct layer *layer)
{
    int64_t size = layer->window.size, stride = layer->window.stride, before = layer->window.pad_before;
    int64_t needed = (layer->out.height - 1) * stride + size - before - layer->in.height;
    /* Runtimes are fastest with equal padding, so padding that no window reaches is stated too. */
    int64_t after = needed <= before && before < needed + stride ? before : MAX_OF(needed, 0);
    onnx_ints(graph, "kernel_shape", LIST(size, size));
    onnx_ints(graph, "strides", LIST(stride, stride));
    onnx_ints(graph, "pads", LIST(before, before, after, after));
}

static const char *translate_conv(struct translation *t, const struct layer *layer, const char *x)
{
    int64_t size = layer->window.size;
    const char *kernel =
        constant(t, layer->weight, LIST(layer->out.channels, layer->in.channels / layer->groups, size, size));
    const char *y = onnx_node(&t->graph, "Conv", layer->name, "", INPUTS(x, kernel));
    state_window(&t->graph, layer);
    onnx_int(&t->graph, "group", layer->groups);
    return y;
}

static const char *translate_norm(struct translation *t, const struct layer *layer, const char *x)
{
    const int tensors[] = {layer->weight, layer->bias, layer->mean, layer->variance};
    const char *inputs[COUNT_OF(tensors) + 2] = {x};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        inputs[i + 1] = constant(t, tensors[i], LIST(layer->in.channels));
    const char *y = onnx_node(&t->graph, "BatchNormalization", layer->name, "", inputs);
    onnx_float(&t->graph, "epsilon", layer->epsilon);
    return y;
}

static const char *translate_linear(struct translation *t, const struct layer *layer, const char *x)
{
    const char *kernel = constant(t, layer->weight, LIST(layer->out.channels, layer->in.channels, 1, 1));
    const char *bias = constant(t, layer->bias, LIST(layer->out.channels));
    return onnx_node(&t->graph, "Conv", layer->name, "", INPUTS(x, kernel, bias));
}

static const char *translate_pool(struct translation *t, const struct layer *layer, const char *x)
{
    const char *y = onnx_node(&t->graph, "MaxPool", layer->name, "", INPUTS(x));
    state_window(&t->graph, layer);
    int64_t added = (layer->out.channels - layer->in.channels) / 2;
    if (added == 0) return y;
    const char *pads = onnx_numbers(&t->graph, layer->name, ":pads", LIST(0, added, 0, 0, 0, added, 0, 0));
    return onnx_node(&t->graph, "Pad", layer->name, ":pad", INPUTS(y, pads));
}

/* Without the residual and the ReLU. */
static const char *translate_core(struct translation *t, const struct layer *layer)
{
    struct onnx_graph *graph = &t->graph;
    if (layer->kind == LAYER_INPUT) return "input";
    const char *x = t->values[layer->inputs[0]];
    switch (layer->kind) {
    case LAYER_CONV: return translate_conv(t, layer, x);
    case LAYER_NORM: return translate_norm(t, layer, x);
    case LAYER_LINEAR: return translate_linear(t, layer, x);
    case LAYER_MAX_POOL:
    case LAYER_SUBSAMPLE: return translate_pool(t, layer, x);
    case LAYER_GLOBAL_POOL: return onnx_node(graph, "GlobalAveragePool", layer->name, "", INPUTS(x));
    case LAYER_BIAS:
        return onnx_node(graph, "Add", layer->name, ":bias",
                         INPUTS(x, constant(t, layer->bias, LIST(layer->in.channels, 1, 1))));
    case LAYER_GATE: {
        const char *gate =
            onnx_node(graph, "Sigmoid", layer->name, ":gate", INPUTS(t->values[layer->inputs[2]]));
        return onnx_node(graph, "Mul", layer->name, "", INPUTS(x, gate));
    }
    case LAYER_LOSS: return onnx_node(graph, "Flatten", "logits", "", INPUTS(x));
    case LAYER_INPUT:
    case LAYER_ADD:
    case LAYER_DROPOUT:
    case LAYER_UNIT: /* These two are in no classifier. */
    case LAYER_CONTRAST:
    case LAYER_KIND_COUNT: break;
    }
    return x;
}

static void translate(struct translation *t)
{
    struct onnx_graph *graph = &t->graph;
    const struct model *model = t->trained->plan.model;
    for (int i = 0; i < model->layer_count; i++) {
        const struct layer *layer = &model->layers[i];
        const char *y = translate_core(t, layer);
        if (layer->inputs[1] != NONE)
            y = onnx_node(graph, "Add", layer->name, ":add", INPUTS(y, t->values[layer->inputs[1]]));
        t->values[i] = layer->relu ? onnx_node(graph, "Relu", layer->name, ":relu", INPUTS(y)) : y;
    }
    onnx_node(graph, "Softmax", "probabilities", "", INPUTS("logits"));
    onnx_node(graph, "ArgMax", "classes", "", INPUTS("logits"));
    onnx_int(graph, "axis", 1);
    onnx_int(graph, "keepdims", 0);

    int64_t side = t->trained->plan.image_size, classes = model_head(model)->out.channels;
    onnx_input(graph, "input", LIST(IMAGE_CHANNELS, side, side));
    onnx_output(graph, "classes", ONNX__ELEMENT__INT64, (struct onnx_list){0});
    onnx_output(graph, "probabilities", ONNX__ELEMENT__FLOAT, LIST(classes));
    onnx_output(graph, "logits", ONNX__ELEMENT__FLOAT, LIST(classes));
}

bool export_onnx(const struct trained *trained, json_t *metadata, FILE *stream, struct error *err)
{
    const char *description = json_string_value(json_object_get(metadata, "preparation"));
    struct translation t = {.trained = trained,
                            .values = calloc((size_t)trained->plan.model->layer_count, sizeof(char *))};
    t.graph.short_of_memory = !t.values;
    if (t.values) translate(&t);
    bool written = onnx_graph_write(&t.graph, stream, vision_of(&trained->plan.job)->model.name, description,
                                    metadata, err);
    onnx_graph_free(&t.graph);
    free(t.values);
    return written;
}
