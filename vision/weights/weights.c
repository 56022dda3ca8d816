/* Opens a file of weights and works out what it is. */
#include "vision/weights/weights.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/json_text.h"
#include "common/util.h"
#include "vision/model/tensor_patterns.h"
#include "vision/weights/foreign/foreign.h"
#include "vision/weights/formats/any_format.h"
#include "vision/weights/own_files.h"

static void drop_bookkeeping(struct tensor_file *file, bool ours)
{
    for (struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        if (has_suffix(tensor->name, COUNTER_SUFFIX) || (ours && name_is_mocos(tensor->name)) ||
            has_prefix(tensor->name, OPTIMIZER_PREFIX))
            rename_tensor(tensor, NULL);
}

static bool mark_skipped(const struct tensor_file *file, const char *patterns, bool *skipped,
                         struct error *err)
{
    char list[OPTION_TEXT_BYTES], *rest = NULL;
    copy_text(list, sizeof list, patterns);
    for (char *pattern = strtok_r(list, ", ", &rest); pattern; pattern = strtok_r(NULL, ", ", &rest)) {
        bool keeps = pattern[0] == '!', matched = false;
        for (size_t i = 0; i < file->count; i++) {
            if (!pattern_names_tensor(pattern + keeps, file->tensors[i].name)) continue;
            skipped[i] = !keeps;
            matched = true;
        }
        if (!matched)
            return error_usage(err,
                               "--skip-tensors '%.100s' names none of its tensors, such as %.100s; mend it",
                               pattern, file->count ? file->tensors->name : "none");
    }
    return true;
}

static bool drop_skipped(struct tensor_file *file, const char *patterns, struct error *err)
{
    bool *skipped = calloc(file->count + 1, sizeof *skipped);
    if (!skipped) return error_fail(err, "no memory to read it; free some");
    bool valid = mark_skipped(file, patterns, skipped, err);
    for (size_t i = 0; valid && i < file->count; i++)
        if (skipped[i]) rename_tensor(&file->tensors[i], NULL);
    free(skipped);
    return valid && tensor_file_sort(file, err);
}

/* Returns what the names of the head's tensors begin with; NULL if there is no head. */
static const char *count_outputs(struct weights *weights)
{
    static const char *const heads[] = {"fc.", "head.fc.", "fc2.", "classifier."};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        char name[TENSOR_NAME_BYTES];
        snprintf(name, sizeof name, "%sweight", heads[i]);
        const struct file_tensor *kernel = tensor_file_find(weights->file, name);
        if (!kernel || kernel->rank < 2) continue;
        weights->outputs = (uint32_t)MIN_OF(kernel->shape[0], UINT32_MAX);
        return heads[i];
    }
    return NULL;
}

static bool prepend_zeros(struct file_tensor *tensor)
{
    float *values = calloc(2 * tensor->count + 1, sizeof *values);
    if (!values) return false;
    file_tensor_read(tensor, 0, tensor->count, values + tensor->count);
    free(tensor->owned);
    tensor->data = tensor->owned = values;
    tensor->type = ELEMENT_F32;
    tensor->shape[0] *= 2;
    tensor->count *= 2;
    tensor->bytes = tensor->count * sizeof *values;
    return true;
}

/* The softmax of (0, x) is (1 - sigmoid x, sigmoid x). */
static bool widen_sigmoid_head(struct weights *weights, const char *head, struct error *err)
{
    struct tensor_file *file = weights->file;
    for (struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        if (has_prefix(tensor->name, head) && tensor->type != ELEMENT_OTHER && tensor->shape[0] == 1 &&
            !prepend_zeros(tensor))
            return error_fail(err, "no memory to read it; free some");
    weights->outputs = 2;
    weights->is_sigmoid = true;
    weights_note(weights,
                 "its head has one output, whose sigmoid is taken as the probability of class 1 of two");
    return true;
}

/* A checkpoint with averaged weights stands for those, since its run has evaluated them. They change places
 * with the plain ones, which are then dropped with the optimizer's state. */
static void take_averages(struct tensor_file *file)
{
    if (strcmp(json_string_at(file->metadata, "updates"), "0") == 0) return;
    for (struct file_tensor *average = file->tensors; average < file->tensors + file->count; average++) {
        struct file_tensor *plain =
            has_prefix(average->name, AVERAGE_PREFIX)
                ? (struct file_tensor *)tensor_file_find(file, average->name + strlen(AVERAGE_PREFIX))
                : NULL;
        if (!plain) continue;
        struct file_tensor old_plain = *plain, old_average = *average;
        *plain = old_average;
        *average = old_plain;
        plain->name = old_plain.name;
        average->name = old_average.name;
    }
}

static bool interpret(struct weights *weights, const char *skipped, struct error *err)
{
    struct tensor_file *file = weights->file;
    bool ours = json_object_get(file->metadata, "belfry") != NULL;
    if (ours && json_object_get(file->metadata, "checksum") && !safetensors_checksum_holds(file))
        return error_fail(err,
                          "it has been damaged or edited, for its checksum differs; copy it again, or if "
                          "you edited it, save it without the \"checksum\" in its metadata");
    if (ours) take_averages(file);
    if (!drop_skipped(file, skipped, err)) return false;
    drop_bookkeeping(file, ours);
    if (!tensor_file_sort(file, err)) return false;
    if (ours) {
        weights->digest = safetensors_tensor_digest(file);
        count_outputs(weights);
        return weights_read_own_metadata(weights, err);
    }
    if (!tensorpack_translate(weights, err) || !network_extract(weights, err) ||
        !torchvision_translate(weights, err))
        return false;
    const char *head = count_outputs(weights);
    if (weights->outputs > MAX_CLASSES + 1)
        return error_fail(err, "its head has more than %d classes; use other weights", MAX_CLASSES);
    if (weights->outputs == 1 && !widen_sigmoid_head(weights, head, err)) return false;
    /* No tool keeps a config.json for an .npz, so one that lies beside it is another model's. */
    return has_suffix(weights->path, ".npz") || config_read(weights, err);
}

struct weights *weights_from_file(const char *path, struct tensor_file *file, const char *skipped,
                                  struct error *err)
{
    struct weights *weights = calloc(1, sizeof *weights);
    if (!weights)
        tensor_file_close(file);
    else
        *weights = (struct weights){.path = strdup(path),
                                    .file = file,
                                    .options = json_object(),
                                    .unsupported = json_object(),
                                    .notes = json_array()};
    if (!weights || !weights->path || !weights->options || !weights->unsupported || !weights->notes)
        error_fail(err, "no memory to read it; free some");
    else if (interpret(weights, skipped, err))
        return weights;
    error_prefix(err, "%s", path);
    weights_close(weights);
    return NULL;
}

/* Older models on Hugging Face's hub have only pytorch_model.bin. */
static void choose_in_folder(const char *folder, char path[PATH_MAX])
{
    const char *slash = has_suffix(folder, "/") ? "" : "/";
    char pickled[PATH_MAX];
    snprintf(path, PATH_MAX, "%s%s" MODEL_FILE, folder, slash);
    snprintf(pickled, sizeof pickled, "%s%spytorch_model.bin", folder, slash);
    if (access(path, F_OK) != 0 && access(pickled, F_OK) == 0) copy_text(path, PATH_MAX, pickled);
}

struct weights *weights_open(const char *path, const char *skipped, struct error *err)
{
    struct stat status;
    char within[PATH_MAX];
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        choose_in_folder(path, within);
        path = within;
    }
    struct tensor_file *file = tensor_file_open(path, any_format_parse, err);
    return file ? weights_from_file(path, file, skipped, err) : NULL;
}

void weights_close(struct weights *weights)
{
    if (!weights) return;
    for (uint32_t i = 0; i < weights->class_count; i++) free(weights->class_names[i]);
    free(weights->class_names);
    json_decref(weights->options);
    json_decref(weights->unsupported);
    json_decref(weights->notes);
    tensor_file_close(weights->file);
    free(weights->path);
    free(weights);
}
