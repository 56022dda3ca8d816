/* The names that PyTorch's libraries give to a network's tensors. */
#include <stdio.h>

#include "common/util.h"
#include "vision/weights/foreign/foreign.h"

/* What the names in a backbone begin with, where they need no translating. */
static const char *const resnet[] = {"conv1.", "bn1.", "layer1.", "layer2.", "layer3.", "layer4.", NULL};
static const char *const resnet_v2[] = {"stem.", "stages.", "norm.", NULL};
static const char *const convnet[] = {"conv", "fc1.", NULL};
static const char *const timm_mobile[] = {"conv_stem.", "bn1.", "blocks.", "conv_head.", "bn2.", NULL};
static const char *const inception[] = {"Conv2d_", "Mixed_", SIDE_PREFIX, NULL};
static const char *const vgg[] = {"features.", "pre_logits.", NULL};
/* These two are torchvision's names, which torchvision_translate replaces later. */
static const char *const features[] = {"features.", NULL};
static const char *const features_and_hidden[] = {"features.", "classifier.0.", NULL};

/* torchvision's VGG has its two hidden layers in the classifier. */
static bool from_vgg_classifier(const char *name, char ours[TENSOR_NAME_BYTES])
{
    bool first = has_prefix(name, "classifier.0."), second = has_prefix(name, "classifier.3.");
    if (!first && !second) return false;
    snprintf(ours, TENSOR_NAME_BYTES, "pre_logits.fc%d%s", 1 + second, strrchr(name, '.'));
    return true;
}

/* nn.Sequential(*resnet.children()) numbers them: conv1, bn1, relu, maxpool, and then the four stages. */
static bool from_sequential(const char *name, char ours[TENSOR_NAME_BYTES])
{
    static const char *const modules[] = {"conv1", "bn1", NULL, NULL, "layer1", "layer2", "layer3", "layer4"};
    size_t child = (size_t)(name[0] - '0');
    if (child >= COUNT_OF(modules) || !modules[child] || name[1] != '.') return false;
    snprintf(ours, TENSOR_NAME_BYTES, "%s%s", modules[child], name + 1);
    return true;
}

/* As in encoder.stages.0.layers.2.layer.1.normalization.bias, which is layer1.2.bn2.bias. */
static bool from_transformers(const char *name, char ours[TENSOR_NAME_BYTES])
{
    char stage = 0, layer = '0', block[4] = "", scope[16] = "";
    int length = 0;
    if (sscanf(name, "encoder.stages.%c.layers.%3[0-9].%n", &stage, block, &length) == 2 && length > 0)
        snprintf(scope, sizeof scope, "layer%c.%s.", stage + 1, block);
    const char *rest = name + length;
    bool shortcut = has_prefix(rest, "shortcut.");
    length = 0;
    if (shortcut)
        length = (int)strlen("shortcut.");
    else if (has_prefix(rest, "embedder.embedder."))
        length = (int)strlen("embedder.embedder.");
    else if (sscanf(rest, "layer.%c.%n", &layer, &length) != 1 || length == 0)
        return false;
    rest += length;
    bool conv = has_prefix(rest, "convolution.");
    if (!conv && !has_prefix(rest, "normalization.")) return false;
    if (shortcut)
        snprintf(ours, TENSOR_NAME_BYTES, "%sdownsample.%d%s", scope, !conv, strchr(rest, '.'));
    else
        snprintf(ours, TENSOR_NAME_BYTES, "%s%s%c%s", scope, conv ? "conv" : "bn", layer + 1,
                 strchr(rest, '.'));
    return true;
}

bool naming_translate(const struct naming *naming, const char *name, char ours[TENSOR_NAME_BYTES])
{
    copy_text(ours, TENSOR_NAME_BYTES, name);
    for (const char *const *prefix = naming->kept; prefix && *prefix; prefix++)
        if (has_prefix(name, *prefix)) return true;
    return naming->translate && naming->translate(name, ours);
}

const struct naming *naming_of_stem(const struct file_tensor *tensor)
{
    enum { MOST_IMAGE_CHANNELS = 4, RESNET_WINDOW = 7 };
    /* The first that fits counts. */
    static const struct naming namings[] = {
        {"conv1.weight", "fc2", convnet, NULL, 32},
        {"conv1.weight", "fc", resnet, NULL, 0},
        {"conv1.0.weight", "fc", resnet, NULL, 0},
        {"stem.conv.weight", "head.fc", resnet_v2, NULL, 0},
        {"embedder.embedder.convolution.weight", "fc", NULL, from_transformers, 0},
        {"conv_stem.weight", "classifier", timm_mobile, NULL, 0},
        {"Conv2d_1a_3x3.conv.weight", "fc", inception, NULL, 0},
        {"features.0.0.weight", "classifier", features_and_hidden, NULL, 16},
        {"features.0.0.weight", "classifier", features, NULL, 0},
        {"features.0.weight", "head.fc", vgg, from_vgg_classifier, 64},
        {"0.weight", "fc", NULL, from_sequential, 0},
    };
    /* Blocks have a conv1 too, but it reads more channels than an image has. */
    if (tensor->rank != 4 || tensor->shape[1] > MOST_IMAGE_CHANNELS || tensor->shape[2] < 3) return NULL;
    bool is_resnets = tensor->shape[2] == RESNET_WINDOW,
         may_be_depthwise = tensor->shape[1] == 1 && !is_resnets;
    for (const struct naming *naming = namings; naming < namings + COUNT_OF(namings); naming++) {
        size_t prefix = strlen(tensor->name) - strlen(naming->stem);
        if (!has_suffix(tensor->name, naming->stem) || (prefix > 0 && tensor->name[prefix - 1] != '.'))
            continue;
        if (naming->stem_outputs && naming->stem_outputs != tensor->shape[0]) continue;
        /* Users wrap a ResNet's modules in a list called features too. */
        if (is_resnets && has_prefix(naming->stem, "features.")) continue;
        return naming->translate == from_sequential && may_be_depthwise ? NULL : naming;
    }
    return NULL;
}
