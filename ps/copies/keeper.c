#include "ps/copies/keeper.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "ps/run/claim.h"
#include "ps/run/shelf.h"
#include "ps/run/side_files.h"

static void consider_next_offer(struct keeper *keeper);

/* The chief waits for this answer, whatever has become of the copy. */
static void answer(struct keeper *keeper)
{
    keeper->busy = false;
    free(keeper->changes_unwritten ? keeper->offer.changes : keeper->changes);
    if (!keeper->changes_unwritten) keeper->changes = keeper->offer.changes;
    keeper->changes_unwritten = false;
    transfer_offer(
        &keeper->transfer, keeper->offered_on,
        (struct offer){.number = keeper->offer.number, .file = keeper->newest, .changes = keeper->changes});
    consider_next_offer(keeper);
}

static void begin_chore(struct keeper *keeper, void (*run)(struct task *), void (*done)(struct task *))
{
    keeper->chore = (struct task){.run = run, .done = done};
    task_submit(keeper->transfer.disk, &keeper->chore);
}

/* Copies from beyond the chief's newest belong to a history that it has left, and must not be recovered. */
static void tidy(struct task *chore)
{
    const struct keeper *keeper = (struct keeper *)chore;
    const char *folder = keeper->run->dir;
    for (struct shelved later = keeper->newest; later.step > keeper->offer.file.step;
         later = shelved_newest(folder)) {
        char path[PATH_MAX];
        char aside[PATH_MAX + 16];
        shelf_path(folder, later.step, path);
        snprintf(aside, sizeof aside, "%s.superseded", path);
        if (rename(path, aside) != 0) break;
        log_info("the chief has gone back before %s, which is set aside", aside);
    }
    shelf_prune(folder, keeper->run);
}

static void after_tidying(struct task *chore)
{
    struct keeper *keeper = (struct keeper *)chore;
    keeper->newest = keeper->offer.file;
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
static void look_for_offered(struct task *chore)
{
    struct keeper *keeper = (struct keeper *)chore;
    struct error err;
    const char *changes = keeper->offer.changes;
    if (changes && strcmp(changes, keeper->changes ? keeper->changes : "") != 0 &&
        !side_file_write(keeper->run->dir, CHANGES_FILE, changes, true, &err)) {
        log_warning("%s", err.message);
        keeper->changes_unwritten = true;
    }
    struct shelved own = shelved_at(keeper->run->dir, keeper->offer.file.step);
    keeper->has_offered_file =
        own.bytes == keeper->offer.file.bytes && own.digest == keeper->offer.file.digest;
}

static void after_looking(struct task *chore)
{
    struct keeper *keeper = (struct keeper *)chore;
    if (keeper->has_offered_file && keeper->offer.file.bytes) keeper->newest = keeper->offer.file;
    if (keeper->offer.discards)
        begin_chore(keeper, tidy, after_tidying);
    else if (keeper->has_offered_file || keeper->chief != keeper->offered_on)
        answer(keeper);
    else
        transfer_fetch(&keeper->transfer, keeper->chief, keeper->offer.file);
}

static void consider_next_offer(struct keeper *keeper)
{
    if (keeper->busy || !keeper->next.number) return;
    keeper->offered_on = keeper->chief;
    keeper->busy = true;
    keeper->offer = keeper->next;
    keeper->next = (struct offer){0};
    begin_chore(keeper, look_for_offered, after_looking);
}

bool keeper_on_chief(struct keeper *keeper, const struct link_event *event)
{
    if (event->kind == LINK_UP) {
        keeper->chief = event->link;
        transfer_offer(&keeper->transfer, keeper->chief,
                       (struct offer){.file = keeper->newest, .changes = keeper->changes});
    } else if (event->kind == LINK_DOWN) {
        keeper->chief = 0;
        free(keeper->next.changes);
        keeper->next = (struct offer){0};
    } else if (event_is(event, WIRE__ENVELOPE__BODY_FILE_OFFER)) {
        const Wire__FileBlock *offer = event->message->file_offer;
        struct shelved file =
            offer->file_bytes || offer->discards ? shelved_from_wire(offer) : keeper->next.file;
        bool discards = offer->discards || (keeper->next.discards && !offer->file_bytes);
        free(keeper->next.changes);
        keeper->next = (struct offer){offer->number, file, strdup(offer->changes), discards};
        consider_next_offer(keeper);
        return true;
    }
    return transfer_on_link(&keeper->transfer, event);
}

bool keeper_open(struct keeper *keeper, const struct run_settings *run, struct error *err)
{
    if (!make_folders(run->dir) || access(run->dir, W_OK) != 0) return error_writing(err, run->dir, errno);
    /* Where a chief shares the folder, the unfinished files may be its own. */
    char claim[PATH_MAX + 16];
    snprintf(claim, sizeof claim, "%s/" CLAIM_FILE, run->dir);
    if (access(claim, F_OK) != 0) shelf_remove_partial_files(run->dir);
    keeper->run = run;
    keeper->newest = shelved_newest(run->dir);
    return side_file_read(run->dir, CHANGES_FILE, &keeper->changes, err);
}

bool keeper_start(struct keeper *keeper, const struct outbox *out, struct error *err)
{
    keeper->transfer = (struct transfer){.out = out,
                                         .disk = task_pool_create(uv_default_loop(), 1, err),
                                         .folder = keeper->run->dir,
                                         .context = keeper,
                                         .fetched = on_fetched};
    return keeper->transfer.disk != NULL;
}
