#include "ps/shard/keeper.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "ps/run/side_files.h"

static void consider_next_offer(struct keeper *keeper);

static void describe_folder(const struct keeper *keeper, link_id link, uint64_t number)
{
    const struct copy_folder *folder = &keeper->folder;
    transfer_offer(&keeper->transfer, link,
                   (struct offer){.number = number,
                                  .file = folder->newest,
                                  .changes = folder->changes,
                                  .discards = folder->run->overwrite,
                                  .finished = folder->finished,
                                  .history = folder->newest.bytes || folder->differences[0]
                                                 ? folder->history
                                                 : (struct run_history){0},
                                  .differences = folder->differences,
                                  .defaults = folder->differences[0] ? folder->defaults : NULL});
}

/* The chief waits for this answer, whatever has become of the copy. Its greeting needs none. */
static void answer(struct keeper *keeper)
{
    keeper->busy = false;
    free(keeper->changes_written ? keeper->folder.changes : keeper->offer.changes);
    if (keeper->changes_written) keeper->folder.changes = keeper->offer.changes;
    if (keeper->offer.number) describe_folder(keeper, keeper->offered_on, keeper->offer.number);
    consider_next_offer(keeper);
}

static void begin_chore(struct keeper *keeper, void (*run)(struct work *), void (*done)(struct work *))
{
    keeper->working = keeper->folder;
    keeper->chore = (struct work){.run = run, .done = done};
    thread_pool_submit(keeper->transfer.disk, &keeper->chore);
}

static void end_chore(struct keeper *keeper)
{
    keeper->folder = keeper->working;
    if (keeper->chief != keeper->offered_on) keeper->folder.follows = false;
}

static void tidy(struct work *chore)
{
    struct keeper *keeper = (struct keeper *)chore;
    copy_folder_tidy(&keeper->working, keeper->offer.file);
}

static void after_tidying(struct work *chore)
{
    struct keeper *keeper = (struct keeper *)chore;
    end_chore(keeper);
    answer(keeper);
}

static void on_fetched(void *context, const struct error *failure)
{
    struct keeper *keeper = context;
    if (!failure) {
        begin_chore(keeper, tidy, after_tidying);
        return;
    }
    log_warning("%s; earlier copies are kept", failure->message);
    answer(keeper);
}

/* The checkpoint is there already where the folder is the chief's own, on a shared disk. */
static void look_for_offered(struct work *chore)
{
    struct keeper *keeper = (struct keeper *)chore;
    struct copy_folder *folder = &keeper->working;
    struct error err;
    keeper->failure.code = ERROR_NONE;
    keeper->changes_written = false;
    if (!copy_folder_admit(folder, &keeper->offer, &err)) {
        keeper->failure = err;
        return;
    }
    const char *changes = keeper->offer.changes;
    if (changes && !folder->of_chief && strcmp(changes, folder->changes ? folder->changes : "") != 0) {
        keeper->changes_written = side_file_write(folder->run->dir, CHANGES_FILE, changes, true, &err);
        if (!keeper->changes_written) log_warning("%s", err.message);
    }
    struct checkpoint_id offered = keeper->offer.file;
    struct checkpoint_id own = checkpoint_id_at(folder->run->dir, offered.step);
    keeper->has_offered_file = !offered.bytes || (own.bytes == offered.bytes && own.digest == offered.digest);
    if (keeper->has_offered_file && offered.bytes) copy_folder_tidy(folder, offered);
    if (keeper->has_offered_file || !folder->of_chief || keeper->warned) return;
    keeper->warned = true;
    log_warning("%s is a chief's run folder, so this server keeps no copies there; give it another --dir",
                folder->run->dir);
}

static void after_looking(struct work *chore)
{
    struct keeper *keeper = (struct keeper *)chore;
    if (!keeper->working.changes) free(keeper->folder.changes);
    end_chore(keeper);
    if (keeper->failure.code == ERROR_USAGE)
        keeper->refuse(keeper->context, &keeper->failure);
    else if (keeper->failure.code)
        on_fetched(keeper, &keeper->failure);
    else if (keeper->has_offered_file || keeper->folder.of_chief || keeper->chief != keeper->offered_on)
        answer(keeper);
    else
        transfer_fetch(&keeper->transfer, keeper->chief, keeper->offer.file);
}

static void consider_next_offer(struct keeper *keeper)
{
    if (keeper->busy || !keeper->next.history.origin) return;
    keeper->offered_on = keeper->chief;
    keeper->busy = true;
    keeper->offer = keeper->next;
    keeper->next = (struct offer){0};
    begin_chore(keeper, look_for_offered, after_looking);
}

static void merge_offer(struct offer *next, const Wire__FileBlock *offer)
{
    next->history = history_from_wire(offer);
    next->discards |= offer->discards;
    if (!offer->number) return;
    next->number = offer->number;
    if (offer->file_bytes) next->file = checkpoint_id_from_wire(offer);
    free(next->changes);
    next->changes = strdup(offer->changes);
}

bool keeper_on_chief(struct keeper *keeper, const struct link_event *event)
{
    if (event->kind == LINK_UP) {
        keeper->chief = event->link;
        describe_folder(keeper, keeper->chief, 0);
    } else if (event->kind == LINK_DOWN) {
        keeper->chief = 0;
        keeper->folder.follows = false;
        free(keeper->next.changes);
        keeper->next = (struct offer){0};
    } else if (event_is(event, WIRE__ENVELOPE__BODY_FILE_OFFER)) {
        merge_offer(&keeper->next, event->message->file_offer);
        consider_next_offer(keeper);
        return true;
    }
    return transfer_on_link(&keeper->transfer, event);
}

bool keeper_open(struct keeper *keeper, const struct run_settings *run, const struct settled_job *settled,
                 struct error *err)
{
    return copy_folder_open(&keeper->folder, run, settled, err);
}

bool keeper_start(struct keeper *keeper, const struct outbox *out,
                  void (*refuse)(void *context, const struct error *why), void *context, struct error *err)
{
    keeper->refuse = refuse;
    keeper->context = context;
    keeper->transfer = (struct transfer){.out = out,
                                         .disk = thread_pool_create(uv_default_loop(), 1, err),
                                         .folder = keeper->folder.run->dir,
                                         .context = keeper,
                                         .fetched = on_fetched};
    return keeper->transfer.disk != NULL;
}
