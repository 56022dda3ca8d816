#include "cli/local/runs_data.h"

#include <stdlib.h>

#include "common/json_text.h"
#include "common/settings/table.h"
#include "common/util.h"
#include "vision/task/starting_record.h"

/* The run's own options say how its data is read, so the user's would pass unnoticed. */
static bool check_no_reading_given(const struct settings *settings, struct error *err)
{
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++) {
        bool reads = option->role != OPTION_LOCAL && !(option->commands & COMMAND_PREDICT) &&
                     option->commands & COMMAND_DATA;
        if ((reads || strcmp(option->name, "classes") == 0) && strcmp(option->name, "split") != 0 &&
            setting_source(settings, option) > SOURCE_RECIPE)
            return error_usage(err, "--%s says how to read --data, and no data is chosen; give --data PATH",
                               option->name);
    }
    return true;
}

static bool has_val_path(const struct job *job)
{
    return vision_of(job)->data.val[0] && strcmp(vision_of(job)->data.val, "none") != 0;
}

static void adopt_evaluation(struct settings *settings, struct job *job, bool of_other_split)
{
    struct vision_options *own = vision_of(&settings->job);
    const struct data_settings *data = &vision_of(job)->data;
    if (of_other_split || settings_given(settings, "eval-samples"))
        job->training.eval_samples = settings->job.training.eval_samples;
    settings->job.training.eval_samples = job->training.eval_samples;
    if (!of_other_split && !settings_given(settings, "precision"))
        settings->job.training.precision = job->training.precision;
    if (!settings_given(settings, "max-pixels")) own->data.max_pixels = data->max_pixels;
    if (!settings_given(settings, "extra-formats")) own->data.extra_formats = data->extra_formats;
    copy_text(own->data.path, sizeof own->data.path,
              has_val_path(job) && !of_other_split ? data->val : data->path);
    /* The run may have had small towers because larger ones do not fit the device. */
    int64_t tower_images = job->training.batch / MAX_OF(job->training.towers, 1);
    if (!settings_given(settings, "batch") && !settings->job.training.towers && !own->training.tower_images)
        own->training.tower_images = MIN_OF(tower_images, (int64_t)tower_images_asked(settings));
}

static struct dataset *open_unchanged(const struct job *job, const json_t *metadata, struct error *err)
{
    char *record = starting_record_of_run(metadata, err);
    struct dataset *dataset = record ? dataset_open_for_job(job, record, err) : NULL;
    free(record);
    if (!dataset) {
        error_prefix(err, "without --data, the run's own is read");
        return NULL;
    }
    if (dataset->data_info.fingerprint == strtoull(json_string_at(metadata, "data-fingerprint"), NULL, 10))
        return dataset;
    dataset_close(dataset);
    error_usage(err,
                "%s has changed since the run read it; to evaluate on it as it is now, give it as --data",
                vision_of(job)->data.path);
    return NULL;
}

static struct dataset *open_other_split(const struct job *job, const struct eval_request *request,
                                        struct error *err)
{
    struct dataset *dataset = dataset_open_for_eval(job, request, err);
    if (dataset)
        dataset_explain(dataset, NULL);
    else
        error_prefix(err, "without --data, the run's own is read");
    return dataset;
}

/* Whether --split asks for the images that the run evaluated on. */
static bool is_runs_split(const char *split, const struct job *job, const json_t *metadata)
{
    if (!split[0]) return true;
    if (strtoull(json_string_at(metadata, "val-samples"), NULL, 10) == 0) return false;
    bool on_test = strcmp(json_string_at(metadata, "val-is-test"), "1") == 0;
    enum split_hint hint = split_hint_exact(split);
    return on_test ? hint == HINT_TEST && has_val_path(job) : hint == HINT_VAL;
}

struct dataset *runs_data_open(struct trained *trained, const struct settings *given,
                               const struct eval_request *request, struct error *err)
{
    static struct job job; /* Too large for the stack. */
    const json_t *metadata = trained->weights->file->metadata;
    if ((!request->split[0] && strtoull(json_string_at(metadata, "val-samples"), NULL, 10) == 0) ||
        !job_from_json(&job, json_string_at(metadata, "job"), err) || job.brought) {
        error_usage(err, "no data is chosen, and the weights name no validation images; give --data PATH");
        return NULL;
    }
    if (!check_no_reading_given(given, err)) return NULL;
    bool of_other_split = !is_runs_split(request->split, &job, metadata);
    adopt_evaluation(&trained->settings, &job, of_other_split);
    return of_other_split ? open_other_split(&job, request, err) : open_unchanged(&job, metadata, err);
}
