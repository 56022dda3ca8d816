/* model.h: a network as a list of layers, and the one flat vector of floats that holds its tensors.
 * Weights and gradients share that vector's layout; inside a tensor the layout is PyTorch's (OIHW).
 *
 * These hold for every model that the builder hands out, since model_validate checks them:
 * - A layer reads only earlier layers, whose outputs have the shapes that its kind needs.
 * - Every output but the last is read, by any number of layers. A loss can only be the last layer.
 * - A tensor belongs to one layer, and no other tensor has its name.
 * - Tensors lie in the order of their layers, so backward completes the gradient from its end to its start.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/error.h"
#include "common/layout/layout.h"
#include "vision/options/model.h"
#include "vision/options/objective.h"

enum {
    TENSOR_NAME_BYTES = 64,
    LAYER_INPUTS = 3,
    KEY_FLOATS = 128, /* The length of one of MoCo's keys or queries. */
    NONE = -1,        /* In place of a layer's or a tensor's index. */
};

/* Begins the name of every tensor that only pre-training needs. */
#define MOCO_PREFIX "moco."

enum tensor_kind {
    TENSOR_KERNEL, /* Of a convolution or a linear layer. */
    TENSOR_BIAS,
    TENSOR_NORM_SCALE,
    TENSOR_NORM_SHIFT,
    TENSOR_NORM_MEAN,     /* The running mean. In a gradient, its place holds the tower's mean. */
    TENSOR_NORM_VARIANCE, /* The running variance. In a gradient, the tower's unbiased variance. */
    TENSOR_QUEUE,         /* MoCo's earlier keys, one in each row. */
    /* The last tensor, which is zero in the weights and is never saved. In a gradient it holds the values of
     * enum metric_slot. With MoCo, one row for each key of the batch follows from METRICS_KEYS on; a tower
     * fills the rows of its own images and zeroes the others. */
    TENSOR_METRICS,
};

/* Sums over the tower's images. Never multiplied by the loss scale. */
enum metric_slot { METRIC_LOSS, METRIC_CORRECT1, METRIC_CORRECT5, METRIC_SAMPLES, METRIC_COUNT };
enum { METRICS_KEYS = METRIC_SLOTS };

/* How a tensor is filled before training. */
struct tensor_start {
    enum { START_CONSTANT, START_NORMAL, START_UNIFORM, START_UNIT_ROWS } kind;
    float value; /* The constant, the deviation, or the bound on either side of zero. */
};

struct tensor {
    char name[TENSOR_NAME_BYTES];
    enum tensor_kind kind;
    uint32_t rank, shape[4]; /* In files. Backends use the layer's shapes instead. */
    size_t offset, count;    /* In floats. */
    int layer;
    bool frozen; /* Never updated from a gradient. Its place in a gradient may hold anything. */
    struct tensor_start start;
};

/* x, r and g are inputs 0, 1 and 2. "Then ReLU" applies where layer.relu is set. */
enum layer_kind {
    LAYER_INPUT,       /* uint8 NHWC pixels to (pixel / 255 - mean) / std, mixed with the reversed batch */
    LAYER_CONV,        /* No bias. */
    LAYER_NORM,        /* Batch norm of x, plus r if there is one, then ReLU. In `groups` sub-batches. */
    LAYER_BIAS,        /* x + bias[channel], then ReLU. */
    LAYER_MAX_POOL,    /* The first maximum in row order takes the gradient. */
    LAYER_GLOBAL_POOL, /* The mean over height and width. */
    LAYER_LINEAR,      /* x is 1 by 1. With bias, then ReLU; or with neither. */
    LAYER_ADD,         /* x + r */
    LAYER_GATE,        /* x * sigmoid(g[image, channel]) + r, then ReLU. */
    LAYER_SUBSAMPLE,   /* Every stride-th pixel, with zero channels added, half on each side. */
    LAYER_DROPOUT,     /* In training: keeps and rescales element i (NHWC order) as backend.h states. */
    LAYER_UNIT,        /* x is 1 by 1, and is divided by its length, or by UNIT_LEAST_LENGTH. */
    /* One of these two is the last layer, and has no output. */
    LAYER_LOSS,     /* Softmax cross-entropy and hit counts. */
    LAYER_CONTRAST, /* The same for the logits [dot(r, g), x] / temperature, where class 0 is right:
                     * r is a query, g its key, and x the query's products with the queue. */
    LAYER_KIND_COUNT,
};

#define UNIT_LEAST_LENGTH 1e-12F

/* Where the second view of an image lies in its tower. Batch norm takes consecutive images as a sub-batch,
 * so this shuffle normalises a key together with other images than its query. */
static inline uint32_t key_place(uint32_t image, uint32_t images, uint32_t sub_batches)
{
    return image % sub_batches * (images / sub_batches) + image / sub_batches;
}

/* Of one image. */
struct shape {
    uint32_t height, width, channels;
};

static inline size_t shape_count(struct shape shape)
{
    return (size_t)shape.height * shape.width * shape.channels;
}

/* Square. The padding after the last row and column follows from the output's shape. */
struct window {
    uint32_t size, stride, pad_before;
};

struct layer {
    char name[TENSOR_NAME_BYTES];
    enum layer_kind kind;
    int inputs[LAYER_INPUTS]; /* Earlier layers, or NONE. */
    struct shape in, out;     /* `in` is input 0's. */
    struct window window;
    uint32_t groups; /* Of a convolution's channels. For a norm or the contrastive loss: sub-batches. */
    uint32_t view;   /* For an input layer: which augmented view of the images it reads. */
    bool relu;
    bool logits; /* The linear layer that the loss reads: output and gradient are fp32 in any precision. */
    float epsilon, drop_rate, temperature;
    /* Tensors, or NONE. A norm's scale and shift are its weight and bias. */
    int weight, bias, mean, variance;
};

static inline bool layer_is_loss(const struct layer *layer)
{
    return layer->kind == LAYER_LOSS || layer->kind == LAYER_CONTRAST;
}

struct model {
    struct layer *layers;
    struct tensor *tensors;
    int layer_count, tensor_count;
    size_t floats;         /* The flat vector's length, a multiple of TENSOR_ALIGNMENT. */
    uint32_t first_class;  /* The output that label 0 stands for: 1 after a background class, else 0. */
    const char *head_name; /* What files call the classifier, even if the model has none. */
    /* MoCo's key encoder: for i < averages, tensor i is the moving average of tensor i + averages. */
    int averages;
};

/* The built-in models' names, in turn; NULL after the last. */
const char *model_name_at(size_t index);

/* Whether timm builds the very same network under this name. */
bool model_is_in_timm(const char *name);

/* The side that the named model is made for. An unknown name is a usage error that suggests the nearest. */
bool model_usual_image_size(const char *name, uint32_t *size, struct error *err);

/* The caller owns the result. */
struct model *model_create(const struct model_settings *settings, uint32_t image_size, struct error *err);
/* The network without its head, to be loaded and saved but not run. */
struct model *model_create_backbone(const struct model_settings *settings, uint32_t image_size,
                                    struct error *err);
/* Two encoders and a queue, for resolved settings. */
struct model *model_create_moco(const struct model_settings *settings, const struct objective_settings *moco,
                                uint32_t image_size, uint32_t batch, struct error *err);
void model_destroy(struct model *model);

/* Checks the rules at the top of this file, and each layer's settings. builder_finish does this itself. */
bool model_validate(const struct model *model, struct error *err);

/* How many inputs of later layers are this layer's output. A layer that reads it twice counts twice. */
int model_count_readers(const struct model *model, int layer);

/* Both return NONE if there is none. */
int model_find_tensor(const struct model *model, const char *name);
int model_find_layer(const struct model *model, const char *name);

/* The linear layer that gives the logits: the head, which depends on the classes; or MoCo's queue. */
static inline const struct layer *model_head(const struct model *model)
{
    return &model->layers[model->layers[model->layer_count - 1].inputs[0]];
}

static inline const struct tensor *model_metrics(const struct model *model)
{
    return &model->tensors[model->tensor_count - 1];
}

static inline bool name_is_mocos(const char *name)
{
    return strncmp(name, MOCO_PREFIX, strlen(MOCO_PREFIX)) == 0;
}

/* Whether gradients move it: false for running statistics, the queue and metrics. Ignores `frozen`. */
static inline bool tensor_is_parameter(const struct tensor *tensor)
{
    return tensor->kind <= TENSOR_NORM_SHIFT;
}

uint64_t model_parameters(const struct model *model);
/* Of convolutions and linear layers, for one image going forward. */
uint64_t layer_multiply_adds(const struct layer *layer);
uint64_t model_multiply_adds(const struct model *model);

/* Marks the tensors that `patterns` names, as --freeze describes. model_create does this itself. */
bool model_freeze(struct model *model, const char *patterns, struct error *err);

/* Fills all model->floats of `weights`, from the seed alone. */
void model_initialize(const struct model *model, uint64_t seed, float *weights);
/* Sets each moving average to the tensor that it follows. model_initialize does this itself. */
void model_start_averages(const struct model *model, float *weights);
