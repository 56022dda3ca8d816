#include "ps/run/copy_folder.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/claim.h"
#include "ps/run/run_files.h"

#define SUPERSEDED ".superseded"

static bool describe_run(struct copy_folder *folder, const struct checkpoint *newest, const struct plan *plan,
                         struct error *err)
{
    const char *dir = folder->run->dir;
    char path[PATH_MAX];
    model_path_in(dir, path);
    struct checkpoint *model = NULL;
    if (!newest && checkpoint_open(path, &model, err) == FILE_UNREADABLE) return false;
    const struct checkpoint *last = newest ? newest : model;
    if (last) {
        folder->origin = last->history.origin;
        checkpoint_list_changes(last, plan, folder->differences, sizeof folder->differences);
        folder->defaults = strdup(checkpoint_defaults(last));
    }
    checkpoint_close(model);
    if (newest) folder->newest = checkpoint_id_at(dir, newest->progress.step);
    return !newest || folder->newest.bytes || error_reading(err, dir, EIO);
}

bool copy_folder_open(struct copy_folder *folder, const struct run_settings *run, const struct plan *plan,
                      struct error *err)
{
    const char *dir = run->dir;
    *folder = (struct copy_folder){.run = run};
    if (!make_folders(dir) || access(dir, W_OK) != 0) return error_writing(err, dir, errno);
    struct checkpoint_store store = checkpoint_files_store(dir);
    struct checkpoint_search search = {0};
    bool of_chief = false;
    bool opened = is_run_folder(dir, &of_chief, err) && run_files_check_copies(dir, run->overwrite, err) &&
                  checkpoint_files_search(dir, &search, err) &&
                  describe_run(folder, search.newest, plan, err) &&
                  (of_chief || folder->differences[0] || store_set_damaged_aside(&store, &search, err)) &&
                  side_file_read(dir, CHANGES_FILE, &folder->changes, err);
    checkpoint_search_free(&search);
    /* Where a chief shares the folder, the unfinished files may be its own. */
    char claim[PATH_MAX + 16];
    snprintf(claim, sizeof claim, "%s/" CLAIM_FILE, dir);
    if (opened && access(claim, F_OK) != 0 && errno == ENOENT) run_files_remove_partial(dir);
    return opened;
}

/* From the disk, since a chief that shares the folder may have overwritten the run meanwhile. */
static bool read_origin(const char *dir, uint64_t *origin, struct error *err)
{
    struct checkpoint_store store = checkpoint_files_store(dir);
    struct step_list list;
    struct checkpoint_header header = {0};
    enum file_state state = FILE_ABSENT;
    if (!store.list(dir, &list, err)) return false;
    for (size_t i = list.count; state != FILE_VALID && state != FILE_UNREADABLE && i-- > 0;)
        state = store.peek(dir, list.steps[i], &header, err);
    free(list.steps);
    char path[PATH_MAX];
    model_path_in(dir, path);
    if (state != FILE_VALID && state != FILE_UNREADABLE) state = checkpoint_peek(path, &header, err);
    *origin = header.origin;
    return state != FILE_UNREADABLE;
}

static bool supersede_after(const char *dir, uint64_t step, struct error *err)
{
    struct step_list list;
    if (!checkpoint_files_store(dir).list(dir, &list, err)) return false;
    bool renamed = true;
    for (size_t i = 0; renamed && i < list.count; i++) {
        if (list.steps[i] <= step) continue;
        char path[PATH_MAX];
        checkpoint_path_in(dir, list.steps[i], path);
        renamed = set_file_aside(path, SUPERSEDED, err);
        if (renamed) log_info("the chief has left %s behind, which is renamed to *" SUPERSEDED, path);
    }
    free(list.steps);
    return renamed;
}

bool copy_folder_admit(struct copy_folder *folder, const struct offer *offer, struct error *err)
{
    const char *dir = folder->run->dir;
    uint64_t origin = 0;
    bool of_chief = false;
    if (!read_origin(dir, &origin, err) || !is_run_folder(dir, &of_chief, err)) return false;
    bool another = origin && origin != offer->origin;
    /* The chief's --overwrite reaches copies, but not the folder of another chief. */
    bool discards = (another && folder->run->overwrite) || (offer->discards && !of_chief);
    if (another && !discards)
        return error_usage(
            err, "%s holds another run; give this server another --dir, or start it with --overwrite", dir);
    /* The changes go first: without checkpoints, nothing would say whose they are. */
    if (discards && !side_file_write(dir, CHANGES_FILE, "", true, err)) return false;
    if (discards) folder->changes = NULL;
    char model[PATH_MAX];
    model_path_in(dir, model);
    if (discards && (!supersede_after(dir, 0, err) ||
                     (access(model, F_OK) == 0 && !set_file_aside(model, SUPERSEDED, err))))
        return false;
    if (discards || !origin) folder->newest = (struct checkpoint_id){0};
    folder->origin = offer->origin;
    folder->differences[0] = '\0';
    return true;
}

/* Copies from beyond the chief's newest belong to a history that it has left, and must not be recovered. */
void copy_folder_tidy(const struct copy_folder *folder, uint64_t step)
{
    struct error err;
    struct checkpoint_store store = checkpoint_files_store(folder->run->dir);
    if (!supersede_after(folder->run->dir, step, &err)) log_warning("%s", err.message);
    store_prune(&store, step, folder->run);
}
