/* tensorpack's ResNets: names like group0/block1/conv2/bn/mean/EMA, HWIO kernels, BGR input, SAME padding. */
#include <stdlib.h>

#include "common/util.h"
#include "vision/weights/foreign/foreign.h"

enum { NAME_BYTES = 160 };

struct renaming {
    const char *theirs, *ours;
};

static const struct renaming leaves[] = {
    {"/W", "weight"},
    {"/b", "bias"},
    {"/gamma", "weight"},
    {"/beta", "bias"},
    {"/mean/EMA", "running_mean"},
    {"/variance/EMA", "running_var"},
};

/* Those with _bn are as its MoCo writes them. */
static const struct renaming modules[] = {
    {"conv0", "conv1"},
    {"conv0/bn", "bn1"},
    {"conv0_bn", "bn1"},
    {"conv1/bn", "bn1"},
    {"conv1_bn", "bn1"},
    {"conv2/bn", "bn2"},
    {"conv2_bn", "bn2"},
    {"conv3/bn", "bn3"},
    {"conv3_bn", "bn3"},
    {"convshortcut", "downsample.0"},
    {"convshortcut/bn", "downsample.1"},
    {"convshortcut_bn", "downsample.1"},
    {"fc1", "se.fc1"},
    {"fc2", "se.fc2"},
    {"linear", "fc"},
    {"linear_cls", "fc"},
};

static bool cut_suffix(char *name, const char *suffix)
{
    if (!has_suffix(name, suffix)) return false;
    name[strlen(name) - strlen(suffix)] = '\0';
    return true;
}

/* Moves past "groupG/blockB/" and writes its counterpart. */
static const char *translate_block(const char *name, char block[NAME_BYTES])
{
    char group = 0;
    char number[4] = "";
    int length = 0;
    if (sscanf(name, "group%c/block%3[0-9]/%n", &group, number, &length) == 2 && length > 0)
        snprintf(block, NAME_BYTES, "layer%c.%s.", group + 1, number);
    return name + length;
}

/* NULL for what is no part of the network, such as momentum and the step; also when memory is short. */
static char *translate_name(const char *theirs)
{
    char name[NAME_BYTES];
    copy_text(name, sizeof name, theirs);
    cut_suffix(name, ":0");
    size_t leaf = 0;
    while (leaf < COUNT_OF(leaves) && !cut_suffix(name, leaves[leaf].theirs)) leaf++;
    if (leaf == COUNT_OF(leaves) || has_prefix(name, "momentum_encoder/")) return NULL;

    char block[NAME_BYTES] = "";
    const char *module = translate_block(name, block);
    for (size_t i = 0; i < COUNT_OF(modules); i++) {
        if (strcmp(module, modules[i].theirs) != 0) continue;
        module = modules[i].ours;
        break;
    }
    /* MoCo's linear0_128 and the like are a head, of no use to a classifier. */
    if (has_prefix(module, "linear")) return NULL;
    char *ours = NULL;
    return asprintf(&ours, "%s%s.%s", block, module, leaves[leaf].ours) < 0 ? NULL : ours;
}

static void swap_red_and_blue(struct file_tensor *stem)
{
    size_t area = stem->shape[2] * stem->shape[3];
    float *values = stem->owned;
    for (size_t at = 0; at < stem->count; at += IMAGE_CHANNELS * area) {
        for (size_t i = at; i < at + area; i++) {
            float blue = values[i];
            values[i] = values[i + 2 * area];
            values[i + 2 * area] = blue;
        }
    }
}

static bool transpose(struct file_tensor *tensor)
{
    static const uint32_t oihw_from_hwio[] = {3, 2, 0, 1};
    static const uint32_t out_first[] = {1, 0};
    if (tensor->type == ELEMENT_OTHER || (tensor->rank != 2 && tensor->rank != 4)) return true;
    if (!file_tensor_permute(tensor, tensor->rank == 4 ? oihw_from_hwio : out_first)) return false;
    if (strcmp(tensor->name, "conv1.weight") == 0 && tensor->rank == 4 && tensor->shape[1] == IMAGE_CHANNELS)
        swap_red_and_blue(tensor);
    return true;
}

bool tensorpack_translate(struct weights *weights, struct error *err)
{
    struct tensor_file *file = weights->file;
    if (!tensor_file_find(file, "conv0/W") && !tensor_file_find(file, "conv0/W:0")) return true;
    bool moco = false;
    for (struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        if (strstr(tensor->name, "/preact/") || strstr(tensor->name, "bnlast/"))
            return error_fail(err,
                              "it is tensorpack's pre-activation ResNet, which normalises before its first "
                              "pooling and so is none of the built-in models; use its plain or SE ResNet");
        moco |= strstr(tensor->name, "_bn/") != NULL;
        char *ours = translate_name(tensor->name);
        free(tensor->name);
        tensor->name = ours;
        if (ours && !transpose(tensor)) return error_fail(err, "no memory to convert it; free some");
    }
    /* Its MoCo pads as PyTorch does, and resizes bilinearly. */
    if (!moco) {
        json_object_set_new(weights->options, "padding", json_string("same"));
        json_object_set_new(weights->options, "interpolation", json_string("bicubic"));
    }
    return tensor_file_sort(file, err);
}
