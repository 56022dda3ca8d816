/* belfry export: a run's model, or any file of weights, in the form that other tools serve. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/formats/formats.h"
#include "cli/local/output_file.h"
#include "common/log.h"
#include "common/util.h"
#include "ps/run/run_files.h"
#include "vision/image_record.h"
#include "vision/npz_writer.h"

/* A server's class 0 should be the data's class 0, so the head loses its background row. */
static bool drop_background(struct trained *trained, struct error *err)
{
    struct plan *plan = &trained->plan;
    if (!vision_of(&plan->job)->model.background_class) return true;
    vision_of(&plan->job)->model.background_class = false;
    struct model *smaller = model_create(&vision_of(&plan->job)->model, plan->image_size, err);
    if (!smaller) return false;
    for (int i = 0; i < smaller->tensor_count; i++) {
        const struct tensor *from = &plan->model->tensors[i], *to = &smaller->tensors[i];
        memmove(trained->flat + to->offset, trained->flat + from->offset + (from->count - to->count),
                to->count * sizeof(float));
    }
    model_destroy(plan->model);
    plan->model = smaller;
    log_info("the background class is left out");
    return true;
}

/* The archive's comment says which model it is, as shapes alone cannot. It has no room for class names. */
static bool export_npz(const struct trained *trained, json_t *metadata, struct durable_file *file,
                       struct error *err)
{
    const struct model *model = trained->plan.model;
    size_t count = (size_t)model->tensor_count - 1; /* The last holds the metrics. */
    struct npy_array *arrays = calloc(count, sizeof *arrays);
    json_object_del(metadata, "classes");
    char *comment = json_dumps(metadata, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (comment && strlen(comment) > UINT16_MAX && json_object_del(metadata, IMAGE_RECORD_KEY) == 0) {
        log_warning("%s has no room for the list of trained images, so `eval` and `train` cannot keep them "
                    "out of validation; give those commands the run or a .safetensors file",
                    file->path);
        free(comment);
        comment = json_dumps(metadata, JSON_COMPACT | JSON_ENSURE_ASCII);
    }
    for (size_t i = 0; arrays && i < count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        arrays[i] =
            (struct npy_array){tensor->name, NPY_FLOAT32, tensor->rank, {0}, trained->flat + tensor->offset};
        for (uint32_t axis = 0; axis < tensor->rank; axis++) arrays[i].shape[axis] = tensor->shape[axis];
    }
    bool written = arrays && comment ? npz_write(file, arrays, count, comment, err)
                                     : error_fail(err, "no memory to write %s; free some", file->path);
    free(comment);
    free(arrays);
    return written;
}

static bool begin_export(const struct trained *trained, struct durable_file *file, const char *path,
                         struct error *err)
{
    return output_spare_input(path, trained->weights->path, err) && output_begin(file, path, err);
}

static bool write_safetensors(const struct trained *trained, json_t *metadata, FILE *stream,
                              struct error *err)
{
    return weights_write(stream, trained->plan.model, trained->flat, metadata, err);
}

/* Left there, another model's config.json would have timm run these weights wrongly. */
static bool remove_config(const char *path, bool overwrite, struct error *err)
{
    if (overwrite) return unlink(path) == 0 || errno == ENOENT || error_writing(err, path, errno);
    if (access(path, F_OK) == 0) return error_output_exists(err, path);
    return errno == ENOENT || error_reading(err, path, errno);
}

/* Neither file takes its name until both may. */
static bool export_folder(const struct trained *trained, json_t *metadata, const char *folder,
                          struct error *err)
{
    char model_path[OPTION_TEXT_BYTES + 32], config_path[OPTION_TEXT_BYTES + 32];
    snprintf(model_path, sizeof model_path, "%s/" MODEL_FILE, folder);
    snprintf(config_path, sizeof config_path, "%s/config.json", folder);
    if (!run_files_spare(model_path, err)) return false;
    if (!make_folders(folder)) return error_writing(err, folder, errno);
    bool overwrite = trained->settings.run.overwrite;
    struct durable_file model = {0}, config = {0};
    struct error why;
    bool for_timm = timm_can_build(trained, &why);
    bool written = begin_export(trained, &model, model_path, err) &&
                   write_safetensors(trained, metadata, model.stream, err) &&
                   output_check(&model, overwrite, err) &&
                   (for_timm ? output_begin(&config, config_path, err) &&
                                   export_timm_config(trained, config.stream, err) &&
                                   output_finish(&config, overwrite, err)
                             : remove_config(config_path, overwrite, err)) &&
                   durable_file_finish(&model, err);
    durable_file_discard(&model);
    durable_file_discard(&config);
    if (written && !for_timm)
        log_warning("there is no config.json, since %s; ONNX holds every model", why.message);
    return written;
}

/* So that `eval` and further training still know which images are not held out. */
static bool add_image_record(const struct trained *trained, json_t *metadata, struct error *err)
{
    struct image_record record;
    bool added = image_record_read(&record, trained->weights->file->metadata, err);
    if (added && (record.trained.count > 0 || record.unlisted_classes.count > 0)) {
        char *text = image_record_format(&record, err);
        added = json_object_set_new(metadata, IMAGE_RECORD_KEY, json_string(text)) == 0 ||
                error_fail(err, "no memory for the export; free some");
        free(text);
    }
    image_record_free(&record);
    return added;
}

static bool export_as(const struct trained *trained, json_t *metadata, const char *out, struct error *err)
{
    static const char *const unwritten[] = {".pt", ".pth", ".bin", ".pb", ".h5", ".tflite", ".npy", ".json"};
    const char *ending = strrchr(out, '.');
    if (!ending) ending = "";
    for (size_t i = 0; i < COUNT_OF(unwritten); i++)
        if (strcasecmp(ending, unwritten[i]) == 0)
            return error_usage(
                err, "%s files cannot be written; end --out in .safetensors, .npz or .onnx, or name a folder",
                ending);
    bool onnx = strcasecmp(ending, ".onnx") == 0, npz = strcasecmp(ending, ".npz") == 0;
    bool folder = !onnx && !npz && strcasecmp(ending, ".safetensors") != 0;
    if ((onnx || folder) && !trained_require_head(trained, err)) return false;
    if (!onnx && !add_image_record(trained, metadata, err)) return false;
    if (folder) return export_folder(trained, metadata, out, err);
    struct durable_file file = {0};
    bool written = begin_export(trained, &file, out, err) &&
                   (npz ? export_npz(trained, metadata, &file, err)
                        : (onnx ? export_onnx : write_safetensors)(trained, metadata, file.stream, err)) &&
                   output_finish(&file, trained->settings.run.overwrite, err);
    durable_file_discard(&file);
    return written;
}

static bool export(struct trained *trained, struct error *err)
{
    if (!trained_build(trained, NULL, err) || !drop_background(trained, err)) return false;
    const char *out = trained->settings.tool.out;
    json_t *metadata =
        weights_describe(&trained->plan.job, trained->classes.items, (uint32_t)trained->classes.count);
    bool described = json_object_set_new(metadata, "preparation", export_preparation(&trained->plan)) == 0;
    bool written = described ? export_as(trained, metadata, out, err)
                             : error_fail(err, "no memory to write %s; free some", out);
    if (written) {
        log_info("wrote %s from %s", out, trained->weights->path);
        log_info("its caller must prepare each image: %s",
                 json_string_value(json_object_get(metadata, "preparation")));
    }
    json_decref(metadata);
    return written;
}

int export_main(const struct settings *settings)
{
    struct error err;
    const char *path = trained_path(settings, &err);
    if (path && !settings->tool.out[0]) {
        error_usage(&err,
                    "there is nowhere to write; give --out FOLDER, FILE.safetensors, FILE.npz or FILE.onnx");
        path = NULL;
    }
    struct trained *trained = path ? trained_open(settings, path, &err) : NULL;
    bool exported = trained && export(trained, &err);
    trained_close(trained);
    return exported ? 0 : log_failure(&err);
}
