/* VGG, as timm has it. Its first hidden layer is a 7x7 convolution, so that larger images work too. */
#include "common/util.h"
#include "vision/model/families.h"

enum { FIRST_WIDTH = 64, MOST_WIDTH = 512, HIDDEN_WIDTH = 4096, HIDDEN_SIZE = 7 };

static int build_biased_conv(struct builder *builder, const char *name, int x, struct conv_form form,
                             enum activation activation)
{
    return build_bias(builder, name, build_conv(builder, name, x, form), activation);
}

/* Layers go by their places in PyTorch's list of modules, where each ReLU has one too. */
static int build_convolutions(struct builder *builder, int x, const struct architecture *form)
{
    uint32_t place = 0;
    for (uint32_t stage = 0; stage < MAX_STAGES; stage++) {
        const struct conv_form conv = {.channels = MIN_OF(FIRST_WIDTH << stage, MOST_WIDTH), .size = 3};
        for (uint32_t i = 0; i < form->blocks[stage]; i++, place += 2) {
            builder_scope(builder, "features.%u", place);
            x = build_biased_conv(builder, "", x, conv, form->batch_norm ? ACTIVATION_NONE : ACTIVATION_RELU);
            if (!form->batch_norm) continue;
            builder_scope(builder, "features.%u", ++place);
            x = build_norm(builder, "", x, NONE, ACTIVATION_RELU);
        }
        builder_scope(builder, "features.%u", place++);
        x = build_max_pool(builder, "", x, (struct pool_form){.size = 2, .stride = 2});
    }
    return x;
}

struct features build_vgg(struct builder *builder, int input, const struct architecture *form)
{
    int x = build_convolutions(builder, input, form);
    builder_scope(builder, "pre_logits");
    if (builder_shape(builder, x).height < HIDDEN_SIZE)
        x = build_adaptive_pool(builder, "pool", x, HIDDEN_SIZE);
    x = build_biased_conv(builder, "fc1", x,
                          (struct conv_form){.channels = HIDDEN_WIDTH, .size = HIDDEN_SIZE, .unpadded = true},
                          ACTIVATION_RELU);
    if (builder->classifies && builder->settings->dropout > 0)
        x = build_dropout(builder, "drop", x, (float)builder->settings->dropout);
    x = build_biased_conv(builder, "fc2", x, (struct conv_form){.channels = HIDDEN_WIDTH, .size = 1},
                          ACTIVATION_RELU);
    builder_scope(builder, "%s", "");
    return (struct features){.layer = build_global_pool(builder, "head.global_pool", x),
                             .head_name = "head.fc",
                             .head_start = {START_NORMAL, 0.01F}};
}
