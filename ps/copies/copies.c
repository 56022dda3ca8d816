#include "ps/copies/copies.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/run/side_files.h"

/* For a keeper that asks for no further block and gives no answer: its disk may hang. */
#define PATIENCE_SECONDS 30.0

static bool holds_claim(void *context)
{
    return !run_folder_lost(((struct copies *)context)->disk->folder);
}

static void on_fetched(void *context, const struct error *failure)
{
    struct copies *copies = context;
    copies->recovered = !failure;
    copies->interrupted = failure && !copies->transfer.source;
    if (failure && !copies->interrupted) copies->failure = *failure;
    if (!failure)
        log_info("recovered the checkpoint of step %llu from a server's copy",
                 (unsigned long long)copies->transfer.wanted.step);
    copies->recovery.then(copies->context);
}

void copies_init(struct copies *copies, struct disk *disk, const char *folder, const struct outbox *out,
                 void *context)
{
    *copies = (struct copies){.disk = disk,
                              .context = context,
                              .transfer = {.out = out,
                                           .disk = disk->thread,
                                           .folder = folder,
                                           .context = copies,
                                           .may_write = holds_claim,
                                           .fetched = on_fetched}};
}

static void begin(struct copies *copies, struct errand *errand, struct errand fresh)
{
    free(errand->changes);
    *errand = fresh;
    errand->copies = copies;
    if (copies->keepers.count)
        task_submit(copies->disk->thread, &errand->task);
    else
        errand->then(copies->context);
}

/* Only an empty folder takes a keeper's changes: elsewhere the user may have deleted them on purpose. */
static void take_stock(struct task *task)
{
    struct errand *errand = (struct errand *)task;
    const char *folder = errand->copies->transfer.folder;
    errand->file = shelved_newest(folder);
    char *own = NULL;
    struct error err;
    if (errand->changes && side_file_read(folder, CHANGES_FILE, &own, &err) && !own &&
        holds_claim(errand->copies) && !errand->file.bytes &&
        !side_file_write(folder, CHANGES_FILE, errand->changes, true, &err))
        log_warning("%s", err.message);
    free(own);
}

static void fetch_if_newer(struct task *task)
{
    struct errand *errand = (struct errand *)task;
    struct copies *copies = errand->copies;
    const struct known_keeper *best = NULL;
    for (size_t i = 0; i < copies->keepers.count; i++)
        if (copies->keepers.items[i].newest.step > (best ? best->newest : errand->file).step)
            best = &copies->keepers.items[i];
    if (best)
        transfer_fetch(&copies->transfer, best->link, best->newest);
    else
        errand->then(copies->context);
}

void copies_recover(struct copies *copies, void (*then)(void *context))
{
    copies->interrupted = false;
    /* Changes are only ever appended, so the longest list is the newest. */
    const char *longest = "";
    for (size_t i = 0; i < copies->keepers.count; i++) {
        const char *changes = copies->keepers.items[i].changes;
        if (changes && strlen(changes) > strlen(longest)) longest = changes;
    }
    begin(copies, &copies->recovery,
          (struct errand){.task = {take_stock, fetch_if_newer, NULL},
                          .then = then,
                          .changes = *longest ? strdup(longest) : NULL});
}

static void describe_folder(struct task *task)
{
    struct errand *errand = (struct errand *)task;
    const char *folder = errand->copies->transfer.folder;
    if (errand->file.step) errand->file = shelved_at(folder, errand->file.step);
    struct error err;
    if (!side_file_read(folder, CHANGES_FILE, &errand->changes, &err)) log_warning("%s", err.message);
}

static void offer_to_all(struct task *task)
{
    struct errand *errand = (struct errand *)task;
    struct copies *copies = errand->copies;
    errand->awaited = ++copies->offers;
    for (size_t i = 0; i < copies->keepers.count; i++) {
        struct known_keeper *keeper = &copies->keepers.items[i];
        keeper->offered = errand->awaited;
        keeper->heard_at = monotonic_seconds();
        transfer_offer(&copies->transfer, keeper->link,
                       (struct offer){.number = errand->awaited,
                                      .file = errand->file,
                                      .changes = errand->changes,
                                      .discards = errand->discards});
    }
    copies_on_tick(copies);
}

void copies_spread(struct copies *copies, uint64_t step, void (*then)(void *context))
{
    begin(copies, &copies->checkpoint,
          (struct errand){.task = {describe_folder, offer_to_all, NULL}, .then = then, .file.step = step});
}

void copies_spread_changes(struct copies *copies, void (*then)(void *context))
{
    begin(copies, &copies->change,
          (struct errand){.task = {describe_folder, offer_to_all, NULL}, .then = then});
}

static void go_on(void *context)
{
    (void)context;
}

void copies_discard(struct copies *copies)
{
    begin(copies, &copies->recovery,
          (struct errand){.task = {describe_folder, offer_to_all, NULL}, .then = go_on, .discards = true});
}

static void end_if_answered(struct copies *copies, struct errand *errand)
{
    if (!errand->awaited) return;
    for (size_t i = 0; i < copies->keepers.count; i++) {
        const struct known_keeper *keeper = &copies->keepers.items[i];
        if (keeper->offered >= errand->awaited && keeper->answered < errand->awaited &&
            monotonic_seconds() - keeper->heard_at < PATIENCE_SECONDS)
            return;
    }
    errand->awaited = 0;
    errand->then(copies->context);
}

void copies_on_tick(struct copies *copies)
{
    end_if_answered(copies, &copies->checkpoint);
    end_if_answered(copies, &copies->change);
}

bool copies_on_link(struct copies *copies, const struct link_event *event)
{
    size_t index = 0;
    while (index < copies->keepers.count && copies->keepers.items[index].link != event->link) index++;
    bool is_offer = event_is(event, WIRE__ENVELOPE__BODY_FILE_OFFER);
    if (index == copies->keepers.count &&
        !(is_offer && VECTOR_PUSH(&copies->keepers, (struct known_keeper){.link = event->link})))
        return is_offer;
    struct known_keeper *keeper = &copies->keepers.items[index];
    bool is_transfer = transfer_on_link(&copies->transfer, event);
    if (is_transfer) keeper->heard_at = monotonic_seconds();
    if (is_offer || event->kind == LINK_DOWN) free(keeper->changes);
    if (is_offer) {
        const Wire__FileBlock *offer = event->message->file_offer;
        keeper->newest = shelved_from_wire(offer);
        keeper->changes = strdup(offer->changes);
        keeper->answered = offer->number;
    }
    if (event->kind == LINK_DOWN) VECTOR_REMOVE(&copies->keepers, index);
    copies_on_tick(copies);
    return is_offer || is_transfer;
}
