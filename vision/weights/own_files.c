#include "vision/weights/own_files.h"

#include <stdlib.h>

#include "common/json_text.h"
#include "common/settings/defaults.h"
#include "common/util.h"
#include "vision/weights/foreign/foreign.h"

/* The options that using the weights depends on. */
static const char *const remembered[] = {
    "model",     "background-class", "padding",          "image-size",   "crop-fraction", "mean",
    "std",       "interpolation",    "exif-orientation", "transparency", "bit-depth",     "first-label",
    "eval-size", "bn-epsilon",       LABELS_PER_IMAGE};

bool weights_read_own_metadata(struct weights *weights, struct error *err)
{
    json_t *metadata = weights->file->metadata,
           *first = json_loads(vision_option_table.first_defaults(""), 0, NULL);
    for (size_t i = 0; i < COUNT_OF(remembered); i++) {
        json_t *value = json_object_get(metadata, remembered[i]);
        /* A file that lacks an option is older than the option. */
        if (!value) value = json_object_get(first, remembered[i]);
        if (value) json_object_set(weights->options, remembered[i], value);
    }
    json_decref(first);
    if (!json_object_get(weights->options, LABELS_PER_IMAGE))
        json_object_set_new(weights->options, LABELS_PER_IMAGE, json_string("one"));
    const char *classes = json_string_value(json_object_get(metadata, "classes"));
    json_t *names = classes ? json_loads(classes, 0, NULL) : NULL;
    bool valid = weights_set_classes(weights, names, err);
    json_decref(names);
    return valid;
}

/* Some options are left out at their defaults, so that a job without them writes the files of 0.1.0. */
static bool is_stated(const struct job *job, const char *option)
{
    if (strcmp(option, "eval-size") == 0) return vision_of(job)->data.eval_size != 0;
    if (strcmp(option, LABELS_PER_IMAGE) == 0) return job_has_several_labels(job);
    return strcmp(option, "bn-epsilon") != 0 || vision_of(job)->model.bn_epsilon > 0;
}

json_t *weights_describe(const struct job *job, char *const *class_names, uint32_t class_count)
{
    char *text = job_to_json(job);
    json_t *options = json_loads(text, 0, NULL);
    free(text);
    json_t *metadata = json_pack("{ssssso}", "format", "pt", "belfry", BELFRY_VERSION, "classes",
                                 class_names_to_metadata(class_names, class_count));
    bool complete = true;
    for (size_t i = 0; complete && i < COUNT_OF(remembered); i++)
        if (is_stated(job, remembered[i]))
            complete = json_object_set(metadata, remembered[i], json_object_get(options, remembered[i])) == 0;
    json_decref(options);
    if (complete) return metadata;
    json_decref(metadata);
    return NULL;
}

void weights_add_counters(struct safetensors_writer *writer, const struct model *model, const uint64_t *steps)
{
    for (int i = 0; i < model->layer_count; i++) {
        if (model->layers[i].kind != LAYER_NORM || name_is_mocos(model->layers[i].name)) continue;
        char name[TENSOR_NAME_BYTES + sizeof COUNTER_SUFFIX];
        snprintf(name, sizeof name, "%s%s", model->layers[i].name, COUNTER_SUFFIX);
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
        safetensors_declare(&writer, tensor->name, "F32", tensor->rank, tensor->shape);
        safetensors_append(&writer, flat + tensor->offset, tensor->count * sizeof *flat);
    }
    bool written = safetensors_write(&writer, metadata, stream, err);
    safetensors_writer_free(&writer);
    return written;
}
