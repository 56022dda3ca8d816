/* Opens a file of weights and works out what it is. */
#include "common/weights/weights.h"

#include <stdlib.h>

#include "common/json_text.h"
#include "common/settings/defaults.h"
#include "common/util.h"
#include "common/weights/foreign.h"

enum { IMAGENET_WITH_BACKGROUND = 1001 };

/* The options that using the weights depends on. */
static const char *const remembered[] = {
    "model", "background-class", "padding",          "image-size",   "crop-fraction", "mean",
    "std",   "interpolation",    "exif-orientation", "transparency", "bit-depth",     "first-label"};
static const char counter_suffix[] = ".num_batches_tracked";

static void drop_bookkeeping(struct tensor_file *file, bool ours)
{
    for (struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        if (!has_suffix(tensor->name, counter_suffix) && !(ours && name_is_mocos(tensor->name)) &&
            !has_prefix(tensor->name, OPTIMIZER_PREFIX))
            continue;
        free(tensor->name);
        tensor->name = NULL;
    }
}

/* Whatever stands before the stem's name, as "module." or "model.backbone." does, is a wrapper's. */
static void find_wrapper(const struct tensor_file *file, char *wrapper, size_t capacity)
{
    static const char *const stems[] = {"stem.conv.weight", "conv1.weight"};
    size_t shortest = capacity;
    for (size_t i = 0; i < file->count * COUNT_OF(stems); i++) {
        const char *name = file->tensors[i / COUNT_OF(stems)].name;
        const char *stem = stems[i % COUNT_OF(stems)];
        size_t length = strlen(name) - strlen(stem);
        if (!has_suffix(name, stem) || length >= shortest || (length > 0 && name[length - 1] != '.'))
            continue;
        shortest = length;
        copy_text(wrapper, length + 1, name);
    }
    /* The stem is missing, and this is a block's first convolution. */
    if (strstr(wrapper, "layer1.") || strstr(wrapper, "stages.0.")) wrapper[0] = '\0';
}

static void strip_wrapper(struct tensor_file *file)
{
    char wrapper[256] = "";
    find_wrapper(file, wrapper, sizeof wrapper);
    for (size_t i = 0; i < file->count; i++) {
        char *name = file->tensors[i].name;
        size_t shared = 0;
        for (size_t at = 0; wrapper[at] && wrapper[at] == name[at]; at++)
            if (name[at] == '.') shared = at + 1;
        memmove(name, name + shared, strlen(name + shared) + 1);
    }
}

bool weights_set_classes(struct weights *weights, const json_t *names, struct error *err)
{
    size_t count = json_array_size(names);
    if (count == 0 || count > MAX_CLASSES) return true;
    return json_to_texts(names, &weights->class_names, &weights->class_count) ||
           error_fail(err, "its class names are not all strings; mend them");
}

static bool read_own_metadata(struct weights *weights, struct error *err)
{
    json_t *metadata = weights->file->metadata;
    for (size_t i = 0; i < COUNT_OF(remembered); i++) {
        json_t *value = json_object_get(metadata, remembered[i]);
        /* A file that lacks an option is older than the option. */
        value = value ? json_incref(value) : first_default(remembered[i]);
        if (value) json_object_set_new(weights->options, remembered[i], value);
    }
    const char *classes = json_string_value(json_object_get(metadata, "classes"));
    json_t *names = classes ? json_loads(classes, 0, NULL) : NULL;
    bool valid = weights_set_classes(weights, names, err);
    json_decref(names);
    return valid;
}

static void count_outputs(struct weights *weights)
{
    static const char *const heads[] = {"fc.weight", "head.fc.weight", "fc2.weight"};
    for (size_t i = 0; i < COUNT_OF(heads) && weights->outputs == 0; i++) {
        const struct file_tensor *head = tensor_file_find(weights->file, heads[i]);
        if (head && head->rank >= 2) weights->outputs = (uint32_t)MIN_OF(head->shape[0], UINT32_MAX);
    }
}

static void infer_from_shapes(struct weights *weights)
{
    for (size_t i = 0; model_name_at(i) && !json_object_get(weights->options, "model"); i++)
        if (weights_fit(weights, model_name_at(i)))
            json_object_set_new(weights->options, "model", json_string(model_name_at(i)));
    if (weights->outputs == IMAGENET_WITH_BACKGROUND && weights->class_count != IMAGENET_WITH_BACKGROUND)
        json_object_set_new(weights->options, "background-class", json_string("true"));
}

static bool interpret(struct weights *weights, struct error *err)
{
    struct tensor_file *file = weights->file;
    bool ours = json_object_get(file->metadata, "belfry") != NULL;
    if (ours && json_object_get(file->metadata, "checksum") && !safetensors_checksum_holds(file))
        return error_fail(err,
                          "it has been damaged or edited, for its checksum differs; copy it again, or if "
                          "you edited it, save it without the \"checksum\" in its metadata");
    drop_bookkeeping(file, ours);
    if (!tensor_file_sort(file, err) || !tensorpack_translate(weights, err)) return false;
    strip_wrapper(file);
    if (!tensor_file_sort(file, err)) return false;
    count_outputs(weights);
    if (ours) return read_own_metadata(weights, err);
    if (!file->is_npz && !timm_config_read(weights, err)) return false;
    infer_from_shapes(weights);
    return true;
}

struct weights *weights_from_file(const char *path, struct tensor_file *file, struct error *err)
{
    struct weights *weights = calloc(1, sizeof *weights);
    if (!weights)
        tensor_file_close(file);
    else
        *weights = (struct weights){.path = strdup(path), .file = file, .options = json_object()};
    if (!weights || !weights->path || !weights->options)
        error_fail(err, "no memory to read it; free some");
    else if (interpret(weights, err))
        return weights;
    error_prefix(err, "%s", path);
    weights_close(weights);
    return NULL;
}

struct weights *weights_open(const char *path, struct error *err)
{
    struct tensor_file *file = tensor_file_open(path, err);
    return file ? weights_from_file(path, file, err) : NULL;
}

void weights_close(struct weights *weights)
{
    if (!weights) return;
    for (uint32_t i = 0; i < weights->class_count; i++) free(weights->class_names[i]);
    free(weights->class_names);
    json_decref(weights->options);
    tensor_file_close(weights->file);
    free(weights->path);
    free(weights);
}

bool weights_settle(const struct weights *weights, struct settings *settings, struct error *err)
{
    /* Networks that compute differently, such as resnet50 and resnetblur50, can have the same tensors. */
    if (weights->unknown_architecture && !settings_given(settings, "model"))
        return error_usage(err,
                           "the config.json beside %s names an architecture that is not built in; if it is a "
                           "built-in model under another name, give that with --model",
                           weights->path);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(weights->options, name, value)
    {
        if (!settings_given(settings, name) && settings_has_effect(settings, name) &&
            !settings_set(settings, name, json_string_value(value), err))
            return error_fail(err, "%s states a value that is not supported (%s); override it with --%s",
                              weights->path, err->message, name);
    }
    return settings->job.model.name[0] ||
           error_usage(
               err,
               "the %zu tensors of %s (%.100s first) are those of no built-in model; give weights under "
               "torchvision's or timm's names, or --model to see what differs",
               weights->file->count, weights->path,
               weights->file->count ? weights->file->tensors->name : "none");
}

static json_t *describe_classes(char *const *class_names, uint32_t class_count)
{
    json_t *names = json_from_texts(class_names, class_count);
    char *text = names ? json_dumps(names, JSON_COMPACT) : NULL;
    json_t *string = json_string(text);
    free(text);
    json_decref(names);
    return string;
}

json_t *weights_describe(const struct job *job, char *const *class_names, uint32_t class_count)
{
    char *text = job_to_json(job);
    json_t *options = json_loads(text, 0, NULL);
    free(text);
    json_t *metadata = json_pack("{ssssso}", "format", "pt", "belfry", BELFRY_VERSION, "classes",
                                 describe_classes(class_names, class_count));
    bool complete = true;
    for (size_t i = 0; complete && i < COUNT_OF(remembered); i++)
        complete = json_object_set(metadata, remembered[i], json_object_get(options, remembered[i])) == 0;
    json_decref(options);
    if (complete) return metadata;
    json_decref(metadata);
    return NULL;
}

void weights_declare(struct safetensors_writer *writer, const char *prefix, const struct tensor *tensor)
{
    char name[2 * TENSOR_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", prefix, tensor->name);
    safetensors_declare(writer, name, "F32", tensor->rank, tensor->shape);
}

void weights_add_counters(struct safetensors_writer *writer, const struct model *model, const uint64_t *steps)
{
    for (int i = 0; i < model->layer_count; i++) {
        if (model->layers[i].kind != LAYER_NORM || name_is_mocos(model->layers[i].name)) continue;
        char name[TENSOR_NAME_BYTES + sizeof counter_suffix];
        snprintf(name, sizeof name, "%s%s", model->layers[i].name, counter_suffix);
        safetensors_declare(writer, name, "I64", 0, NULL);
        safetensors_append(writer, steps, sizeof *steps);
    }
}

bool weights_write(FILE *stream, const struct model *model, const float *flat, json_t *metadata,
                   struct error *err)
{
    static const uint64_t no_steps = 0;
    struct safetensors_writer writer = {0};
    weights_add_counters(&writer, model, &no_steps);
    for (const struct tensor *tensor = model->tensors; tensor->kind != TENSOR_METRICS; tensor++) {
        weights_declare(&writer, "", tensor);
        safetensors_append(&writer, flat + tensor->offset, tensor->count * sizeof *flat);
    }
    bool written = safetensors_write(&writer, metadata, stream, err);
    safetensors_writer_free(&writer);
    return written;
}
