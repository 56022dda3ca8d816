/* families.h: the functions that build the built-in models, which catalog.c names. */
#pragma once
#include "vision/model/builder.h"

enum { MAX_STAGES = 4 };

/* What tells the members of a family apart. Zero is the plain form. */
struct architecture {
    uint32_t blocks[MAX_STAGES];  /* In each stage. */
    bool bottleneck;              /* Otherwise a block is two 3x3 convolutions. */
    uint32_t groups, group_width; /* Of a bottleneck's 3x3 convolution in the first stage. */
    bool stride_first;            /* v1: a bottleneck strides in its first convolution. */
    bool squeeze_excite;
    bool padded_shortcuts; /* Shortcuts subsample and add zero channels instead of projecting. */
};

/* A network without its head: the last layer, and how files state a classifier on top of it. */
struct features {
    int layer;
    const char *head_name;
    bool head_is_conv;
};

typedef struct features family_function(struct builder *builder, int input, const struct architecture *form);

family_function build_resnet;       /* torchvision's names; timm's for squeeze-and-excitation. */
family_function build_small_resnet; /* For images of about 32 pixels, with the same names. */
family_function build_resnet_v2;    /* Pre-activation, with timm's names. */
family_function build_mnist_convnet;
