#include "ps/chief/disk.h"

#include <stdlib.h>
#include <string.h>

#include "common/json_text.h"
#include "common/util.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/run_files.h"
#include "ps/run/side_files.h"
#include "ps/run/state_source.h"

static bool describe_run(const struct disk *disk, struct disk_work *work)
{
    work->history = *run_folder_history(disk->folder);
    work->notes = run_folder_notes(disk->folder);
    return work->notes || error_fail(&work->error, "the chief has run out of memory; free some");
}

static bool begin_run(struct disk *disk, struct disk_work *work, const struct progress *progress)
{
    const char *path = run_folder_path(disk->folder);
    free(work->text);
    work->text = NULL;
    return describe_run(disk, work) &&
           tensorboard_rewind(&disk->board, path, work->history.origin, progress, &work->error) &&
           side_file_read(path, CHANGES_FILE, &work->text, &work->error);
}

static bool load(struct disk *disk, struct disk_work *work)
{
    work->snapshot = run_folder_load(disk->folder, work->settled, &work->error);
    if (!work->snapshot) return false;
    work->discarded = run_folder_discarded(disk->folder);
    if (begin_run(disk, work, &work->snapshot->progress)) return true;
    snapshot_destroy(work->snapshot);
    return false;
}

static bool log_record(struct disk *disk, const struct settled_job *settled, const struct log_record *record,
                       struct error *err)
{
    bool boardless = !disk->settings->watch.tensorboard;
    if (record->is_eval)
        return run_folder_log_eval(disk->folder, settled, &record->eval, err) &&
               (boardless || tensorboard_log_eval(&disk->board, settled->layout, &record->eval, err));
    return run_folder_log_step(disk->folder, settled, &record->step, err) &&
           (boardless || tensorboard_log_step(&disk->board, settled, &record->step, err));
}

/* A disk that is full keeps the records for later, as it does any others. */
static bool adopt(struct disk *disk, struct disk_work *work)
{
    if (!run_folder_adopt(disk->folder, work->settled, &work->run, &work->adopted, &work->error))
        return false;
    if (work->adopted.is_behind) return true;
    if (!begin_run(disk, work, &work->run.progress)) return false;
    for (size_t i = 0; i < work->run.record_count; i++)
        if (record_position(&work->records[i]) > work->adopted.logged)
            log_record(disk, work->settled, &work->records[i], &(struct error){0});
    return true;
}

/* An heir that shares the chief's folder may have been cut off when the members were told of the end. */
static bool job_was_ended(const struct disk *disk)
{
    json_t *status = NULL;
    side_file_read_json(run_folder_path(disk->folder), STATUS_FILE, &status, &(struct error){0});
    bool ended = json_is_false(json_object_get(status, "by_signal")) ||
                 strcmp(json_string_at(status, "state"), "done") == 0;
    json_decref(status);
    return ended;
}

static bool inherit(struct disk *disk, struct disk_work *work, struct error *err)
{
    struct bequest *bequest = disk->bequest;
    disk->folder = run_folder_inherit(disk->settings, disk->task, bequest->defaults, bequest->briefing, err);
    bequest->defaults = bequest->briefing = NULL;
    work->job_was_ended = disk->folder && job_was_ended(disk);
    return disk->folder && lineage_read(&work->lineage, run_folder_path(disk->folder), err);
}

/* A file that cannot be read is left as it is. */
static bool status_needs_mending(const struct disk *disk)
{
    json_t *status = NULL;
    if (!side_file_read_json(run_folder_path(disk->folder), STATUS_FILE, &status, &(struct error){0}))
        return false;
    bool done = strcmp(json_string_at(status, "state"), "done") == 0;
    json_decref(status);
    return !done;
}

static bool write_text(struct disk *disk, struct disk_work *work, const char *name)
{
    return run_folder_check_claim(disk->folder, &work->error) &&
           (!work->text ||
            side_file_write(run_folder_path(disk->folder), name, work->text, false, &work->error));
}

static bool write_status(struct disk *disk, struct disk_work *work)
{
    if (!write_text(disk, work, STATUS_FILE)) return false;
    if (!work->text) return true;
    free(disk->status);
    disk->status = strdup(work->text);
    run_folder_notice_deletions(disk->folder);
    tensorboard_notice_deletion(&disk->board);
    return true;
}

/* The chief is about to exit. If the folder's status is still its own, that must not go on saying "training".
 */
static void leave_last_status(struct disk *disk)
{
    struct error err;
    char folder[PATH_MAX];
    char *found = NULL;
    bool own = disk->status && run_folder_find_abandoned(disk->folder, folder) &&
               side_file_read(folder, STATUS_FILE, &found, &err) && found && strcmp(found, disk->status) == 0;
    json_t *status = own ? json_loads(found, 0, NULL) : NULL;
    json_object_set_new(status, "state", json_string("failed"));
    char *text = status ? json_dumps(status, JSON_COMPACT | JSON_REAL_PRECISION(15)) : NULL;
    if (text) side_file_write(folder, STATUS_FILE, text, false, &err);
    free(text);
    json_decref(status);
    free(found);
}

static bool write_changes(struct disk *disk, struct disk_work *work)
{
    return run_folder_write_changes(disk->folder, work->text, &work->error) && describe_run(disk, work);
}

static bool perform(struct disk *disk, struct disk_work *work)
{
    struct run_folder *folder = disk->folder;
    struct error *err = &work->error;
    switch (work->action) {
    case DISK_INHERIT: return inherit(disk, work, err);
    case DISK_ADOPT: return adopt(disk, work);
    case DISK_RESIGN: disk->has_left_folder = true; return run_folder_resign(folder, err);
    case DISK_LOAD: return load(disk, work);
    case DISK_READ: return snapshot_read(work->snapshot, err);
    case DISK_SAVE:
        return run_folder_save(folder, work->settled, work->snapshot, err) &&
               (!work->last || run_folder_save_model(folder, work->settled, work->snapshot, err));
    case DISK_LOG: return log_record(disk, work->settled, &work->record, err);
    case DISK_WRITE_CHANGES: return write_changes(disk, work);
    case DISK_WRITE_STATUS: return write_status(disk, work);
    case DISK_MEND_STATUS: return !status_needs_mending(disk) || write_text(disk, work, STATUS_FILE);
    case DISK_WRITE_TRACE: return write_text(disk, work, TRACE_FILE);
    case DISK_WRITE_LINEAGE:
        return run_folder_check_claim(folder, err) &&
               lineage_write(&work->lineage, run_folder_path(folder), err);
    case DISK_CLOSE:
        disk->has_left_folder = true;
        run_folder_close(folder);
        break;
    }
    return true;
}

static void run(struct work *base)
{
    struct disk_work *work = (struct disk_work *)base;
    work->succeeded = perform(work->disk, work);
    work->claim_lost =
        !work->succeeded && work->disk->folder && !run_folder_check_claim(work->disk->folder, &work->error);
    if (work->succeeded && (work->action == DISK_LOAD || work->action == DISK_ADOPT))
        work->log_has_gap = run_folder_log_has_gap(work->disk->folder);
    if (work->claim_lost) leave_last_status(work->disk);
    if (work->action == DISK_SAVE) snapshot_destroy(work->snapshot);
}

static void done(struct work *base)
{
    struct disk_work *work = (struct disk_work *)base;
    work->disk->done(work->disk->context, work);
    free(work->text);
    free(work->notes);
    free(work->records);
    lineage_free(&work->lineage);
    free(work);
}

bool disk_submit(struct disk *disk, const struct disk_work *work)
{
    struct disk_work *copy = malloc(sizeof *copy);
    if (!copy) return false;
    *copy = *work;
    copy->work = (struct work){.run = run, .done = done};
    copy->disk = disk;
    thread_pool_submit(disk->thread, &copy->work);
    return true;
}

static bool foresee_history(const struct disk *disk, const struct checkpoint *last,
                            const struct settled_job *settled, struct run_history *foreseen,
                            struct error *err)
{
    struct run_history history = last->history;
    if (!checkpoint_is_of_job(last, settled))
        history_change_job(&history, last->progress.step, settled->digest);
    struct changes changes = {0};
    bool read = changes_read(&changes, disk->files.folder, err);
    *foreseen = history_steered(&history, last->progress.step, &changes, UINT64_MAX);
    free(changes.list.items);
    /* --overwrite may be about to delete changes that make no sense. */
    return read || (disk->settings->run.overwrite && err->code == ERROR_USAGE);
}

static bool inspect(void *context, const struct settled_job *settled, uint64_t *step,
                    struct run_history *history, struct error *err)
{
    const struct disk *disk = context;
    struct checkpoint_search search;
    struct checkpoint *model = NULL;
    char path[PATH_MAX];
    model_path_in(disk->files.folder, path);
    bool read = checkpoint_files_search(disk->files.folder, &search, err) &&
                (search.newest || checkpoint_open(path, &model, err) != FILE_UNREADABLE);
    const struct checkpoint *newest = search.newest;
    if (newest) *step = newest->progress.step;
    if (newest || model) read = foresee_history(disk, newest ? newest : model, settled, history, err);
    checkpoint_close(model);
    checkpoint_search_free(&search);
    return read;
}

static bool check_records(void *context, const struct checkpoint_header *copy, struct error *err)
{
    const struct disk *disk = context;
    return run_files_check_records(disk->files.folder, &copy->history, copy->step, false, err);
}

static bool take_claim(void *context)
{
    const struct disk *disk = context;
    return !disk->has_left_folder && run_folder_take(disk->folder, &(struct error){0});
}

struct copies_disk disk_for_copies(struct disk *disk)
{
    copy_text(disk->path, sizeof disk->path, run_folder_path(disk->folder));
    disk->files = (struct copy_files){.folder = disk->path, .thread = disk->thread};
    return (struct copies_disk){copy_files_disk(&disk->files), disk, inspect, check_records, take_claim};
}
