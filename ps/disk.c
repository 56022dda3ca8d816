#include "ps/disk.h"

#include <stdlib.h>

static bool perform(struct run_folder *folder, struct disk_work *work)
{
    struct error *err = &work->error;
    switch (work->action) {
    case DISK_LOAD: work->snapshot = run_folder_load(folder, work->plan, err); return work->snapshot != NULL;
    case DISK_SAVE:
        return run_folder_save(folder, work->plan, work->snapshot, err) &&
               (!work->last || run_folder_save_model(folder, work->plan, work->snapshot, err));
    case DISK_LOG_STEP: return run_folder_log_step(folder, work->plan, &work->record, err);
    case DISK_LOG_EVAL:
        return run_folder_log_eval(folder, work->plan, work->record.step, work->record.time, &work->counts,
                                   err);
    case DISK_CHECK_CLAIM: return !run_folder_lost(folder);
    case DISK_CLOSE: run_folder_close(folder); break;
    }
    return true;
}

static void run(struct task *task)
{
    struct disk_work *work = (struct disk_work *)task;
    work->succeeded = perform(work->disk->folder, work);
    work->claim_lost = !work->succeeded && run_folder_lost(work->disk->folder);
    if (work->action == DISK_SAVE) snapshot_destroy(work->snapshot);
}

static void done(struct task *task)
{
    struct disk_work *work = (struct disk_work *)task;
    work->disk->done(work->disk->context, work);
    free(work);
}

bool disk_submit(struct disk *disk, const struct disk_work *work)
{
    struct disk_work *copy = malloc(sizeof *copy);
    if (!copy) return false;
    *copy = *work;
    copy->task = (struct task){.run = run, .done = done};
    copy->disk = disk;
    task_submit(disk->thread, &copy->task);
    return true;
}
