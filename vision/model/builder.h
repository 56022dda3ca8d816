/* builder.h: makes a model, layer by layer.
 *
 * Each function takes the indices of earlier layers and returns the new layer's. After a failure they all
 * return NONE and builder_finish reports it, so a model's function needs no checks. */
#pragma once
#include "vision/model/model.h"

struct builder {
    struct model *model;
    const struct model_settings *settings;
    const char *prefix; /* Layers are named prefix + scope + "." + their own name. */
    char scope[TENSOR_NAME_BYTES];
    uint32_t sub_batches; /* For the norms that are added from now on. */
    uint32_t keys;        /* How many of MoCo's keys the metrics tensor has room for. */
    struct error error;
};

struct conv_form {
    uint32_t channels, size;
    uint32_t stride, groups; /* 0 means 1. */
    bool unpadded;           /* Otherwise the output's side is the input's over the stride, rounded up. */
};

/* Borrows `settings`, or takes the defaults for NULL. Returns the input layer. */
int builder_start(struct builder *builder, const struct model_settings *settings, struct shape input);
/* Adds the metrics tensor, validates the model and hands it to the caller. A model that does not end in a
 * loss can be loaded and saved, but not run. */
struct model *builder_finish(struct builder *builder, struct error *err);

void builder_scope(struct builder *builder, const char *format, ...) __attribute__((format(printf, 2, 3)));
struct shape builder_shape(const struct builder *builder, int layer);

/* A further input, shaped like the first. */
int build_input(struct builder *builder, uint32_t view);
int build_conv(struct builder *builder, const char *name, int x, struct conv_form form);
/* `residual` may be NONE. */
int build_norm(struct builder *builder, const char *name, int x, int residual, bool relu);
/* After a convolution, give that one's name: its bias is then called what PyTorch calls it. */
int build_bias(struct builder *builder, const char *name, int x, bool relu);
/* Windows of an odd size are padded like a convolution's, those of an even size not at all. */
int build_max_pool(struct builder *builder, const char *name, int x, uint32_t size, uint32_t stride);
int build_global_pool(struct builder *builder, const char *name, int x);
int build_linear(struct builder *builder, const char *name, int x, uint32_t channels, bool relu);
int build_add(struct builder *builder, const char *name, int x, int residual);
int build_gate(struct builder *builder, const char *name, int x, int residual, int gate, bool relu);
int build_subsample(struct builder *builder, const char *name, int x, uint32_t channels, uint32_t stride);
int build_dropout(struct builder *builder, const char *name, int x, float rate);
int build_unit(struct builder *builder, const char *name, int x);
/* `logits` is a linear layer. */
int build_loss(struct builder *builder, int logits);
/* The queue, the queries' products with it, and the loss. */
int build_contrast(struct builder *builder, int queries, int keys, uint32_t queue_size, float temperature);

/* A linear layer with an output for each class in the settings, then the loss. Returns the former. */
int build_head(struct builder *builder, const char *name, int x);
/* Gives the kernel the shape of a 1x1 convolution's in files, as timm does for some linear layers. */
void builder_save_as_conv(struct builder *builder, int linear);

/* The layer's weight tensor, for adjusting its initial values or its shape in files. The pointer is valid
 * until the next layer is added. NULL after a failure. */
struct tensor *builder_weight(struct builder *builder, int layer);
