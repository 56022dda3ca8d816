#include "ps/copies/copies.h"

#include "common/log.h"
#include "common/util.h"

/* For a keeper that asks for no further block and gives no answer: its disk may hang. */
#define PATIENCE_SECONDS 30.0

static bool holds_claim(void *context)
{
    return !run_folder_lost(((struct copies *)context)->disk->folder);
}

static void on_fetched(void *context, const struct error *failure)
{
    struct copies *copies = context;
    if (failure)
        log_warning("%s; going on from what the run folder has", failure->message);
    else
        log_info("recovered the checkpoint of step %llu from a server's copy",
                 (unsigned long long)copies->transfer.wanted.step);
    copies->recovered(copies->context);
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

static void find_own_newest(struct task *chore)
{
    struct copies *copies = (struct copies *)chore;
    copies->own = shelved_newest(copies->transfer.folder);
}

static void fetch_if_newer(struct task *chore)
{
    struct copies *copies = (struct copies *)chore;
    const struct known_keeper *best = NULL;
    for (size_t i = 0; i < copies->keepers.count; i++)
        if (copies->keepers.items[i].newest.step > (best ? best->newest : copies->own).step)
            best = &copies->keepers.items[i];
    if (best)
        transfer_fetch(&copies->transfer, best->link, best->newest);
    else
        copies->recovered(copies->context);
}

void copies_recover(struct copies *copies, void (*recovered)(void *context))
{
    copies->recovered = recovered;
    copies->chore = (struct task){.run = find_own_newest, .done = fetch_if_newer};
    if (copies->keepers.count)
        task_submit(copies->disk->thread, &copies->chore);
    else
        recovered(copies->context);
}

static void describe_saved(struct task *chore)
{
    struct copies *copies = (struct copies *)chore;
    copies->own = shelved_at(copies->transfer.folder, copies->own.step);
}

static void offer_saved(struct task *chore)
{
    struct copies *copies = (struct copies *)chore;
    for (size_t i = 0; copies->own.bytes && i < copies->keepers.count; i++) {
        copies->keepers.items[i].awaited_until = monotonic_seconds() + PATIENCE_SECONDS;
        transfer_offer(&copies->transfer, copies->keepers.items[i].link, copies->own);
    }
    copies->spreading = true;
    copies_on_tick(copies);
}

void copies_spread(struct copies *copies, uint64_t step, void (*spread)(void *context))
{
    copies->spread = spread;
    copies->own.step = step;
    copies->chore = (struct task){.run = describe_saved, .done = offer_saved};
    if (copies->keepers.count)
        task_submit(copies->disk->thread, &copies->chore);
    else
        spread(copies->context);
}

void copies_on_tick(struct copies *copies)
{
    if (!copies->spreading) return;
    for (size_t i = 0; i < copies->keepers.count; i++)
        if (copies->keepers.items[i].awaited_until > monotonic_seconds()) return;
    copies->spreading = false;
    copies->spread(copies->context);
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
    if (is_transfer && keeper->awaited_until > 0)
        keeper->awaited_until = monotonic_seconds() + PATIENCE_SECONDS;
    if (is_offer)
        *keeper = (struct known_keeper){event->link, shelved_from_wire(event->message->file_offer), 0};
    if (event->kind == LINK_DOWN) VECTOR_REMOVE(&copies->keepers, index);
    copies_on_tick(copies);
    return is_offer || is_transfer;
}
