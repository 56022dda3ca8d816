#include "ps/run/copy_folder.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/claim.h"
#include "ps/run/run_files.h"

#define SUPERSEDED ".superseded"

static bool describe_run(struct copy_folder *folder, const struct checkpoint *newest,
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
        folder->finished = last->progress.step >= last->total_steps || last->progress.target_reached;
        checkpoint_list_changes_of_copy(last, settled, folder->differences, sizeof folder->differences);
        folder->defaults = strdup(checkpoint_defaults(last));
    }
    checkpoint_close(model);
    if (newest) folder->newest = checkpoint_id_at(dir, newest->progress.step);
    return !newest || folder->newest.bytes || error_reading(err, dir, EIO);
}

/* Servers write neither metrics nor a model. */
static bool is_chiefs(const char *dir, bool *answer, struct error *err)
{
    char path[PATH_MAX];
    model_path_in(dir, path);
    enum file_state model = checkpoint_peek(path, &(struct checkpoint_header){0}, err);
    *answer = model == FILE_VALID;
    return model != FILE_UNREADABLE && (*answer || is_run_folder(dir, answer, err));
}

static bool may_be_claimed(const char *dir)
{
    char claim[PATH_MAX + 16];
    snprintf(claim, sizeof claim, "%s/" CLAIM_FILE, dir);
    return access(claim, F_OK) == 0 || errno != ENOENT;
}

bool copy_folder_open(struct copy_folder *folder, const struct run_settings *run,
                      const struct settled_job *settled, struct error *err)
{
    const char *dir = run->dir;
    *folder = (struct copy_folder){.run = run};
    if (!make_folders(dir) || access(dir, W_OK) != 0) return error_writing(err, dir, errno);
    struct checkpoint_store store = checkpoint_files_store(dir);
    struct checkpoint_search search = {0};
    bool of_chief = false;
    bool opened = is_chiefs(dir, &of_chief, err) && run_files_check_copies(dir, run->overwrite, err) &&
                  checkpoint_files_search(dir, &search, err) &&
                  describe_run(folder, search.newest, settled, err) &&
                  (of_chief || folder->differences[0] || store_set_damaged_aside(&store, &search, err)) &&
                  side_file_read(dir, CHANGES_FILE, &folder->changes, err);
    checkpoint_search_free(&search);
    /* Where a chief shares the folder, the unfinished files may be its own. */
    if (opened && !of_chief && !may_be_claimed(dir)) run_files_remove_partial(dir);
    return opened;
}

/* From the disk, since a chief that shares the folder may have overwritten the run meanwhile. */
static bool read_newest(const char *dir, struct checkpoint_header *header, struct error *err)
{
    struct checkpoint_store store = checkpoint_files_store(dir);
    struct step_list list;
    *header = (struct checkpoint_header){0};
    enum file_state state = FILE_ABSENT;
    if (!store.list(dir, &list, err)) return false;
    for (size_t i = list.count; state != FILE_VALID && state != FILE_UNREADABLE && i-- > 0;)
        state = store.peek(dir, list.steps[i], header, err);
    free(list.steps);
    char path[PATH_MAX];
    model_path_in(dir, path);
    if (state != FILE_VALID && state != FILE_UNREADABLE) state = checkpoint_peek(path, header, err);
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

/* The changes go first: without checkpoints, they would seem to be all that their run has. */
static bool supersede_run(struct copy_folder *folder, struct error *err)
{
    static const char *const chiefs_files[] = {MODEL_FILE, STATUS_FILE, METRICS_FILE};
    const char *dir = folder->run->dir;
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/" CHANGES_FILE, dir);
    if (access(path, F_OK) == 0 && !set_file_aside(path, SUPERSEDED, err)) return false;
    folder->changes = NULL;
    if (!supersede_after(dir, 0, err)) return false;
    for (size_t i = 0; folder->of_chief && i < COUNT_OF(chiefs_files); i++) {
        snprintf(path, sizeof path, "%s/%s", dir, chiefs_files[i]);
        if (access(path, F_OK) == 0 && !set_file_aside(path, SUPERSEDED, err)) return false;
    }
    folder->of_chief = false;
    return true;
}

static bool holds_another_run(const struct copy_folder *folder, const struct checkpoint_header *newest,
                              const struct run_history *offered)
{
    uint64_t origin = newest->history.origin;
    if (!origin && !folder->of_chief) origin = side_file_digest(folder->changes, "job");
    if (origin != offered->origin) return origin != 0;
    return newest->history.origin && !folder->follows &&
           !history_agrees(&newest->history, offered, newest->step);
}

bool copy_folder_admit(struct copy_folder *folder, const struct offer *offer, struct error *err)
{
    const char *dir = folder->run->dir;
    struct checkpoint_header newest;
    if (!read_newest(dir, &newest, err) || !is_chiefs(dir, &folder->of_chief, err)) return false;
    bool another = holds_another_run(folder, &newest, &offer->history);
    /* The chief's --overwrite reaches copies, but not the folder of another chief. */
    bool discards = (another && folder->run->overwrite) || (offer->discards && !folder->of_chief);
    if (another && !discards)
        return error_usage(
            err, "%s holds another run; give this server another --dir, or start it with --overwrite", dir);
    /* This server's own chief has a claim on its folder. */
    if (folder->of_chief && (another ? claim_is_held(dir) : !folder->follows && !may_be_claimed(dir)))
        return error_usage(err, "%s is another chief's run folder; give this server another --dir", dir);
    if (discards && !supersede_run(folder, err)) return false;
    if (discards || !newest.history.origin) {
        folder->newest = (struct checkpoint_id){0};
        folder->finished = false;
    }
    folder->follows = true;
    folder->differences[0] = '\0';
    return true;
}

void copy_folder_tidy(struct copy_folder *folder, struct checkpoint_id file)
{
    struct error err;
    struct checkpoint_store store = checkpoint_files_store(folder->run->dir);
    struct checkpoint_header header;
    if (store.peek(store.context, file.step, &header, &err) == FILE_VALID) {
        folder->newest = file;
        folder->history = header.history;
        folder->finished = header.finished;
    }
    if (folder->of_chief) return;
    /* Copies from beyond the chief's newest belong to a history that it has left, and must not be recovered.
     */
    if (!supersede_after(folder->run->dir, file.step, &err)) log_warning("%s", err.message);
    store_prune(&store, file.step, folder->run);
}
