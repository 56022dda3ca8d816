/* torchvision's MobileNets, EfficientNets, VGGs and Inception, which go by timm's names here. */
#include <stdlib.h>

#include "common/util.h"
#include "vision/weights/foreign/foreign.h"

/* How torchvision's first set of weights for a model, IMAGENET1K_V1, differs from our defaults. */
static const struct {
    const char *model, *option, *value;
} differences[] = {
    {"mobilenetv3_small_100", "bn-epsilon", "0.001"}, {"mobilenetv3_large_100", "bn-epsilon", "0.001"},
    {"efficientnet_b0", "interpolation", "bicubic"},  {"efficientnet_b1", "interpolation", "bicubic"},
    {"efficientnet_b1", "crop-fraction", "0.9375"},   {"efficientnet_b2", "interpolation", "bicubic"},
    {"efficientnet_b2", "image-size", "288"},         {"efficientnet_b2", "crop-fraction", "1"},
    {"efficientnet_b3", "interpolation", "bicubic"},  {"efficientnet_b3", "image-size", "300"},
    {"efficientnet_b3", "crop-fraction", "0.9375"},
};

#define V3_HIDDEN "conv_head"
#define VGG_HIDDEN "pre_logits"

enum { VGG_WINDOW = 7, VGG_FEATURES = 512 * VGG_WINDOW * VGG_WINDOW, VGG_HIDDEN_WIDTH = 4096 };

/* torchvision counts MobileNetV3's and VGG's hidden layers as part of the classifier, so a script that
 * replaces that loses them. Training can make them anew; nothing else can do without. */
static void lose_hidden_layers(struct weights *weights, const char *module, const char *head)
{
    struct tensor_file *file = weights->file;
    for (struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        if (has_prefix(tensor->name, module) || has_prefix(tensor->name, head)) rename_tensor(tensor, NULL);
    weights->lost_module = module;
    error_fail(
        &weights->head_fault,
        "%s has a classifier of its own in place of the model's hidden layers (%s), so it serves only as a "
        "start for training; use `belfry train --recipe finetune`",
        weights->path, module);
    weights_note(weights, "its classifier has replaced the model's hidden layers, so %s is new too", module);
}

/* Numbered modules in their order, with the classifier after the features. */
static int compare_modules(const void *a, const void *b)
{
    const char *first = (*(struct file_tensor *const *)a)->name,
               *second = (*(struct file_tensor *const *)b)->name;
    return first[0] != second[0] ? second[0] - first[0] : strverscmp(first, second);
}

static size_t module_length(const char *name)
{
    return (size_t)(strrchr(name, '.') - name);
}

/* torchvision numbers its modules where timm names them, but both have them in the same order. So the k-th
 * module of the file is the model's k-th layer with tensors. Fills `places`; false if the shapes disagree. */
static bool match_in_order(struct file_tensor *const *sorted, size_t count, const struct model *model,
                           int *places)
{
    for (size_t i = 0; i < count; i++) {
        char name[2 * TENSOR_NAME_BYTES];
        snprintf(name, sizeof name, "%s%.32s", model->layers[model->tensors[i].layer].name,
                 sorted[i]->name + module_length(sorted[i]->name));
        places[i] = model_find_tensor(model, name);
        if (places[i] == NONE || model->tensors[places[i]].count != sorted[i]->count) return false;
    }
    return true;
}

static void assume_first_weights(struct weights *weights, const char *model_name)
{
    char flags[128] = "";
    json_object_set_new(weights->options, "model", json_string(model_name));
    for (size_t i = 0; i < COUNT_OF(differences); i++) {
        if (strcmp(differences[i].model, model_name) != 0) continue;
        json_object_set_new(weights->options, differences[i].option, json_string(differences[i].value));
        append_text(flags, sizeof flags, " --%s %s", differences[i].option, differences[i].value);
    }
    weights_note(weights, "it is torchvision's form of %s%s%s", model_name,
                 flags[0] ? ", whose first weights need" : "", flags);
}

/* How many of the file's first tensors are the model's: all, or those before MobileNetV3's hidden layer, or
 * 0. */
static size_t count_matches(struct file_tensor *const *sorted, size_t count, const struct model *model,
                            int *places)
{
    enum { HIDDEN_TENSORS = 2 };
    size_t all = (size_t)model->tensor_count - 1, features = 0;
    if (count == all && match_in_order(sorted, count, model, places)) return count;
    while (features < count && has_prefix(sorted[features]->name, "features.")) features++;
    bool fits = features + HIDDEN_TENSORS == all && has_prefix(model->tensors[features].name, V3_HIDDEN) &&
                match_in_order(sorted, features, model, places);
    return fits ? features : 0;
}

/* Leaves the file alone if it fits no model. False when memory is short. */
static bool rename_mobile(struct weights *weights, struct file_tensor **sorted, size_t count, int *places)
{
    qsort((void *)sorted, count, sizeof(struct file_tensor *), compare_modules);
    bool renamed = true, found = false;
    for (size_t i = 0; model_name_at(i) && !found; i++) {
        if (!model_is_mobile(model_name_at(i))) continue;
        struct model_settings settings = {0};
        copy_text(settings.name, sizeof settings.name, model_name_at(i));
        struct model *model = model_create_backbone(&settings, 1, &(struct error){0});
        if (!model) return false;
        size_t matches = count_matches(sorted, count, model, places);
        found = matches > 0;
        for (size_t k = 0; k < matches; k++)
            renamed &= rename_tensor(sorted[k], model->tensors[places[k]].name);
        if (found) assume_first_weights(weights, model_name_at(i));
        if (found && renamed && matches < (size_t)model->tensor_count - 1)
            lose_hidden_layers(weights, V3_HIDDEN, "classifier.");
        model_destroy(model);
    }
    return renamed;
}

static bool translate_mobile(struct weights *weights, struct error *err)
{
    struct tensor_file *file = weights->file;
    struct file_tensor **sorted = (struct file_tensor **)calloc(file->count, sizeof(struct file_tensor *));
    int *places = calloc(file->count, sizeof *places);
    size_t count = 0;
    for (size_t i = 0; sorted && i < file->count; i++)
        if (has_prefix(file->tensors[i].name, "features.") ||
            has_prefix(file->tensors[i].name, "classifier.0."))
            sorted[count++] = &file->tensors[i];
    bool renamed = sorted && places && rename_mobile(weights, sorted, count, places);
    free((void *)sorted);
    free(places);
    return renamed ? tensor_file_sort(file, err) : error_fail(err, "no memory to read it; free some");
}

static bool is_vgg_hidden_layer(const struct tensor_file *file, const char *name, uint64_t inputs)
{
    const struct file_tensor *kernel = tensor_file_find(file, name);
    return kernel && kernel->shape[0] == VGG_HIDDEN_WIDTH && kernel->count == VGG_HIDDEN_WIDTH * inputs;
}

static bool is_vgg_without_hidden_layers(const struct tensor_file *file)
{
    return tensor_file_find(file, "features.0.weight") &&
           !(is_vgg_hidden_layer(file, VGG_HIDDEN ".fc1.weight", VGG_FEATURES) &&
             is_vgg_hidden_layer(file, VGG_HIDDEN ".fc2.weight", VGG_HIDDEN_WIDTH));
}

bool torchvision_translate(struct weights *weights, struct error *err)
{
    struct tensor_file *file = weights->file;
    if (tensor_file_find(file, "features.0.0.weight")) return translate_mobile(weights, err);
    if (is_vgg_without_hidden_layers(file)) {
        lose_hidden_layers(weights, VGG_HIDDEN, "head.");
        return tensor_file_sort(file, err);
    }
    /* A linear layer over a flattened image has its weights in a convolution's order. */
    struct file_tensor *hidden = (struct file_tensor *)tensor_file_find(file, VGG_HIDDEN ".fc1.weight");
    if (hidden && hidden->rank == 2 && hidden->shape[1] % (VGG_WINDOW * VGG_WINDOW) == 0) {
        hidden->rank = 4;
        hidden->shape[1] /= VGG_WINDOW * VGG_WINDOW;
        hidden->shape[2] = hidden->shape[3] = VGG_WINDOW;
    }
    if (!tensor_file_find(file, "Conv2d_1a_3x3.conv.weight")) return true;
    /* timm's is given such pixels, and torchvision's turns ImageNet's normalisation into this one itself. */
    json_object_set_new(weights->options, "mean", json_string("0.5,0.5,0.5"));
    json_object_set_new(weights->options, "std", json_string("0.5,0.5,0.5"));
    weights_note(weights, "Inception's published weights need --mean 0.5,0.5,0.5 --std 0.5,0.5,0.5");
    return true;
}
