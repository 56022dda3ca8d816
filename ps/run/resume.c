#include "ps/run/resume.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>

#include "common/json_text.h"
#include "common/layout/steps.h"
#include "common/log.h"
#include "common/settings/defaults.h"
#include "common/util.h"
#include "ps/run/best_metric.h"
#include "ps/run/run_files.h"
#include "ps/run/schedule.h"
#include "ps/run/state_source.h"

/* The folder's newest valid checkpoint and its model. Either may be NULL. */
struct earlier_run {
    const struct checkpoint *newest;
    struct checkpoint *model;
    bool has_model_file;
};

static bool open_model(const char *folder, struct earlier_run *earlier, struct error *err)
{
    char path[PATH_MAX];
    model_path_in(folder, path);
    enum file_state state = checkpoint_open(path, &earlier->model, err);
    earlier->has_model_file = state != FILE_ABSENT;
    return state != FILE_UNREADABLE;
}

/* Whether the run has ended, and has not been made longer since. */
static bool model_is_last(const struct earlier_run *earlier)
{
    return earlier->model &&
           (!earlier->newest || earlier->model->progress.step >= earlier->newest->progress.step);
}

/* Empty if the run has left the choice to the task. */
static const char *recorded_best_metric(const struct checkpoint *checkpoint)
{
    return json_string_at(checkpoint->file->metadata, "best-metric");
}

static bool has_same_best_metric(const struct checkpoint *checkpoint, const struct layout *layout,
                                 const struct run_settings *run)
{
    const char *recorded = recorded_best_metric(checkpoint);
    return strcmp(*recorded ? recorded : layout_score_metric(layout)->name, best_metric(layout, run)->name) ==
           0;
}

/* Scores compare only if they are of the same metric, measured on the same samples. */
static bool scores_compare(const struct checkpoint *checkpoint, const struct settled_job *settled,
                           const struct run_settings *run)
{
    uint64_t val_samples = settled->data.val_samples;
    return checkpoint_has_same_data(checkpoint, settled) &&
           has_same_best_metric(checkpoint, settled->layout, run) &&
           training_eval_samples(&settled->job.training, val_samples) ==
               training_eval_samples(&checkpoint->job.training, val_samples) &&
           (!settled->task->evaluates_alike || settled->task->evaluates_alike(checkpoint, settled));
}

/* The checkpoint's progress, less what its evaluations say nothing about in this job. A target or a patience
 * that has ended the run does so only while it is still asked for. */
static struct progress review_evaluations(const struct checkpoint *checkpoint,
                                          const struct settled_job *settled, const struct run_settings *run,
                                          struct progress progress)
{
    if (!scores_compare(checkpoint, settled, run)) {
        progress.best_step = progress.evals_since_best = 0;
        progress.best_score = 0;
    }
    progress.target_reached &= schedule_meets_target(run, progress.best_score);
    progress.out_of_patience &= schedule_exhausts_patience(run, &progress);
    return progress;
}

/* The job as it would be on a checkpoint's own data. NULL if there is no such job, or the task cannot tell.
 */
static struct settled_job *try_job(const struct task *task, const struct job *job,
                                   const struct dataset_info *data)
{
    return settled_job_create(task, job, data, &(struct error){0});
}

static bool job_has_finished(const struct resume *resume, const struct earlier_run *earlier)
{
    const struct settings *settings = resume->settings;
    const struct checkpoint *model = earlier->model;
    /* Without the data, its place is all that there is to go by. */
    if (!model_is_last(earlier) || !job_has_same_data_paths(&model->job, &settings->job)) return false;
    struct settled_job *settled = try_job(resume->task, &settings->job, &model->data);
    if (!settled) return false;
    struct progress progress = review_evaluations(model, settled, &settings->run, model->progress);
    bool finished = checkpoint_is_of_job(model, settled) &&
                    (progress.step == settled->layout->total_steps || progress_ends_early(&progress));
    settled_job_destroy(settled);
    return finished;
}

/* --overwrite keeps an unfinished run if starting again would only compute its steps once more. */
static bool overwrite_keeps(const struct earlier_run *earlier, const struct settled_job *settled)
{
    const struct checkpoint *newest = earlier->newest;
    return newest && !model_is_last(earlier) && !newest->history.changed_step &&
           newest->progress.step <= settled->layout->total_steps && checkpoint_is_of_job(newest, settled) &&
           strcmp(newest->job.training.program_code, settled->job.training.program_code) == 0;
}

/* Tries the job on the run's own data. */
static bool continues_job(const struct resume *resume, const struct checkpoint *checkpoint)
{
    struct settled_job *settled = try_job(resume->task, &resume->settings->job, &checkpoint->data);
    bool continues = settled && checkpoint_is_of_job(checkpoint, settled);
    settled_job_destroy(settled);
    return continues;
}

/* --autotune with --allow-changes asks to tune a run that began without, or whose job changes. */
static void take_engines(const struct resume *resume, const struct checkpoint *checkpoint,
                         char engines[ENGINES_BYTES])
{
    const struct settings *settings = resume->settings;
    copy_text(engines, ENGINES_BYTES, json_string_at(checkpoint->file->metadata, "engines"));
    if (settings->device.autotune && settings->run.allow_changes &&
        (has_prefix(engines, UNTUNED_ENGINES) || !continues_job(resume, checkpoint)))
        engines[0] = '\0';
}

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory to open the run folder; free some");
}

/* Tries the job under the run's own defaults and on the run's own data. */
static bool foresee_overwrite(struct resume *resume, const struct earlier_run *earlier, struct error *err)
{
    if (!earlier->newest) return true;
    struct settings *trial = malloc(sizeof *trial);
    if (!trial) return no_memory(err);
    *trial = *resume->settings;
    bool tried = defaults_try(trial, checkpoint_defaults(earlier->newest));
    struct settled_job *settled = tried ? try_job(resume->task, &trial->job, &earlier->newest->data) : NULL;
    if (settled && overwrite_keeps(earlier, settled)) {
        resume->expected_digest = settled->digest;
        *trial = *resume->settings;
        resume->fresh_settings = trial;
    } else {
        free(trial);
    }
    settled_job_destroy(settled);
    return tried || no_memory(err);
}

/* --ema-share goes by the run's first length, so that another length alone does not make it another job. */
static void keep_average(struct training_settings *training, const struct checkpoint *last)
{
    const struct optimizer_settings *old = &last->job.training.optimizer;
    struct optimizer_settings *optimizer = &training->optimizer;
    if (training->ema_share == 0 || old->ema == 0) return;
    if (old->ema != optimizer->ema || old->ema_every != optimizer->ema_every)
        log_info("this run keeps --ema %.8g --ema-every %" PRId64 ", the average that it has had so far",
                 old->ema, old->ema_every);
    optimizer->ema = old->ema;
    optimizer->ema_every = old->ema_every;
    training->ema_share = 0;
}

static bool recall_run(struct resume *resume, const struct earlier_run *earlier, struct error *err)
{
    struct settings *settings = resume->settings;
    const struct checkpoint *last = earlier->newest ? earlier->newest : earlier->model;
    if (settings->run.overwrite && !foresee_overwrite(resume, earlier, err)) return false;
    bool goes_on = !settings->run.overwrite || resume->fresh_settings;
    resume->defaults = defaults_keep(settings, last && goes_on ? checkpoint_defaults(last) : NULL);
    /* Under --overwrite, workers learn the engines from the state that is loaded, if it is the run's. */
    if (last && !settings->run.overwrite) take_engines(resume, last, resume->engines);
    if (last && !settings->run.overwrite) keep_average(&settings->job.training, last);
    if (last && goes_on && job_has_same_data_paths(&last->job, &settings->job))
        resume->data_fingerprint = last->data.fingerprint;
    /* Another metric would cost the run its best checkpoint, so that takes the user's word. */
    if (last && !settings->run.overwrite && *recorded_best_metric(last) &&
        !settings_given(settings, "best-metric") &&
        !settings_set(settings, "best-metric", recorded_best_metric(last), err))
        return false;
    resume->finished = !settings->run.overwrite && job_has_finished(resume, earlier);
    if (!resume->defaults) return no_memory(err);
    if (!resume->task->brief_feeders) return true;
    resume->briefing = resume->task->brief_feeders(settings, goes_on ? last : NULL, err);
    return resume->briefing != NULL;
}

bool resume_begin(struct resume *resume, struct error *err)
{
    struct checkpoint_search search;
    struct earlier_run earlier = {0};
    bool begun =
        checkpoint_files_search(resume->folder, &search, err) && open_model(resume->folder, &earlier, err);
    earlier.newest = search.newest;
    begun = begun && recall_run(resume, &earlier, err);
    checkpoint_close(earlier.model);
    checkpoint_search_free(&search);
    return begun;
}

bool resume_differs_only_in_defaults(const struct settings *settings, const struct settled_job *settled,
                                     const char *defaults, const char *differences)
{
    struct settings *trial = malloc(sizeof *trial);
    if (trial) *trial = *settings;
    struct settled_job *kept =
        trial && defaults_try(trial, defaults) ? try_job(settled->task, &trial->job, &settled->data) : NULL;
    char expected[CHANGE_LIST_BYTES] = "";
    if (has_prefix(differences, OTHER_SPLIT)) strcpy(expected, OTHER_SPLIT);
    if (kept) job_list_changes(&kept->job, &settled->job, expected, sizeof expected);
    settled_job_destroy(kept);
    free(trial);
    return *expected && strcmp(expected, differences) == 0;
}

void resume_end(struct resume *resume)
{
    free(resume->defaults);
    free(resume->briefing);
    free(resume->fresh_settings);
}

static struct settled_job *settle(struct resume *resume, const struct dataset_info *data, struct error *err)
{
    struct settled_job *settled = settled_job_create(resume->task, &resume->settings->job, data, err);
    if (!resume->fresh_settings || (settled && settled->digest == resume->expected_digest)) return settled;
    settled_job_destroy(settled);
    log_info("the data is not that of the run in %s, so this is a new run, with today's defaults",
             resume->folder);
    free(resume->defaults);
    resume->defaults = defaults_keep(resume->fresh_settings, NULL);
    resume->settings->job = resume->fresh_settings->job;
    return resume->defaults || no_memory(err)
               ? settled_job_create(resume->task, &resume->settings->job, data, err)
               : NULL;
}

/* The epochs that --min-steps adds are a few steps each, and evaluating all would take longer than training.
 */
static void space_evaluations(struct settings *settings, const struct settled_job *settled)
{
    const struct training_settings *asked = &settings->job.training;
    if (asked->min_steps && asked->epochs > 0 && !settings_given(settings, "eval-epochs"))
        settings->run.eval_epochs = floor(settled->job.training.epochs / asked->epochs);
}

struct settled_job *resume_settle(struct resume *resume, const struct job *inherited,
                                  const struct dataset_info *data, struct error *err)
{
    struct settled_job *settled =
        inherited ? settled_job_create(resume->task, inherited, data, err) : settle(resume, data, err);
    struct run_settings *run = &resume->settings->run;
    if (!settled) return NULL;
    space_evaluations(resume->settings, settled);
    run->picks_no_best =
        settled->evaluates_test_split && !(settings_given(resume->settings, "keep-best") && run->keep_best);
    settled->best_metric = best_metric(settled->layout, run);
    if (best_metric_check(settled->layout, run, err)) return settled;
    settled_job_destroy(settled);
    return NULL;
}

static struct progress adapt_progress(const struct checkpoint *checkpoint, const struct settled_job *settled,
                                      const struct run_settings *run, struct progress progress)
{
    progress = review_evaluations(checkpoint, settled, run, progress);
    if (checkpoint_is_of_job(checkpoint, settled)) return progress;
    const struct training_settings *old = &checkpoint->job.training;
    progress.skipped_in_a_row = 0;
    if (old->precision != settled->job.training.precision ||
        strcmp(old->loss_scale, settled->job.training.loss_scale) != 0) {
        progress.loss_scale = settled->layout->loss_scale;
        progress.steps_at_loss_scale = 0;
    }
    return progress;
}

/* Shortening an unfinished run to its present step is the one change that needs no further step. */
static bool only_ends_run(const struct checkpoint *checkpoint, const struct settled_job *settled)
{
    struct checkpoint shortened = *checkpoint;
    shortened.total_steps = settled->layout->total_steps;
    return checkpoint->progress.step == settled->layout->total_steps &&
           checkpoint_is_of_job(&shortened, settled);
}

static bool may_go_on(const struct resume *resume, const struct checkpoint *checkpoint,
                      const struct settled_job *settled, const char *changes, struct error *err)
{
    const struct run_settings *run = &resume->settings->run;
    uint64_t step = checkpoint->progress.step;
    if (changes[0] && !run->allow_changes)
        return error_usage(err,
                           "%s holds step %" PRIu64 " of a different job (%s); go on from it with "
                           "--allow-changes, discard it with --overwrite, or choose another --dir",
                           resume->folder, step, changes);
    if (step > settled->layout->total_steps)
        return error_usage(err,
                           "%s is at step %" PRIu64 ", past this job's %" PRIu64
                           "; train for longer, discard it with --overwrite, or choose another --dir",
                           resume->folder, step, settled->layout->total_steps);
    return true;
}

/* The model would otherwise be written again under a job that never trained it. */
static bool changes_take_effect(const char *folder, const struct checkpoint *checkpoint,
                                const struct settled_job *settled, const struct progress *progress,
                                const char *changes, struct error *err)
{
    return !changes[0] || !schedule_finished(settled->layout, progress) ||
           only_ends_run(checkpoint, settled) ||
           error_usage(err,
                       "%s ends at step %" PRIu64
                       ", so no step would be trained with the changes (%s); %s as "
                       "well, start again with --overwrite, or choose another --dir",
                       folder, progress->step, changes,
                       progress->target_reached    ? "raise --target-accuracy"
                       : progress->out_of_patience ? "raise --patience"
                                                   : "raise --epochs or --steps");
}

static struct snapshot *restore(struct resume *resume, const struct checkpoint *checkpoint,
                                const struct settled_job *settled, struct error *err)
{
    uint64_t step = checkpoint->progress.step;
    char changes[CHANGE_LIST_BYTES];
    checkpoint_list_changes(checkpoint, settled, changes, sizeof changes);
    if (!may_go_on(resume, checkpoint, settled, changes, err) ||
        (!checkpoint->job.brought && settled->task->check_resume &&
         !settled->task->check_resume(checkpoint, settled, err)))
        return NULL;
    struct snapshot *snapshot = checkpoint_restore(checkpoint, settled, err);
    if (!snapshot) {
        error_prefix(err, "cannot resume %s", resume->folder);
        return NULL;
    }
    take_engines(resume, checkpoint, snapshot->engines);
    snapshot->progress = adapt_progress(checkpoint, settled, &resume->settings->run, snapshot->progress);
    if (!changes_take_effect(resume->folder, checkpoint, settled, &snapshot->progress, changes, err)) {
        snapshot_destroy(snapshot);
        return NULL;
    }
    resume->history = checkpoint->history;
    if (changes[0]) history_change_job(&resume->history, step, settled->digest);
    if (changes[0] && !resume->loaded && !resume->quiet)
        log_warning("the job changes after step %" PRIu64 ": %s", step, changes);
    if (checkpoint->progress.best_step && !resume->loaded && !resume->quiet &&
        !has_same_best_metric(checkpoint, settled->layout, &resume->settings->run))
        log_warning(
            "--best-metric has changed, so the best is chosen only among evaluations after step %" PRIu64,
            step);
    return snapshot;
}

static bool lies_in(const char *file, const char *folder)
{
    char real_file[PATH_MAX];
    char real_folder[PATH_MAX];
    return realpath(file, real_file) && realpath(folder, real_folder) &&
           (strcmp(real_file, real_folder) == 0 || strcmp(dirname(real_file), real_folder) == 0);
}

static bool may_start_afresh(const struct resume *resume, const struct checkpoint_search *search,
                             const struct earlier_run *earlier, const struct settled_job *settled,
                             struct error *err)
{
    if (resume->discards)
        return !lies_in(settled->weights_path, resume->folder) ||
               error_usage(err, "--overwrite would clear %s, where --weights lies; choose another --dir",
                           resume->folder);
    if (!store_check_search(search, err)) return false;
    if (resume->loaded) return true;
    /* A model whose checkpoints were cleared away is still somebody's result. */
    if (earlier->has_model_file)
        return error_usage(err,
                           "%s holds a model, and no checkpoint for this job to go on from; discard it with "
                           "--overwrite, or choose another --dir",
                           resume->folder);
    return run_files_check_logs(resume->folder, settled, err);
}

static struct snapshot *choose_state(struct resume *resume, const struct checkpoint_search *search,
                                     const struct earlier_run *earlier, const struct settled_job *settled,
                                     struct error *err)
{
    resume->discards =
        resume->settings->run.overwrite && !resume->loaded && !overwrite_keeps(earlier, settled);
    /* The last checkpoint is lost, but the job's members have heard "done" and will not come back. */
    if (resume->finished && earlier->model && checkpoint_is_of_job(earlier->model, settled) &&
        (!earlier->newest || earlier->newest->progress.step < earlier->model->progress.step))
        return restore(resume, earlier->model, settled, err);
    if (earlier->newest && !resume->discards) return restore(resume, earlier->newest, settled, err);
    if (!may_start_afresh(resume, search, earlier, settled, err)) return NULL;
    resume->history = (struct run_history){.origin = settled->digest};
    return initial_snapshot(settled, err);
}

struct snapshot *resume_state(struct resume *resume, const struct checkpoint_search *search,
                              const struct settled_job *settled, struct error *err)
{
    struct earlier_run earlier = {.newest = search->newest};
    if (!resume->loaded && !open_model(resume->folder, &earlier, err)) return NULL;
    struct snapshot *snapshot = choose_state(resume, search, &earlier, settled, err);
    checkpoint_close(earlier.model);
    return snapshot;
}
