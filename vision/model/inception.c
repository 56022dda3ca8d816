/* Inception v3. Each of its blocks runs several branches on one input, and joins their channels. */
#include <stdio.h>

#include "common/util.h"
#include "vision/model/families.h"

static const struct tensor_start kernel_start = {START_NORMAL, 0.1F};
static const struct pool_form halving = {.size = 3, .stride = 2};

/* A convolution, its norm and ReLU. */
static int build_conv_norm(struct builder *builder, const char *name, int x, struct conv_form form)
{
    char conv[TENSOR_NAME_BYTES], norm[TENSOR_NAME_BYTES];
    snprintf(conv, sizeof conv, "%s.conv", name);
    snprintf(norm, sizeof norm, "%s.bn", name);
    x = build_conv(builder, conv, x, form);
    if (x != NONE) builder_weight(builder, x)->start = kernel_start;
    return build_norm(builder, norm, x, NONE, ACTIVATION_RELU);
}

static int padded(struct builder *builder, const char *name, int x, uint32_t channels, uint32_t height,
                  uint32_t width)
{
    return build_conv_norm(builder, name, x,
                           (struct conv_form){.channels = channels, .size = height, .width = width});
}

static int unpadded(struct builder *builder, const char *name, int x, uint32_t channels, uint32_t size,
                    uint32_t stride)
{
    return build_conv_norm(
        builder, name, x,
        (struct conv_form){.channels = channels, .size = size, .stride = stride, .unpadded = true});
}

static int build_pool_branch(struct builder *builder, int x, uint32_t channels)
{
    const struct pool_form form = {.size = 3, .stride = 1, .padded = true, .counts_padding = true};
    return padded(builder, "branch_pool", build_average_pool(builder, "pool", x, form), channels, 1, 1);
}

static int build_mixed_5(struct builder *builder, const char *name, int x, uint32_t pooled)
{
    int parts[4];
    builder_scope(builder, "%s", name);
    parts[0] = padded(builder, "branch1x1", x, 64, 1, 1);
    parts[1] = padded(builder, "branch5x5_1", x, 48, 1, 1);
    parts[1] = padded(builder, "branch5x5_2", parts[1], 64, 5, 5);
    parts[2] = padded(builder, "branch3x3dbl_1", x, 64, 1, 1);
    parts[2] = padded(builder, "branch3x3dbl_2", parts[2], 96, 3, 3);
    parts[2] = padded(builder, "branch3x3dbl_3", parts[2], 96, 3, 3);
    parts[3] = build_pool_branch(builder, x, pooled);
    return build_concat(builder, "", parts, COUNT_OF(parts));
}

static int build_first_reduction(struct builder *builder, int x)
{
    int parts[3];
    builder_scope(builder, "Mixed_6a");
    parts[0] = unpadded(builder, "branch3x3", x, 384, 3, 2);
    parts[1] = padded(builder, "branch3x3dbl_1", x, 64, 1, 1);
    parts[1] = padded(builder, "branch3x3dbl_2", parts[1], 96, 3, 3);
    parts[1] = unpadded(builder, "branch3x3dbl_3", parts[1], 96, 3, 2);
    parts[2] = build_max_pool(builder, "pool", x, halving);
    return build_concat(builder, "", parts, COUNT_OF(parts));
}

static int build_mixed_6(struct builder *builder, const char *name, int x, uint32_t inner)
{
    int parts[4];
    builder_scope(builder, "%s", name);
    parts[0] = padded(builder, "branch1x1", x, 192, 1, 1);
    parts[1] = padded(builder, "branch7x7_1", x, inner, 1, 1);
    parts[1] = padded(builder, "branch7x7_2", parts[1], inner, 1, 7);
    parts[1] = padded(builder, "branch7x7_3", parts[1], 192, 7, 1);
    parts[2] = padded(builder, "branch7x7dbl_1", x, inner, 1, 1);
    parts[2] = padded(builder, "branch7x7dbl_2", parts[2], inner, 7, 1);
    parts[2] = padded(builder, "branch7x7dbl_3", parts[2], inner, 1, 7);
    parts[2] = padded(builder, "branch7x7dbl_4", parts[2], inner, 7, 1);
    parts[2] = padded(builder, "branch7x7dbl_5", parts[2], 192, 1, 7);
    parts[3] = build_pool_branch(builder, x, 192);
    return build_concat(builder, "", parts, COUNT_OF(parts));
}

static int build_second_reduction(struct builder *builder, int x)
{
    int parts[3];
    builder_scope(builder, "Mixed_7a");
    parts[0] = padded(builder, "branch3x3_1", x, 192, 1, 1);
    parts[0] = unpadded(builder, "branch3x3_2", parts[0], 320, 3, 2);
    parts[1] = padded(builder, "branch7x7x3_1", x, 192, 1, 1);
    parts[1] = padded(builder, "branch7x7x3_2", parts[1], 192, 1, 7);
    parts[1] = padded(builder, "branch7x7x3_3", parts[1], 192, 7, 1);
    parts[1] = unpadded(builder, "branch7x7x3_4", parts[1], 192, 3, 2);
    parts[2] = build_max_pool(builder, "pool", x, halving);
    return build_concat(builder, "", parts, COUNT_OF(parts));
}

/* A branch ends in two convolutions side by side: one along rows, and one along columns. */
static int build_fork(struct builder *builder, const char *name, const char *along_rows,
                      const char *along_columns, int x)
{
    int parts[2];
    parts[0] = padded(builder, along_rows, x, 384, 1, 3);
    parts[1] = padded(builder, along_columns, x, 384, 3, 1);
    return build_concat(builder, name, parts, COUNT_OF(parts));
}

static int build_mixed_7(struct builder *builder, const char *name, int x)
{
    int parts[4];
    builder_scope(builder, "%s", name);
    parts[0] = padded(builder, "branch1x1", x, 320, 1, 1);
    parts[1] = padded(builder, "branch3x3_1", x, 384, 1, 1);
    parts[1] = build_fork(builder, "branch3x3", "branch3x3_2a", "branch3x3_2b", parts[1]);
    parts[2] = padded(builder, "branch3x3dbl_1", x, 448, 1, 1);
    parts[2] = padded(builder, "branch3x3dbl_2", parts[2], 384, 3, 3);
    parts[2] = build_fork(builder, "branch3x3dbl", "branch3x3dbl_3a", "branch3x3dbl_3b", parts[2]);
    parts[3] = build_pool_branch(builder, x, 192);
    return build_concat(builder, "", parts, COUNT_OF(parts));
}

static int build_stem(struct builder *builder, int x)
{
    x = unpadded(builder, "Conv2d_1a_3x3", x, 32, 3, 2);
    x = unpadded(builder, "Conv2d_2a_3x3", x, 32, 3, 1);
    x = padded(builder, "Conv2d_2b_3x3", x, 64, 3, 3);
    x = build_max_pool(builder, "Pool1", x, halving);
    x = padded(builder, "Conv2d_3b_1x1", x, 80, 1, 1);
    x = unpadded(builder, "Conv2d_4a_3x3", x, 192, 3, 1);
    return build_max_pool(builder, "Pool2", x, halving);
}

/* All but the side head's linear layer. */
static int build_side_branch(struct builder *builder, int x)
{
    enum { LEAST_SIDE = 17 };
    builder_scope(builder, "%s", "");
    /* Evaluation ignores this head's answers, but its model must have the tensors of the one in training. */
    if (builder->settings->at_eval_size && builder_shape(builder, x).height < LEAST_SIDE)
        x = build_adaptive_pool(builder, SIDE_PREFIX "enlarge", x, LEAST_SIDE);
    x = build_average_pool(builder, SIDE_PREFIX "pool", x, (struct pool_form){.size = 5, .stride = 3});
    x = padded(builder, SIDE_PREFIX "conv0", x, 128, 1, 1);
    x = unpadded(builder, SIDE_PREFIX "conv1", x, 768, 5, 1);
    return build_global_pool(builder, SIDE_PREFIX "global_pool", x);
}

struct features build_inception_v3(struct builder *builder, int input, const struct architecture *form)
{
    (void)form;
    builder->norm_epsilon = 0.001F;
    int x = build_stem(builder, input);
    x = build_mixed_5(builder, "Mixed_5b", x, 32);
    x = build_mixed_5(builder, "Mixed_5c", x, 64);
    x = build_mixed_5(builder, "Mixed_5d", x, 64);
    x = build_first_reduction(builder, x);
    x = build_mixed_6(builder, "Mixed_6b", x, 128);
    x = build_mixed_6(builder, "Mixed_6c", x, 160);
    x = build_mixed_6(builder, "Mixed_6d", x, 160);
    x = build_mixed_6(builder, "Mixed_6e", x, 192);
    int side =
        builder->classifies && builder->settings->aux_weight > 0 ? build_side_branch(builder, x) : NONE;
    x = build_second_reduction(builder, x);
    x = build_mixed_7(builder, "Mixed_7b", x);
    x = build_mixed_7(builder, "Mixed_7c", x);
    builder_scope(builder, "%s", "");
    return (struct features){.layer = build_global_pool(builder, "global_pool", x),
                             .head_name = "fc",
                             .head_start = kernel_start,
                             .uniform_head_bias = true,
                             .side_head_name = SIDE_PREFIX "fc",
                             .side_layer = side};
}
