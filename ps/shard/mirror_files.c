#include "ps/shard/mirror_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/claim.h"
#include "ps/run/log_copy.h"
#include "ps/run/run_files.h"

static const char *dir_of(void *context)
{
    return ((const struct copy_files *)context)->folder;
}

static enum file_state peek_model(void *context, struct checkpoint_header *header, struct error *err)
{
    char path[PATH_MAX];
    model_path_in(dir_of(context), path);
    return checkpoint_peek(path, header, err);
}

/* Servers write neither metrics nor a model. */
static bool is_chiefs(void *context, bool *answer, struct error *err)
{
    enum file_state model = peek_model(context, &(struct checkpoint_header){0}, err);
    *answer = model == FILE_VALID;
    return model != FILE_UNREADABLE && (*answer || is_run_folder(dir_of(context), answer, err));
}

static bool may_be_claimed(void *context)
{
    return !side_file_is_absent(dir_of(context), CLAIM_FILE);
}

static bool is_claim_held(void *context)
{
    return claim_is_held(dir_of(context));
}

static bool supersede_step(void *context, uint64_t step, struct error *err)
{
    char path[PATH_MAX];
    checkpoint_path_in(dir_of(context), step, path);
    if (!set_file_aside(path, SUPERSEDED_SUFFIX, err)) return false;
    log_info("the chief has left %s behind, which is renamed to *" SUPERSEDED_SUFFIX, path);
    return true;
}

static bool supersede_file(void *context, const char *name, struct error *err)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", dir_of(context), name);
    return access(path, F_OK) != 0 || set_file_aside(path, SUPERSEDED_SUFFIX, err);
}

static bool is_left_by_heir(void *context)
{
    return log_copy_is_left_by_heir(dir_of(context));
}

static bool reclaim(void *context, struct error *err)
{
    return run_files_retire_model(dir_of(context), &(struct run_history){0}, 0, err) &&
           log_copy_demote(dir_of(context), err);
}

static bool describe_run(struct mirror_folder *folder, const struct checkpoint *newest,
                         const struct settled_job *settled, struct error *err)
{
    const char *dir = folder->run->dir;
    char path[PATH_MAX];
    model_path_in(dir, path);
    struct checkpoint *model = NULL;
    if (!newest && checkpoint_open(path, &model, err) == FILE_UNREADABLE) return false;
    const struct checkpoint *last = newest ? newest : model;
    if (last) {
        folder->history = last->history;
        folder->finished = last->progress.step >= last->total_steps || progress_ends_early(&last->progress);
        checkpoint_list_changes_of_copy(last, settled, folder->differences, sizeof folder->differences);
        folder->defaults = strdup(checkpoint_defaults(last));
    }
    checkpoint_close(model);
    if (newest) folder->newest = checkpoint_id_at(dir, newest->progress.step);
    return !newest || folder->newest.bytes || error_reading(err, dir, EIO);
}

bool mirror_files_open(struct mirror_folder *folder, struct copy_files *files, const struct run_settings *run,
                       const struct settled_job *settled, struct error *err)
{
    const char *dir = run->dir;
    struct checkpoint_store store = checkpoint_files_store(dir);
    files->folder = dir;
    *folder = (struct mirror_folder){.disk = {copy_files_disk(files), store, peek_model, is_chiefs,
                                              may_be_claimed, is_claim_held, supersede_step, supersede_file,
                                              is_left_by_heir, reclaim},
                                     .run = run};
    if (!make_folders(dir) || access(dir, W_OK) != 0) return error_writing(err, dir, errno);
    struct checkpoint_search search = {0};
    bool of_chief = false;
    bool opened = is_chiefs(files, &of_chief, err) && run_files_check_copies(dir, run->overwrite, err) &&
                  checkpoint_files_search(dir, &search, err) &&
                  describe_run(folder, search.newest, settled, err) &&
                  (of_chief || folder->differences[0] || store_set_damaged_aside(&store, &search, err)) &&
                  side_file_read(dir, CHANGES_FILE, &folder->changes, err);
    checkpoint_search_free(&search);
    /* Where a chief shares the folder, the unfinished files may be its own. */
    if (opened && !of_chief && !may_be_claimed(files)) run_files_remove_partial(dir);
    return opened;
}
