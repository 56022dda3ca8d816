#include "ps/run_folder.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/durable_file.h"
#include "common/json_text.h"
#include "common/log.h"
#include "common/settings/defaults.h"
#include "common/util.h"
#include "common/weights/safetensors.h"
#include "ps/run/claim.h"
#include "ps/run/metrics_log.h"
#include "ps/run/mlperf_log.h"
#include "ps/run/shelf.h"
#include "ps/schedule.h"

/* Leaves room for the names of the files within. */
enum { FOLDER_BYTES = PATH_MAX - 128, CHANGES_BYTES = 600 };

/* Some file systems keep times in steps of a second. */
static const double least_patience_seconds = 1.5;

struct run_folder {
    const struct settings *settings;
    char path[FOLDER_BYTES];
    char model_path[PATH_MAX], mlperf_path[PATH_MAX];
    char *defaults; /* From defaults_keep. */
    char engines[ENGINES_BYTES];
    bool made, loaded;
    double open_time;
    struct claim *claim;
    struct metrics_log metrics;
    struct mlperf_log mlperf;
};

static void name_after_job(const struct job *job, char path[FOLDER_BYTES])
{
    char data[PATH_MAX];
    copy_text(data, sizeof data, job->data.path);
    if (basename(data)[0] == '.' && !realpath(job->data.path, data)) copy_text(data, sizeof data, "data");
    snprintf(path, FOLDER_BYTES, "runs/%s%.64s-%.128s", job->objective.kind == OBJECTIVE_MOCO ? "moco-" : "",
             job->model.name, basename(data));
}

static bool make_folder(struct run_folder *folder, struct error *err)
{
    const char *dir = folder->settings->run.dir;
    if (strlen(dir) >= FOLDER_BYTES) return error_usage(err, "--dir is too long; give a shorter path");
    copy_text(folder->path, FOLDER_BYTES, dir);
    if (!dir[0]) name_after_job(&folder->settings->job, folder->path);
    for (size_t length = strlen(folder->path); length > 1 && folder->path[length - 1] == '/';)
        folder->path[--length] = '\0';
    snprintf(folder->model_path, PATH_MAX, "%s/" MODEL_FILE, folder->path);
    snprintf(folder->mlperf_path, PATH_MAX, "%s/mlperf.log", folder->path);
    snprintf(folder->metrics.path, PATH_MAX, "%s/" METRICS_FILE, folder->path);

    folder->made = access(folder->path, F_OK) != 0;
    return make_folders(folder->path) ||
           error_fail(err, "cannot make the run folder %s: %s; choose another with --dir", folder->path,
                      strerror(errno));
}

/* --autotune with --allow-changes asks to tune a run that began without. */
static void take_engines(const struct settings *settings, const json_t *metadata, char engines[ENGINES_BYTES])
{
    copy_text(engines, ENGINES_BYTES, json_string_at(metadata, "engines"));
    if (settings->device.autotune && settings->run.allow_changes && strcmp(engines, UNTUNED_ENGINES) == 0)
        engines[0] = '\0';
}

/* Members are told the job before any checkpoint is loaded, so this goes by the newest one's header. */
static bool recall_run(struct run_folder *folder, struct settings *settings, struct error *err)
{
    json_t *metadata = NULL;
    if (!settings->run.overwrite && !(metadata = shelf_peek_newest(folder->path)))
        metadata = safetensors_peek_metadata(folder->model_path);
    const char *recorded = json_string_at(metadata, "defaults");
    if (!*recorded) recorded = *json_string_at(metadata, "job") ? FIRST_DEFAULTS : NULL;
    folder->defaults = defaults_keep(settings, recorded);
    take_engines(settings, metadata, folder->engines);
    json_decref(metadata);
    return folder->defaults || error_fail(err, "no memory to open the run folder; free some");
}

struct run_folder *run_folder_open(struct settings *settings, struct error *err)
{
    struct run_folder *folder = malloc(sizeof *folder);
    if (!folder) {
        error_fail(err, "no memory to open the run folder; free some");
        return NULL;
    }
    *folder = (struct run_folder){
        .settings = settings, .open_time = unix_seconds(), .metrics.file = -1, .mlperf.run = &settings->run};
    if (make_folder(folder, err))
        folder->claim =
            claim_acquire(folder->path, fmax(settings->cluster.silence_seconds, least_patience_seconds), err);
    if (!folder->claim || !recall_run(folder, settings, err)) {
        run_folder_close(folder);
        return NULL;
    }
    shelf_remove_partial_files(folder->path);
    return folder;
}

void run_folder_close(struct run_folder *folder)
{
    if (!folder) return;
    metrics_log_close(&folder->metrics);
    mlperf_log_close(&folder->mlperf);
    claim_release(folder->claim);
    if (folder->made) rmdir(folder->path); /* Succeeds only where the job was refused. */
    free(folder->defaults);
    free(folder);
}

const char *run_folder_path(const struct run_folder *folder)
{
    return folder->path;
}

const char *run_folder_engines(const struct run_folder *folder)
{
    return folder->engines;
}

bool run_folder_lost(struct run_folder *folder)
{
    return claim_lost(folder->claim);
}

bool run_folder_check_claim(struct run_folder *folder, struct error *err)
{
    return !run_folder_lost(folder) ||
           error_usage(
               err,
               "this chief has lost its claim on %s: another has taken over, or the folder was moved; "
               "run the job again only if no other chief runs it",
               folder->path);
}

/* A target that was reached ends the run only while it is still the one asked for. */
static bool target_holds(const struct run_settings *run, const struct progress *progress)
{
    return progress->target_reached && schedule_meets_target(run, progress->best_accuracy);
}

bool run_folder_finished(struct run_folder *folder)
{
    const struct settings *settings = folder->settings;
    struct error ignored;
    bool damaged = false;
    if (settings->run.overwrite && !folder->loaded) return false;
    struct checkpoint *model = checkpoint_open(folder->model_path, &damaged, &ignored);
    /* Without the data, its place is all that there is to go by. */
    bool same_data = model && strcmp(model->job.data.path, settings->job.data.path) == 0 &&
                     strcmp(model->job.data.val, settings->job.data.val) == 0;
    struct plan *plan = same_data ? plan_create(&settings->job, &model->facts, &ignored) : NULL;
    bool finished = false;
    if (plan) {
        char changes[CHANGES_BYTES];
        checkpoint_list_changes(model, plan, changes, sizeof changes);
        finished = !changes[0] && (model->progress.step == plan->total_steps ||
                                   target_holds(&settings->run, &model->progress));
    }
    plan_destroy(plan);
    checkpoint_close(model);
    return finished;
}

static void adapt_progress(struct progress *progress, const struct checkpoint *checkpoint,
                           const struct plan *plan, const struct run_settings *run, bool changed)
{
    progress->target_reached = target_holds(run, progress);
    if (!changed) return;
    const struct training_settings *old = &checkpoint->job.training;
    progress->skipped_in_a_row = 0;
    if (old->precision != plan->job.training.precision ||
        strcmp(old->loss_scale, plan->job.training.loss_scale) != 0) {
        progress->loss_scale = plan->loss_scale;
        progress->steps_at_loss_scale = 0;
    }
    /* Accuracies on other data do not compare. */
    if (!data_facts_equal(&checkpoint->facts, &plan->facts)) {
        progress->best_step = 0;
        progress->best_accuracy = 0;
        progress->target_reached = false;
    }
}

static struct snapshot *resume(struct run_folder *folder, const struct checkpoint *checkpoint,
                               const struct plan *plan, struct error *err)
{
    const struct run_settings *run = &folder->settings->run;
    uint64_t step = checkpoint->progress.step;
    char changes[CHANGES_BYTES];
    checkpoint_list_changes(checkpoint, plan, changes, sizeof changes);
    if (changes[0] && !run->allow_changes) {
        error_usage(err,
                    "%s holds step %" PRIu64 " of a different job (%s); go on from it with --allow-changes, "
                    "discard it with --overwrite, or choose another --dir",
                    folder->path, step, changes);
        return NULL;
    }
    if (step > plan->total_steps) {
        error_usage(err,
                    "%s is at step %" PRIu64 ", past this job's %" PRIu64
                    "; train for longer, discard it with --overwrite, or choose another --dir",
                    folder->path, step, plan->total_steps);
        return NULL;
    }
    struct snapshot *snapshot = checkpoint_restore(checkpoint, plan, err);
    if (!snapshot) {
        error_prefix(err, "cannot resume %s", folder->path);
        return NULL;
    }
    take_engines(folder->settings, checkpoint->file->metadata, snapshot->engines);
    adapt_progress(&snapshot->progress, checkpoint, plan, run, changes[0]);
    if (changes[0] && !folder->loaded)
        log_warning("the job changes after step %" PRIu64 ": %s", step, changes);
    return snapshot;
}

/* A model whose checkpoints were cleared away is still somebody's result. If it is this job's, it stands in.
 */
static bool open_lone_model(struct run_folder *folder, struct checkpoint **model, struct error *err)
{
    bool damaged = false;
    if (access(folder->model_path, F_OK) != 0) return true;
    if (!run_folder_finished(folder))
        return folder->loaded ||
               error_usage(err,
                           "%s holds another job's model and no checkpoint to go on from; discard it with "
                           "--overwrite, or choose another --dir",
                           folder->path);
    *model = checkpoint_open(folder->model_path, &damaged, err);
    return *model != NULL;
}

static bool lies_in(const char *file, const char *folder)
{
    char real_file[PATH_MAX];
    char real_folder[PATH_MAX];
    return realpath(file, real_file) && realpath(folder, real_folder) &&
           (strcmp(real_file, real_folder) == 0 || strcmp(dirname(real_file), real_folder) == 0);
}

static bool discard_earlier_run(struct run_folder *folder, const struct plan *plan, struct error *err)
{
    if (lies_in(plan->job.model.weights, folder->path))
        return error_usage(err, "--overwrite would clear %s, where --weights lies; choose another --dir",
                           folder->path);
    /* The model goes first, so that a crash in between leaves nothing that looks finished. */
    if (unlink(folder->model_path) != 0 && errno != ENOENT)
        return error_writing(err, folder->model_path, errno);
    unlink(folder->mlperf_path);
    return shelf_clear(folder->path, err);
}

static struct snapshot *find_state(struct run_folder *folder, const struct plan *plan, struct error *err)
{
    if (folder->settings->run.overwrite && !folder->loaded) {
        struct snapshot *snapshot = initial_snapshot(plan, err);
        if (!snapshot || (run_folder_check_claim(folder, err) && discard_earlier_run(folder, plan, err)))
            return snapshot;
        snapshot_destroy(snapshot);
        return NULL;
    }
    struct checkpoint *checkpoint = NULL;
    if (!shelf_open_newest(folder->path, &checkpoint, err)) return NULL;
    /* The last checkpoint is lost, but the job's members have heard "done" and will not come back. */
    if (checkpoint && !schedule_finished(plan, &checkpoint->progress) && !folder->loaded &&
        run_folder_finished(folder)) {
        checkpoint_close(checkpoint);
        checkpoint = NULL;
    }
    if (!checkpoint && !open_lone_model(folder, &checkpoint, err)) return NULL;
    if (!checkpoint) return initial_snapshot(plan, err);
    struct snapshot *snapshot = resume(folder, checkpoint, plan, err);
    checkpoint_close(checkpoint);
    return snapshot;
}

static bool open_logs(struct run_folder *folder, const struct plan *plan, const struct progress *progress,
                      struct error *err)
{
    return run_folder_check_claim(folder, err) &&
           metrics_log_rewind(&folder->metrics, progress, claim_was_seized(folder->claim) && !folder->loaded,
                              err) &&
           (!folder->settings->run.mllog || mlperf_log_open(&folder->mlperf, folder->mlperf_path, plan,
                                                            progress->step, folder->open_time, err));
}

struct snapshot *run_folder_load(struct run_folder *folder, const struct plan *plan, struct error *err)
{
    struct snapshot *snapshot = run_folder_check_claim(folder, err) ? find_state(folder, plan, err) : NULL;
    if (!snapshot || !open_logs(folder, plan, &snapshot->progress, err)) {
        snapshot_destroy(snapshot);
        return NULL;
    }
    folder->loaded = true;
    return snapshot;
}

/* A successor deletes partial files once it has the claim. So a chief that freezes after the last check here
 * finds nothing to rename when it thaws. */
static bool write_state(struct run_folder *folder, const char *path, const struct plan *plan,
                        const struct snapshot *snapshot, enum checkpoint_content content, struct error *err)
{
    struct durable_file file;
    if (!run_folder_check_claim(folder, err) || !durable_file_begin(&file, path, err)) return false;
    /* So that the checkpoint does not get ahead of the log. It matters more, though, if only one fits. */
    if (folder->metrics.file >= 0 && metrics_log_flush(&folder->metrics, err))
        fdatasync(folder->metrics.file);
    if (checkpoint_write(file.stream, plan, folder->defaults, snapshot, content, err) &&
        durable_file_sync(&file, err) && run_folder_check_claim(folder, err))
        return durable_file_finish(&file, err);
    durable_file_discard(&file);
    return false;
}

bool run_folder_save(struct run_folder *folder, const struct plan *plan, const struct snapshot *snapshot,
                     struct error *err)
{
    char path[PATH_MAX];
    shelf_path(folder->path, snapshot->progress.step, path);
    if (!write_state(folder, path, plan, snapshot, WITH_OPTIMIZER_STATE, err)) return false;
    if (!run_folder_lost(folder)) shelf_prune(folder->path, &folder->settings->run);
    return true;
}

bool run_folder_save_model(struct run_folder *folder, const struct plan *plan,
                           const struct snapshot *snapshot, struct error *err)
{
    if (!write_state(folder, folder->model_path, plan, snapshot, WEIGHTS_ONLY, err)) return false;
    mlperf_log_end(&folder->mlperf, &snapshot->progress);
    return true;
}

bool run_folder_log_step(struct run_folder *folder, const struct plan *plan, const struct step_record *record,
                         struct error *err)
{
    if (!run_folder_check_claim(folder, err)) return false;
    mlperf_log_step(&folder->mlperf, plan, record->step, record->time, record->seconds);
    return metrics_log_step(&folder->metrics, plan, record, err);
}

bool run_folder_log_eval(struct run_folder *folder, const struct plan *plan, uint64_t step, double time,
                         const struct eval_counts *counts, struct error *err)
{
    if (!run_folder_check_claim(folder, err)) return false;
    mlperf_log_eval(&folder->mlperf, plan, step, time, counts);
    return metrics_log_eval(&folder->metrics, plan, step, time, counts, err);
}
