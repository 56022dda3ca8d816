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

static int64_t padding_after(int64_t size, int64_t stride, int64_t before, int64_t in, int64_t out)
{
    int64_t needed = (out - 1) * stride + size - before - in;
    /* Runtimes are fastest with equal padding, so padding that no window reaches is stated too. */
    return needed <= before && before < needed + stride ? before : MAX_OF(needed, 0);
}

static void state_window(struct onnx_graph *graph, const struct layer *layer)
{
    const struct window w = layer->window;
    int64_t bottom = padding_after(w.height, w.stride, w.top, layer->in.height, layer->out.height);
    int64_t right = padding_after(w.width, w.stride, w.left, layer->in.width, layer->out.width);
    onnx_ints(graph, "kernel_shape", LIST(w.height, w.width));
    onnx_ints(graph, "strides", LIST(w.stride, w.stride));
    onnx_ints(graph, "pads", LIST(w.top, w.left, bottom, right));
}

static const char *translate_conv(struct translation *t, const struct layer *layer, const char *x)
{
    const char *kernel = constant(t, layer->weight,
                                  LIST(layer->out.channels, layer->in.channels / layer->groups,
                                       layer->window.height, layer->window.width));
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

/* ONNX has no adaptive pool, so it is a matrix from the left for the rows, and one from the right. */
static const char *translate_adaptive_pool(struct onnx_graph *graph, const struct layer *layer, const char *x)
{
    for (int columns = 0; columns < 2; columns++) {
        uint32_t in = columns ? layer->in.width : layer->in.height,
                 out = columns ? layer->out.width : layer->out.height;
        float *shares = NULL;
        const char *matrix = onnx_zeros(graph, layer->name, columns ? ":column shares" : ":row shares",
                                        columns ? LIST(in, out) : LIST(out, in), &shares);
        for (uint32_t at = 0; shares && at < out; at++) {
            struct average_span span = average_span(layer, in, out, at);
            for (uint32_t i = span.first; i < span.end; i++)
                shares[columns ? i * out + at : at * in + i] = 1 / (float)span.count;
        }
        x = onnx_node(graph, "MatMul", layer->name, columns ? "" : ":rows",
                      columns ? INPUTS(x, matrix) : INPUTS(matrix, x));
    }
    return x;
}

static const char *translate_average_pool(struct onnx_graph *graph, const struct layer *layer, const char *x)
{
    if (layer->window.stride == 0) return translate_adaptive_pool(graph, layer, x);
    const char *y = onnx_node(graph, "AveragePool", layer->name, "", INPUTS(x));
    state_window(graph, layer);
    onnx_int(graph, "count_include_pad", layer->counts_padding);
    return y;
}

static const char *translate_concat(struct translation *t, const struct layer *layer)
{
    const char *parts[LAYER_INPUTS + 1] = {0};
    for (int i = 0, count = 0; i < LAYER_INPUTS; i++)
        if (layer->inputs[i] != NONE) parts[count++] = t->values[layer->inputs[i]];
    const char *y = onnx_node(&t->graph, "Concat", layer->name, "", parts);
    onnx_int(&t->graph, "axis", 1);
    return y;
}

static const char *sigmoid(struct onnx_graph *graph, const struct layer *layer, bool hard, const char *x)
{
    const char *y = onnx_node(graph, hard ? "HardSigmoid" : "Sigmoid", layer->name, ":gate", INPUTS(x));
    if (hard) onnx_float(graph, "alpha", 1.0F / 6);
    return y;
}

static const char *activate(struct onnx_graph *graph, const struct layer *layer, const char *x)
{
    switch (layer->activation) {
    case ACTIVATION_RELU: return onnx_node(graph, "Relu", layer->name, ":relu", INPUTS(x));
    case ACTIVATION_RELU6: {
        float *zero = NULL, *six = NULL;
        const char *least = onnx_zeros(graph, layer->name, ":least", (struct onnx_list){0}, &zero);
        const char *most = onnx_zeros(graph, layer->name, ":most", (struct onnx_list){0}, &six);
        if (six) *six = 6;
        return onnx_node(graph, "Clip", layer->name, ":relu6", INPUTS(x, least, most));
    }
    case ACTIVATION_HARD_SIGMOID: return sigmoid(graph, layer, true, x);
    case ACTIVATION_SILU:
    case ACTIVATION_HARD_SWISH: {
        const char *share = sigmoid(graph, layer, layer->activation == ACTIVATION_HARD_SWISH, x);
        return onnx_node(graph, "Mul", layer->name, ":swish", INPUTS(x, share));
    }
    case ACTIVATION_NONE:
    case ACTIVATION_COUNT: break;
    }
    return x;
}

/* Without the residual and the activation. */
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
    case LAYER_AVERAGE_POOL: return translate_average_pool(graph, layer, x);
    case LAYER_CONCAT: return translate_concat(t, layer);
    case LAYER_GLOBAL_POOL: return onnx_node(graph, "GlobalAveragePool", layer->name, "", INPUTS(x));
    case LAYER_BIAS:
        return onnx_node(graph, "Add", layer->name, ":bias",
                         INPUTS(x, constant(t, layer->bias, LIST(layer->in.channels, 1, 1))));
    case LAYER_GATE: {
        const char *gate = sigmoid(graph, layer, layer->hard_gate, t->values[layer->inputs[2]]);
        return onnx_node(graph, "Mul", layer->name, "", INPUTS(x, gate));
    }
    case LAYER_LOSS: return onnx_node(graph, "Flatten", "logits", "", INPUTS(x));
    case LAYER_INPUT:
    case LAYER_ADD:
    case LAYER_DROPOUT:
    case LAYER_DROP_PATH:
    case LAYER_UNIT: /* This and the next are in no classifier. */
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
        if (layer_adds_residual(layer))
            y = onnx_node(graph, "Add", layer->name, ":add", INPUTS(y, t->values[layer->inputs[1]]));
        t->values[i] = activate(graph, layer, y);
    }
    bool several = plan_has_several_labels(&t->trained->plan);
    onnx_node(graph, several ? "Sigmoid" : "Softmax", "probabilities", "", INPUTS("logits"));
    if (!several) {
        onnx_node(graph, "ArgMax", "classes", "", INPUTS("logits"));
        onnx_int(graph, "axis", 1);
        onnx_int(graph, "keepdims", 0);
    }

    int64_t side = t->trained->plan.image_size, classes = model_head(model)->out.channels;
    onnx_input(graph, "input", LIST(IMAGE_CHANNELS, side, side));
    if (!several) onnx_output(graph, "classes", ONNX__ELEMENT__INT64, (struct onnx_list){0});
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
