/* The names that PyTorch's libraries give to a ResNet's tensors. */
#include <stdio.h>

#include "common/util.h"
#include "vision/weights/foreign/foreign.h"

static bool begins_with_any(const char *name, const char *const *prefixes)
{
    while (*prefixes && !has_prefix(name, *prefixes)) prefixes++;
    return *prefixes != NULL;
}

static bool from_torchvision(const char *name, char ours[TENSOR_NAME_BYTES])
{
    static const char *const modules[] = {"conv1.", "bn1.", "layer1.", "layer2.", "layer3.", "layer4.", NULL};
    copy_text(ours, TENSOR_NAME_BYTES, name);
    return begins_with_any(name, modules);
}

static bool from_timm_v2(const char *name, char ours[TENSOR_NAME_BYTES])
{
    static const char *const modules[] = {"stem.", "stages.", "norm.", NULL};
    copy_text(ours, TENSOR_NAME_BYTES, name);
    return begins_with_any(name, modules);
}

static bool from_convnet(const char *name, char ours[TENSOR_NAME_BYTES])
{
    static const char *const modules[] = {"conv", "fc1.", NULL};
    copy_text(ours, TENSOR_NAME_BYTES, name);
    return begins_with_any(name, modules);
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

const struct naming *naming_of_stem(const struct file_tensor *tensor)
{
    enum { MOST_IMAGE_CHANNELS = 4, CONVNET_WIDTH = 32 };
    static const struct naming convnet = {"conv1.weight", "fc2", from_convnet};
    static const struct naming namings[] = {
        {"conv1.weight", "fc", from_torchvision},
        {"stem.conv.weight", "head.fc", from_timm_v2},
        {"embedder.embedder.convolution.weight", "fc", from_transformers},
        {"0.weight", "fc", from_sequential},
    };
    /* Blocks have a conv1 too, but it reads more channels than an image has. */
    if (tensor->rank != 4 || tensor->shape[1] > MOST_IMAGE_CHANNELS || tensor->shape[2] < 3) return NULL;
    for (const struct naming *naming = namings; naming < namings + COUNT_OF(namings); naming++) {
        size_t prefix = strlen(tensor->name) - strlen(naming->stem);
        if (has_suffix(tensor->name, naming->stem) && (prefix == 0 || tensor->name[prefix - 1] == '.'))
            return naming == namings && tensor->shape[0] == CONVNET_WIDTH ? &convnet : naming;
    }
    return NULL;
}
