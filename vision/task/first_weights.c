#include "vision/task/first_weights.h"

#include <glob.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/status_channel.h"
#include "common/util.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/side_files.h"
#include "vision/hub/hub.h"
#include "vision/task/folder_name.h"
#include "vision/task/head_order.h"
#include "vision/task/run_weights.h"
#include "vision/task/starting_record.h"

/* The path is missing, or is a folder that has lost its model. */
static bool weights_are_gone(const char *path)
{
    char model[PATH_MAX];
    model_path_in(path, model);
    return path_is_absent(model);
}

/* Leaves `found` NULL unless the folder has a run that began from this job's --weights. */
static bool open_run_of_weights(const struct settings *settings, const char *folder,
                                struct checkpoint **found, struct error *err)
{
    struct checkpoint_search search;
    char path[PATH_MAX];
    model_path_in(folder, path);
    bool read = checkpoint_files_search(folder, &search, err);
    struct checkpoint *last = search.newest;
    search.newest = NULL;
    checkpoint_search_free(&search);
    if (read && !last) read = checkpoint_open(path, &last, err) != FILE_UNREADABLE;
    if (!last) return read;
    /* Without --dir, the model's name is part of the folder's. */
    struct job job = settings->job;
    if (!vision_of(&job)->model.name[0])
        copy_text(vision_of(&job)->model.name, sizeof vision_of(&job)->model.name,
                  vision_of(&last->job)->model.name);
    default_folder_name(&job, path);
    if (strcmp(vision_of(&last->job)->model.weights, vision_of(&job)->model.weights) == 0 &&
        (settings->run.dir[0] || strcmp(path, folder) == 0))
        *found = last;
    else
        checkpoint_close(last);
    return true;
}

static bool find_run_of_weights(const struct settings *settings, struct checkpoint **found, struct error *err)
{
    const char *dir = settings->run.dir;
    if (dir[0]) return access(dir, F_OK) != 0 || open_run_of_weights(settings, dir, found, err);
    glob_t runs;
    if (glob(DEFAULT_FOLDERS "/*", 0, NULL, &runs) != 0) return true;
    /* Another run that cannot be read is none of this job's business. */
    for (size_t i = 0; !*found && i < runs.gl_pathc; i++)
        if (may_be_default_folder(&settings->job, runs.gl_pathv[i]))
            open_run_of_weights(settings, runs.gl_pathv[i], found, err);
    globfree(&runs);
    return true;
}

/* Weights that were trained without EXIF orientation, say, do not turn it off for a run that starts from
 * them. */
static void drop_first_defaults(json_t *options)
{
    const char *name = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_t *first = json_loads(vision_option_table.first_defaults(""), 0, NULL);
    json_object_foreach_safe(options, next, name, value)
    {
        if (json_equal(value, json_object_get(first, name))) json_object_del(options, name);
    }
    json_decref(first);
}

/* A supervisor has asked the hub already. */
static bool fetch(const char *path, struct error *err)
{
    char folder[PATH_MAX];
    return (status_channel_is_open() && hub_find(path, folder)) || hub_fetch(path, err);
}

/* Gives --weights, or else the checkpoint of a run that began from them and no longer needs them. */
static struct weights *open_start(const struct settings *settings, struct checkpoint **run, struct error *err)
{
    const struct model_settings *model = &vision_of(&settings->job)->model;
    bool from_hub = hub_is_meant(model->weights);
    if (from_hub) {
        /* A run goes on from what it began with, whatever the hub has by now. */
        if (!settings->run.overwrite && (!find_run_of_weights(settings, run, err) || *run)) return NULL;
        if (!fetch(model->weights, err)) return NULL;
    }
    struct weights *weights = run_weights_open(model->weights, false, model->skip_tensors, err);
    struct error unreadable;
    if (!weights && !from_hub && weights_are_gone(model->weights) &&
        !find_run_of_weights(settings, run, &unreadable))
        *err = unreadable;
    return weights;
}

bool settings_adopt_weights(struct settings *settings, struct error *err)
{
    const char *path = vision_of(&settings->job)->model.weights;
    if (!path[0]) return true;
    struct checkpoint *run = NULL;
    struct weights *weights = open_start(settings, &run, err);
    char *digest = settings->job.training.weights_digest;
    if (run) {
        copy_text(digest, OPTION_TEXT_BYTES, run->job.training.weights_digest);
        struct tensor_file *file = tensor_file_open(run->file->path, safetensors_parse, err);
        weights = file ? weights_from_file(path, file, "", err) : NULL;
        checkpoint_close(run);
    } else if (weights) {
        snprintf(digest, OPTION_TEXT_BYTES, "%016" PRIx64, weights->digest);
    }
    if (weights) {
        drop_first_defaults(weights->options);
        /* New training data has its own numbering, and its own number of labels. */
        json_object_del(weights->options, "first-label");
        json_object_del(weights->options, LABELS_PER_IMAGE);
    }
    bool settled = weights && weights_settle(weights, settings, err);
    weights_close(weights);
    return settled;
}

static bool load_start(const struct plan *plan, float *flat, struct error *err)
{
    /* A chief that has taken over from another may not have fetched them. */
    const char *path = vision_of(&plan->job)->model.weights;
    char folder[PATH_MAX];
    if (hub_is_meant(path) && !hub_find(path, folder) && !hub_fetch(path, err)) return false;
    struct weights *weights = run_weights_open(path, false, vision_of(&plan->job)->model.skip_tensors, err);
    if (!weights) return false;
    const char *digest = plan->job.training.weights_digest;
    bool same = !digest[0] || strtoull(digest, NULL, 16) == weights->digest;
    bool loaded =
        same ? starting_record_check_weights(weights->file->metadata, plan, err) &&
                   weights_load(weights, plan->model, HEAD_MAY_BE_NEW, flat, err)
             : error_fail(err, "%s has changed since the job began; start the job again", weights->path);
    if (loaded) weights_announce_preprocessing(weights, &plan->job, NULL);
    loaded = loaded && head_order_match(weights, plan, flat, err);
    model_start_averages(plan->model, flat);
    weights_close(weights);
    return loaded;
}

/* With several labels, most answers are no. A head that began at even odds would spend its first steps on
 * learning that, and bend the network to it. So each bias starts at its class's odds, as in RetinaNet. */
static void start_at_odds(const struct plan *plan, float *flat)
{
    const struct model *model = plan->model;
    const struct image_data_info *data_info = &plan->data_info;
    for (const struct layer *head = model->layers; head < model->layers + model->layer_count; head++) {
        for (uint32_t i = 0; head->logits && i < data_info->class_count; i++) {
            uint32_t output = model->first_class + i;
            double yes = (double)data_info->class_counts[i], no = (double)data_info->train_samples - yes;
            if (plan->class_weights) yes *= plan->class_weights[output];
            flat[model->tensors[head->bias].offset + output] = (float)log((yes + 0.5) / (no + 0.5));
        }
    }
}

bool plan_first_weights(const struct plan *plan, float *flat, struct error *err)
{
    model_initialize(plan->model, (uint64_t)plan->job.training.seed, flat);
    if (plan_has_several_labels(plan) && plan->data_info.class_counts) start_at_odds(plan, flat);
    return !vision_of(&plan->job)->model.weights[0] || load_start(plan, flat, err);
}
