#include "ps/shard/mirror_folder.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/run/side_files.h"

/* From the disk, since a chief that shares the folder may have overwritten the run meanwhile. */
static bool read_newest(const struct mirror_disk *disk, struct checkpoint_header *header, struct error *err)
{
    enum file_state state = store_peek_newest(&disk->store, header, err);
    if (state != FILE_VALID && state != FILE_UNREADABLE)
        state = disk->peek_model(disk->files.context, header, err);
    return state != FILE_UNREADABLE;
}

static bool supersede_after(const struct mirror_disk *disk, uint64_t step, struct error *err)
{
    struct step_list list;
    if (!disk->store.list(disk->store.context, &list, err)) return false;
    bool renamed = true;
    for (size_t i = 0; renamed && i < list.count; i++)
        if (list.steps[i] > step) renamed = disk->supersede_step(disk->files.context, list.steps[i], err);
    free(list.steps);
    return renamed;
}

/* The changes go first: without checkpoints, they would seem to be all that their run has. */
static bool supersede_run(struct mirror_folder *folder, struct error *err)
{
    static const char *const chiefs_files[] = {MODEL_FILE, STATUS_FILE, METRICS_FILE};
    const struct mirror_disk *disk = &folder->disk;
    if (!disk->supersede_file(disk->files.context, CHANGES_FILE, err)) return false;
    folder->changes = NULL;
    if (!disk->supersede_file(disk->files.context, LOG_COPY_FILE, err) || !supersede_after(disk, 0, err))
        return false;
    for (size_t i = 0; folder->of_chief && i < COUNT_OF(chiefs_files); i++)
        if (!disk->supersede_file(disk->files.context, chiefs_files[i], err)) return false;
    folder->of_chief = false;
    return true;
}

static bool holds_another_run(const struct mirror_folder *folder, const struct checkpoint_header *newest,
                              const struct run_history *offered)
{
    uint64_t origin = newest->history.origin;
    if (!origin && !folder->of_chief) origin = side_file_digest(folder->changes, "job");
    if (origin != offered->origin) return origin != 0;
    return newest->history.origin && !folder->follows &&
           !history_agrees(&newest->history, offered, newest->step);
}

bool mirror_folder_admit(struct mirror_folder *folder, const struct offer *offer, struct error *err)
{
    const struct mirror_disk *disk = &folder->disk;
    void *files = disk->files.context;
    const char *dir = disk->files.path;
    struct checkpoint_header newest;
    if (!read_newest(disk, &newest, err) || !disk->is_chiefs(files, &folder->of_chief, err)) return false;
    bool another = holds_another_run(folder, &newest, &offer->history);
    bool was_heirs = folder->of_chief && !folder->follows && disk->is_left_by_heir(files);
    bool has_model = was_heirs && disk->peek_model(files, &(struct checkpoint_header){0}, err) != FILE_ABSENT;
    bool reclaims = was_heirs && !(has_model && (another || offer->finished));
    /* The chief's --overwrite reaches copies, but not the folder of another chief. */
    bool discards =
        (another && folder->run->overwrite) || (offer->discards && (!folder->of_chief || reclaims));
    if (another && !discards)
        return error_usage(
            err, "%s holds another run; give this server another --dir, or start it with --overwrite", dir);
    /* This server's own chief has a claim on its folder. */
    if (folder->of_chief && !was_heirs &&
        (another ? disk->claim_is_held(files) : !folder->follows && !disk->may_be_claimed(files)))
        return error_usage(err, "%s is another chief's run folder; give this server another --dir", dir);
    if (reclaims && !disk->reclaim(files, err)) return false;
    if (reclaims) folder->of_chief = false;
    if (discards && !supersede_run(folder, err)) return false;
    if (discards || !newest.history.origin) {
        folder->newest = (struct checkpoint_id){0};
        folder->finished = false;
    }
    folder->follows = true;
    folder->differences[0] = '\0';
    return true;
}

void mirror_folder_tidy(struct mirror_folder *folder, struct checkpoint_id file)
{
    struct error err;
    const struct checkpoint_store *store = &folder->disk.store;
    struct checkpoint_header header;
    if (store->peek(store->context, file.step, &header, &err) == FILE_VALID) {
        folder->newest = file;
        folder->history = header.history;
        folder->finished = header.finished;
    }
    if (folder->of_chief) return;
    /* Copies from beyond the chief's newest belong to a history that it has left, and must not be recovered.
     */
    if (!supersede_after(&folder->disk, file.step, &err)) log_warning("%s", err.message);
    store_prune(store, file.step, folder->run);
}
