/* belfry export: a run's model, or any file of weights, in the form that other tools serve. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/formats/formats.h"
#include "common/durable_file.h"
#include "common/log.h"
#include "common/npz_writer.h"
#include "common/util.h"
#include "ps/run_folder.h"

/* A server's class 0 should be the data's class 0, so the head loses its background row. */
static bool drop_background(struct trained *trained, struct error *err)
{
    struct plan *plan = &trained->plan;
    if (!plan->job.model.background_class) return true;
    plan->job.model.background_class = false;
    struct model *smaller = model_create(&plan->job.model, plan->image_size, err);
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

static bool export_npz(const struct trained *trained, const char *path, struct error *err)
{
    const struct model *model = trained->plan.model;
    size_t count = (size_t)model->tensor_count - 1; /* The last holds the metrics. */
    struct npy_array *arrays = calloc(count, sizeof *arrays);
    if (!arrays) return error_fail(err, "no memory to write %s; free some", path);
    for (size_t i = 0; i < count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        arrays[i] =
            (struct npy_array){tensor->name, NPY_FLOAT32, tensor->rank, {0}, trained->flat + tensor->offset};
        for (uint32_t axis = 0; axis < tensor->rank; axis++) arrays[i].shape[axis] = tensor->shape[axis];
    }
    bool written = npz_write(path, arrays, count, err);
    free(arrays);
    return written;
}

static bool spares_source(const struct trained *trained, const char *path, struct error *err)
{
    struct stat source, target;
    bool same = stat(trained->weights->path, &source) == 0 && stat(path, &target) == 0 &&
                source.st_dev == target.st_dev && source.st_ino == target.st_ino;
    return !same || error_usage(err, "%s is the file that is being exported; give another --out", path);
}

static bool export_folder(const struct trained *trained, json_t *metadata, const char *folder,
                          struct error *err)
{
    char path[OPTION_TEXT_BYTES + 32];
    snprintf(path, sizeof path, "%s/" METRICS_FILE, folder);
    if (access(path, F_OK) == 0) return error_usage(err, "%s is a run's folder; give another --out", folder);
    if (!make_folders(folder)) return error_writing(err, folder, errno);
    snprintf(path, sizeof path, "%s/" MODEL_FILE, folder);
    if (!spares_source(trained, path, err) ||
        !weights_save(path, trained->plan.model, trained->flat, metadata, err))
        return false;
    snprintf(path, sizeof path, "%s/config.json", folder);
    struct error why;
    if (timm_can_build(trained, &why)) return export_timm_config(trained, path, err);
    log_warning("there is no config.json, since %s; ONNX holds every model", why.message);
    /* One from an earlier export would have timm run these weights wrongly. */
    return unlink(path) == 0 || errno == ENOENT || error_writing(err, path, errno);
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
    if (!spares_source(trained, out, err)) return false;
    if (strcasecmp(ending, ".onnx") == 0)
        return trained_require_head(trained, err) && export_onnx(trained, metadata, out, err);
    if (strcasecmp(ending, ".npz") == 0) return export_npz(trained, out, err);
    if (strcasecmp(ending, ".safetensors") == 0)
        return weights_save(out, trained->plan.model, trained->flat, metadata, err);
    return trained_require_head(trained, err) && export_folder(trained, metadata, out, err);
}

static bool export(struct trained *trained, struct error *err)
{
    if (!trained_build(trained, NULL, err) || !drop_background(trained, err)) return false;
    const char *out = trained->settings.tool.out;
    json_t *metadata =
        weights_describe(&trained->plan.job, trained->classes.items, (uint32_t)trained->classes.count);
    bool written = metadata ? export_as(trained, metadata, out, err)
                            : error_fail(err, "no memory to write %s; free some", out);
    json_decref(metadata);
    if (written) log_info("wrote %s from %s", out, trained->weights->path);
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
