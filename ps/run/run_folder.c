#include "ps/run/run_folder.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/durable_file.h"
#include "common/log.h"
#include "common/util.h"
#include "ps/optimizer/optimizer.h"
#include "ps/run/claim.h"
#include "ps/run/log_copy.h"
#include "ps/run/metrics_log.h"
#include "ps/run/mlperf_log.h"
#include "ps/run/notes.h"
#include "ps/run/resume.h"
#include "ps/run/run_files.h"
#include "ps/run/state_source.h"

/* Leaves room for the names of the files within. */
enum { FOLDER_BYTES = PATH_MAX - 128 };

/* A checkpoint or a model that is being written. It is all zeros, or has a writer. */
struct state_file {
    struct durable_file file;
    struct state_writer *writer;
    struct run_history history;
};

struct run_folder {
    const struct settings *settings;
    char path[FOLDER_BYTES];
    bool made;
    double open_time;
    struct claim *claim;
    struct resume resume;
    uint64_t loaded_step; /* The one that resume.history is of. */
    struct changes changes;
    struct run_history history; /* What those changes make of it. */
    struct state_file unfinished;
    struct snapshot *unsaved_best; /* The state of the best evaluation, while the disk refuses it. */
    uint64_t saved_step; /* Of the checkpoint that it last wrote or loaded; 0 once that has been missed. */
    int handle;          /* Finds the folder after it has been renamed. */
    struct metrics_log metrics;
    struct mlperf_log mlperf;
};

static bool make_folder(struct run_folder *folder, struct error *err)
{
    const char *dir = folder->settings->run.dir;
    if (strlen(dir) >= FOLDER_BYTES) return error_usage(err, "--dir is too long; give a shorter path");
    char by_default[PATH_MAX];
    if (!dir[0]) folder->resume.task->name_folder(&folder->settings->job, by_default);
    copy_text(folder->path, FOLDER_BYTES, dir[0] ? dir : by_default);
    for (size_t length = strlen(folder->path); length > 1 && folder->path[length - 1] == '/';)
        folder->path[--length] = '\0';
    snprintf(folder->metrics.path, PATH_MAX, "%s/" METRICS_FILE, folder->path);

    folder->made = path_is_absent(folder->path);
    return make_folders(folder->path) ||
           error_fail(err, "cannot make the run folder %s: %s; choose another with --dir", folder->path,
                      strerror(errno));
}

static struct run_folder *claim_folder(struct settings *settings, const struct task *task, bool is_heir,
                                       struct error *err)
{
    struct run_folder *folder = malloc(sizeof *folder);
    if (!folder) {
        error_fail(err, "no memory to open the run folder; free some");
        return NULL;
    }
    *folder = (struct run_folder){.settings = settings,
                                  .open_time = unix_seconds(),
                                  .resume = {.folder = folder->path, .settings = settings, .task = task},
                                  .metrics = {.history = &folder->history, .file = -1},
                                  .handle = -1,
                                  .mlperf.run = &settings->run};
    if (make_folder(folder, err))
        folder->claim = claim_acquire(
            folder->path, fmax(settings->cluster.silence_seconds, CLAIM_LEAST_PATIENCE_SECONDS), err);
    if (folder->claim) folder->handle = open(folder->path, O_PATH | O_CLOEXEC);
    /* First, so that a chief that has lost the claim cannot add a checkpoint behind the search. */
    if (folder->claim && !claim_is_pending(folder->claim)) run_files_remove_partial(folder->path);
    if (folder->claim && (settings->run.overwrite || run_files_check(folder->path, settings, err)) &&
        (claim_is_pending(folder->claim) || log_copy_promote(folder->path, is_heir, err)))
        return folder;
    run_folder_close(folder);
    return NULL;
}

struct run_folder *run_folder_open(struct settings *settings, const struct task *task, struct error *err)
{
    struct run_folder *folder = claim_folder(settings, task, false, err);
    if (!folder || resume_begin(&folder->resume, err)) return folder;
    run_folder_close(folder);
    return NULL;
}

struct run_folder *run_folder_inherit(struct settings *settings, const struct task *task, char *defaults,
                                      char *briefing, struct error *err)
{
    struct run_folder *folder = claim_folder(settings, task, true, err);
    if (folder) {
        folder->resume.defaults = defaults;
        folder->resume.briefing = briefing;
    } else {
        free(defaults);
        free(briefing);
    }
    return folder;
}

/* Deletes the file unless it has been finished. */
static void drop_unfinished(struct run_folder *folder)
{
    state_writer_destroy(folder->unfinished.writer);
    durable_file_discard(&folder->unfinished.file);
    folder->unfinished = (struct state_file){0};
}

void run_folder_close(struct run_folder *folder)
{
    if (!folder) return;
    drop_unfinished(folder);
    metrics_log_close(&folder->metrics);
    mlperf_log_close(&folder->mlperf);
    claim_release(folder->claim);
    if (folder->made) rmdir(folder->path); /* Succeeds only where the job was refused. */
    resume_end(&folder->resume);
    free(folder->changes.list.items);
    snapshot_destroy(folder->unsaved_best);
    if (folder->handle >= 0) close(folder->handle);
    free(folder);
}

bool run_folder_resign(struct run_folder *folder, struct error *err)
{
    drop_unfinished(folder);
    metrics_log_close(&folder->metrics);
    return claim_is_pending(folder->claim) || run_folder_lost(folder) || log_copy_demote(folder->path, err);
}

const char *run_folder_path(const struct run_folder *folder)
{
    return folder->path;
}

const char *run_folder_engines(const struct run_folder *folder)
{
    return folder->resume.engines;
}

uint64_t run_folder_data_fingerprint(const struct run_folder *folder)
{
    return folder->resume.data_fingerprint;
}

const char *run_folder_defaults(const struct run_folder *folder)
{
    return folder->resume.defaults;
}

const char *run_folder_briefing(const struct run_folder *folder)
{
    return folder->resume.briefing;
}

bool run_folder_finished(const struct run_folder *folder)
{
    return folder->resume.finished;
}

bool run_folder_discarded(const struct run_folder *folder)
{
    return folder->resume.discards;
}

const struct run_history *run_folder_history(const struct run_folder *folder)
{
    return &folder->history;
}

static struct run_history history_until(const struct run_folder *folder, uint64_t step)
{
    return history_steered(&folder->resume.history, folder->loaded_step, &folder->changes, step);
}

struct settled_job *run_folder_settle(struct run_folder *folder, const struct job *inherited,
                                      const struct dataset_info *data, struct error *err)
{
    return resume_settle(&folder->resume, inherited, data, err);
}

bool run_folder_lost(struct run_folder *folder)
{
    return claim_lost(folder->claim);
}

bool run_folder_check_claim(struct run_folder *folder, struct error *err)
{
    if (claim_is_pending(folder->claim))
        return !run_folder_lost(folder) ||
               error_usage(err,
                           "another job is running in %s after all; stop it first, or choose another --dir",
                           folder->path);
    return !run_folder_lost(folder) ||
           error_usage(
               err,
               "this chief has lost its claim on %s: another has taken over, or the folder was moved; "
               "run the job again only if no other chief runs it",
               folder->path);
}

bool run_folder_take(struct run_folder *folder, struct error *err)
{
    if (!run_folder_check_claim(folder, err)) return false;
    if (!claim_is_pending(folder->claim)) return true;
    if (!claim_seize(folder->claim, err)) return false;
    run_files_remove_partial(folder->path);
    return true;
}

/* The first changes to the folder, once it is known to be this job's or --overwrite has given it up. */
static bool clear_the_way(struct run_folder *folder, const struct checkpoint_search *search, uint64_t step,
                          struct error *err)
{
    if (folder->resume.discards) return run_files_remove_all(folder->path, folder->settings, err);
    struct checkpoint_store store = checkpoint_files_store(folder->path);
    return (folder->resume.loaded || !folder->settings->run.overwrite ||
            (run_files_remove_foreign(folder->path, folder->settings, err) &&
             run_files_check_records(folder->path, &folder->resume.history, step, true, err))) &&
           store_set_damaged_aside(&store, search, err);
}

static bool open_logs(struct run_folder *folder, const struct settled_job *settled,
                      const struct progress *progress, struct error *err)
{
    char mlperf_path[PATH_MAX];
    snprintf(mlperf_path, PATH_MAX, "%s/" MLPERF_FILE, folder->path);
    bool detach = claim_was_seized(folder->claim) && !folder->resume.loaded;
    return run_folder_check_claim(folder, err) &&
           metrics_log_rewind(&folder->metrics, progress, detach, err) &&
           (!folder->settings->run.mllog ||
            mlperf_log_open(&folder->mlperf, mlperf_path, settled, progress->step, folder->open_time, err));
}

static struct snapshot *find_state(struct run_folder *folder, const struct settled_job *settled,
                                   struct checkpoint_search *search, struct error *err)
{
    struct resume *resume = &folder->resume;
    if (!run_folder_check_claim(folder, err) || !checkpoint_files_search(folder->path, search, err))
        return NULL;
    struct snapshot *snapshot = resume_state(resume, search, settled, err);
    if (!snapshot || resume->loaded || folder->settings->run.overwrite ||
        (run_files_check_records(folder->path, &resume->history, snapshot->progress.step, false, err) &&
         changes_read(&folder->changes, folder->path, err)))
        return snapshot;
    snapshot_destroy(snapshot);
    return NULL;
}

/* A silent chief loses its folder only to a job that can go on there. */
static bool take_unless_refused(struct run_folder *folder, const struct settled_job *settled,
                                struct error *err)
{
    struct checkpoint_search search = {0};
    folder->resume.quiet = true;
    struct snapshot *trial = find_state(folder, settled, &search, err);
    folder->resume.quiet = false;
    bool accepted = trial != NULL;
    snapshot_destroy(trial);
    checkpoint_search_free(&search);
    return accepted && run_folder_take(folder, err);
}

struct snapshot *run_folder_load(struct run_folder *folder, const struct settled_job *settled,
                                 struct error *err)
{
    drop_unfinished(folder);
    if (claim_is_pending(folder->claim) && !take_unless_refused(folder, settled, err)) return NULL;
    struct checkpoint_search search = {0};
    struct snapshot *snapshot = find_state(folder, settled, &search, err);
    bool loaded = snapshot && run_folder_check_claim(folder, err) &&
                  clear_the_way(folder, &search, snapshot->progress.step, err) &&
                  (folder->resume.loaded || changes_read(&folder->changes, folder->path, err)) &&
                  open_logs(folder, settled, &snapshot->progress, err);
    checkpoint_search_free(&search);
    if (!loaded) {
        snapshot_destroy(snapshot);
        return NULL;
    }
    folder->resume.loaded = true;
    folder->loaded_step = folder->saved_step = snapshot->progress.step;
    folder->history = history_until(folder, UINT64_MAX);
    return snapshot;
}

char *run_folder_notes(const struct run_folder *folder)
{
    return notes_format(&(struct run_notes){folder->resume.history, folder->loaded_step, folder->changes});
}

/* Adopting a run that is under way */

/* Compares the folder's newest checkpoint, or else its model, with the run. */
static bool check_kept_state(struct run_folder *folder, const struct run_history *history, uint64_t step,
                             bool *is_behind, struct error *err)
{
    struct checkpoint_store store = checkpoint_files_store(folder->path);
    struct checkpoint_header header;
    char model[PATH_MAX];
    model_path_in(folder->path, model);
    enum file_state state = store_peek_newest(&store, &header, err);
    if (state == FILE_ABSENT) state = checkpoint_peek(model, &header, err);
    if (state != FILE_VALID) return state != FILE_UNREADABLE;
    if (history_agrees(&header.history, history, MIN_OF(header.step, step))) {
        *is_behind = header.step > step;
        folder->saved_step = header.step;
        return true;
    }
    if (folder->settings->run.overwrite) return run_files_remove_all(folder->path, folder->settings, err);
    return error_usage(
        err,
        "%s holds another run than the one that the servers are in the middle of; choose another "
        "--dir, or to go on from the folder, start the servers again",
        folder->path);
}

/* The folder's own changes stand if they only add some for later steps: the servers may have missed those. */
static bool adopt_changes(struct run_folder *folder, struct run_notes *notes, uint64_t step,
                          struct error *err)
{
    char *theirs = changes_format(&notes->changes, notes->history.origin), *own = NULL;
    struct changes kept = {0};
    size_t known = notes->changes.list.count;
    bool adopted = theirs ? side_file_read(folder->path, CHANGES_FILE, &own, err)
                          : error_fail(err, "no memory for the run's changes; free some");
    bool own_stand =
        adopted && own && has_prefix(own, theirs) && changes_parse(&kept, own, err) &&
        (kept.list.count == known || (kept.list.count > known && kept.list.items[known].step > step));
    adopted =
        adopted && changes_parse(&folder->changes, own_stand ? own : theirs, err) &&
        (own_stand || (!own && !*theirs) || side_file_write(folder->path, CHANGES_FILE, theirs, true, err));
    free(kept.list.items);
    free(own);
    free(theirs);
    return adopted;
}

bool run_folder_adopt(struct run_folder *folder, const struct settled_job *settled,
                      const struct inherited_run *run, struct adopted_folder *adopted, struct error *err)
{
    struct run_notes notes = {0};
    uint64_t step = run->progress.step;
    drop_unfinished(folder);
    bool done = notes_parse(&notes, run->notes, err) && run_folder_take(folder, err);
    struct run_history history = history_steered(&notes.history, notes.step, &notes.changes, UINT64_MAX);
    done = done && check_kept_state(folder, &history, step, &adopted->is_behind, err);
    if (done && !adopted->is_behind) {
        done = run_files_check_records(folder->path, &history, step, folder->settings->run.overwrite, err) &&
               adopt_changes(folder, &notes, step, err) && open_logs(folder, settled, &run->progress, err);
        folder->resume.history = notes.history;
        folder->resume.loaded = true;
        folder->loaded_step = notes.step;
        folder->history = history_until(folder, UINT64_MAX);
        adopted->logged = folder->metrics.kept_position;
        adopted->saved_step = folder->saved_step;
    }
    free(notes.changes.list.items);
    return done;
}

bool run_folder_write_changes(struct run_folder *folder, const char *text, struct error *err)
{
    struct changes changes = {0};
    bool written = run_folder_check_claim(folder, err) && changes_parse(&changes, text, err) &&
                   side_file_write(folder->path, CHANGES_FILE, text, true, err);
    free(written ? folder->changes.list.items : changes.list.items);
    if (written) folder->changes = changes;
    folder->history = history_until(folder, UINT64_MAX);
    return written;
}

static bool begin_file(struct run_folder *folder, const char *path, const struct settled_job *settled,
                       const struct snapshot *snapshot, enum checkpoint_content content, struct error *err)
{
    struct state_file *state = &folder->unfinished;
    drop_unfinished(folder);
    state->history = history_until(folder, snapshot->progress.step);
    if (!durable_file_begin(&state->file, path, err)) return false;
    /* So that the checkpoint does not get ahead of the log. It matters more, though, if only one fits. */
    if (folder->metrics.file >= 0 && metrics_log_flush(&folder->metrics, err))
        fdatasync(folder->metrics.file);
    state->writer = checkpoint_begin(&state->file, settled, folder->resume.defaults, state->history, snapshot,
                                     content, err);
    return state->writer != NULL;
}

/* A successor deletes partial files once it has the claim. So a chief that freezes after the last check here
 * finds nothing to rename when it thaws. */
static bool finish_file(struct run_folder *folder, const struct snapshot *snapshot, struct error *err)
{
    struct state_file *state = &folder->unfinished;
    return state_writer_finish(state->writer, err) && durable_file_sync(&state->file, err) &&
           run_folder_check_claim(folder, err) &&
           (snapshot == folder->unsaved_best ||
            run_files_retire_model(folder->path, &state->history, snapshot->progress.step, err)) &&
           durable_file_finish(&state->file, err);
}

/* Writes one window. The first begins the file, and the last gives it its name. */
static bool write_state(struct run_folder *folder, const char *path, const struct settled_job *settled,
                        const struct snapshot *snapshot, enum checkpoint_content content, struct error *err)
{
    bool begins = snapshot->held.first == 0, ends = snapshot_has_last_chunk(snapshot);
    assert(begins || folder->unfinished.writer);
    bool written = run_folder_check_claim(folder, err) &&
                   (!begins || begin_file(folder, path, settled, snapshot, content, err)) &&
                   state_writer_add(folder->unfinished.writer, snapshot, err) &&
                   (!ends || finish_file(folder, snapshot, err));
    if (ends || !written) drop_unfinished(folder);
    return written;
}

/* Training has gone on meanwhile, so nothing else has those weights. */
static void hold_if_best(struct run_folder *folder, const struct snapshot *snapshot)
{
    if (!folder->settings->run.keep_best || !progress_is_best(&snapshot->progress)) return;
    snapshot_destroy(folder->unsaved_best);
    folder->unsaved_best = snapshot_share(snapshot);
}

static bool save_held_best(struct run_folder *folder, const struct settled_job *settled,
                           const struct progress *newest, struct error *err)
{
    struct snapshot *best = folder->unsaved_best;
    char path[PATH_MAX];
    checkpoint_path_in(folder->path, newest->best_step, path);
    if (best && best->progress.step == newest->best_step && newest->best_step < newest->step &&
        !write_state(folder, path, settled, best, WITH_OPTIMIZER_STATE, err))
        return false;
    snapshot_destroy(best);
    folder->unsaved_best = NULL;
    return true;
}

bool run_folder_save(struct run_folder *folder, const struct settled_job *settled,
                     const struct snapshot *snapshot, struct error *err)
{
    char path[PATH_MAX];
    checkpoint_path_in(folder->path, snapshot->progress.step, path);
    if (!write_state(folder, path, settled, snapshot, WITH_OPTIMIZER_STATE, err)) {
        if (snapshot_is_whole(snapshot)) hold_if_best(folder, snapshot);
        return false;
    }
    if (!snapshot_has_last_chunk(snapshot)) return true;
    folder->saved_step = snapshot->progress.step;
    struct checkpoint_store store = checkpoint_files_store(folder->path);
    if (!run_folder_lost(folder)) store_prune(&store, snapshot->progress.step, &folder->settings->run);
    return save_held_best(folder, settled, &snapshot->progress, err);
}

/* Writes a state of which only the last window is at hand, from the checkpoint that has just been saved. */
static bool write_saved_state(struct run_folder *folder, const char *path, const struct settled_job *settled,
                              const struct snapshot *snapshot, enum checkpoint_content content,
                              struct error *err)
{
    if (snapshot_is_whole(snapshot)) return write_state(folder, path, settled, snapshot, content, err);
    char saved_path[PATH_MAX];
    checkpoint_path_in(folder->path, snapshot->progress.step, saved_path);
    struct checkpoint *checkpoint = NULL;
    if (checkpoint_open(saved_path, &checkpoint, err) != FILE_VALID) return false;
    struct snapshot *saved = checkpoint_restore(checkpoint, settled, err);
    checkpoint_close(checkpoint);
    if (saved) memcpy(saved->engines, snapshot->engines, sizeof saved->engines);
    bool written = saved != NULL;
    for (struct span chunks = {0}; written && span_end(chunks) < snapshot->chunk_count;) {
        chunks = window_from(settled->layout, span_end(chunks), STATE_WINDOW_BYTES);
        struct snapshot *window = snapshot_window(saved, chunks);
        written = window
                      ? snapshot_read(window, err) && write_state(folder, path, settled, window, content, err)
                      : error_fail(err, "no memory to write the model; free some");
        snapshot_destroy(window);
    }
    snapshot_destroy(saved);
    drop_unfinished(folder);
    return written;
}

bool run_folder_save_model(struct run_folder *folder, const struct settled_job *settled,
                           const struct snapshot *snapshot, struct error *err)
{
    char path[PATH_MAX];
    /* The model comes last, since it shows that the run has ended. */
    averages_path_in(folder->path, path);
    if (optimizer_has_averages(settled->layout) &&
        !write_saved_state(folder, path, settled, snapshot, AVERAGES_ONLY, err))
        return false;
    model_path_in(folder->path, path);
    if (!write_saved_state(folder, path, settled, snapshot, WEIGHTS_ONLY, err)) return false;
    mlperf_log_end(&folder->mlperf, &snapshot->progress);
    return true;
}

void run_folder_notice_deletions(struct run_folder *folder)
{
    struct error err;
    char path[PATH_MAX];
    checkpoint_path_in(folder->path, folder->saved_step, path);
    if (folder->saved_step && path_is_absent(path)) {
        log_warning("%s has been deleted, so a crash before the next checkpoint would lose its steps", path);
        folder->saved_step = 0;
    }
    if (!path_is_absent(folder->metrics.path) || !metrics_log_restore(&folder->metrics, &err)) return;
    log_warning("%s was deleted during the run, and has been written again", folder->metrics.path);
    /* Changes that were deleted alone may have been so on purpose. */
    char *changes = changes_format(&folder->changes, folder->history.origin);
    if (changes && *changes && !side_file_write(folder->path, CHANGES_FILE, changes, true, &err))
        log_warning("%s", err.message);
    free(changes);
}

bool run_folder_find_abandoned(const struct run_folder *folder, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "/proc/self/fd/%d", folder->handle);
    return !claim_has_successor(folder->claim, path);
}

bool run_folder_log_has_gap(const struct run_folder *folder)
{
    return metrics_log_has_gap(&folder->metrics);
}

bool run_folder_fill_log(struct run_folder *folder, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" LOG_COPY_FILE, folder->path);
    bool fits = false;
    return metrics_log_fits(path, &folder->history, position_step(folder->metrics.position), &fits, err) &&
           (!fits || metrics_log_fill(&folder->metrics, path, err)) && remove_file(path, err);
}

bool run_folder_log_step(struct run_folder *folder, const struct settled_job *settled,
                         const struct step_record *record, struct error *err)
{
    if (!run_folder_check_claim(folder, err)) return false;
    mlperf_log_step(&folder->mlperf, settled, record->step, record->time, record->seconds);
    return metrics_log_step(&folder->metrics, settled, record, err);
}

bool run_folder_log_eval(struct run_folder *folder, const struct settled_job *settled,
                         const struct eval_record *record, struct error *err)
{
    if (!run_folder_check_claim(folder, err)) return false;
    mlperf_log_eval(&folder->mlperf, settled, record);
    return metrics_log_eval(&folder->metrics, settled, record, err);
}
