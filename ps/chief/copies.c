#include "ps/chief/copies.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/resume.h"
#include "ps/run/run_files.h"
#include "ps/run/side_files.h"

/* For a keeper that asks for no further block and gives no answer: its disk may hang. */
#define PATIENCE_SECONDS 30.0

static bool holds_claim(void *context)
{
    return run_folder_take(((struct copies *)context)->disk->folder, &(struct error){0});
}

static void on_fetched(void *context, const struct error *failure)
{
    struct copies *copies = context;
    copies->interrupted = failure && !copies->transfer.source;
    if (!copies->interrupted) copies->failure = failure ? *failure : copies->restart;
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
        thread_pool_submit(copies->disk->thread, &errand->work);
    else
        errand->then(copies->context);
}

static bool foresee_history(struct errand *errand, const struct checkpoint *last)
{
    const struct copies *copies = errand->copies;
    struct run_history history = last->history;
    if (!checkpoint_is_of_job(last, copies->settled))
        history_change_job(&history, last->progress.step, copies->settled->digest);
    struct changes changes = {0};
    bool read = changes_read(&changes, copies->transfer.folder, &errand->error);
    errand->history = history_steered(&history, last->progress.step, &changes, UINT64_MAX);
    free(changes.list.items);
    /* --overwrite may be about to delete changes that make no sense. */
    return read || (copies->disk->settings->run.overwrite && errand->error.code == ERROR_USAGE);
}

static void take_stock(struct work *work)
{
    struct errand *errand = (struct errand *)work;
    const char *folder = errand->copies->transfer.folder;
    struct checkpoint_search search;
    struct checkpoint *model = NULL;
    char path[PATH_MAX];
    model_path_in(folder, path);
    errand->failed = !checkpoint_files_search(folder, &search, &errand->error) ||
                     (!search.newest && checkpoint_open(path, &model, &errand->error) == FILE_UNREADABLE);
    const struct checkpoint *newest = search.newest;
    errand->file.step = newest ? newest->progress.step : 0;
    if (newest || model) errand->failed = !foresee_history(errand, newest ? newest : model);
    checkpoint_close(model);
    checkpoint_search_free(&search);
}

static bool began_with_other_defaults(const struct errand *stock, const struct known_keeper *keeper)
{
    const struct copies *copies = stock->copies;
    return !stock->history.origin && keeper->differences && keeper->defaults &&
           resume_differs_only_in_defaults(copies->disk->settings, copies->settled, keeper->defaults,
                                           keeper->differences);
}

/* Without a checkpoint of its own, the chief can only go by the job. */
static bool keeps_this_run(const struct errand *stock, const struct known_keeper *keeper)
{
    if (!keeper->history.origin) return true;
    if (stock->history.origin) return history_agrees(&stock->history, &keeper->history, keeper->newest.step);
    return !keeper->differences || stock->copies->disk->settings->run.allow_changes ||
           began_with_other_defaults(stock, keeper);
}

/* --overwrite goes on only with an unfinished run of the very same job. */
static bool is_overwritten(const struct errand *stock, const struct known_keeper *keeper)
{
    return stock->copies->disk->settings->run.overwrite &&
           (keeper->finished || (keeper->differences && !began_with_other_defaults(stock, keeper)));
}

/* The one with the newest copy that is ahead of the run folder, or NULL. */
static const struct known_keeper *best_keeper(const struct errand *errand)
{
    const struct copies *copies = errand->copies;
    const struct known_keeper *best = NULL;
    for (size_t i = 0; i < copies->keepers.count; i++) {
        const struct known_keeper *keeper = &copies->keepers.items[i];
        if (keeps_this_run(errand, keeper) && !is_overwritten(errand, keeper) &&
            keeper->newest.step > (best ? best->newest : errand->file).step)
            best = keeper;
    }
    return best;
}

static void fetch_if_newer(struct work *work)
{
    struct errand *errand = (struct errand *)work;
    struct copies *copies = errand->copies;
    const struct known_keeper *best = best_keeper(errand);
    if (errand->failed) copies->failure = errand->error;
    /* The members have been told the job under today's defaults. The next chief finds the run's in the copy.
     */
    copies->restart.code = ERROR_NONE;
    if (best && began_with_other_defaults(errand, best))
        error_fail(&copies->restart,
                   "the recovered run began with other defaults or another split than today's (%s), and "
                   "keeps them; nothing is lost, "
                   "so start all its processes again by the same commands",
                   best->differences);
    if (best && !errand->failed)
        transfer_fetch(&copies->transfer, best->link, best->newest);
    else
        errand->then(copies->context);
}

/* Only an empty folder takes a keeper's changes: elsewhere the user may have deleted them on purpose. */
static void take_changes(struct work *work)
{
    struct errand *errand = (struct errand *)work;
    const char *folder = errand->copies->transfer.folder;
    /* A copy must not land among another run's logs. */
    if (!errand->failed && errand->copy.step && !errand->copies->disk->settings->run.overwrite)
        errand->failed =
            !run_files_check_records(folder, &errand->copy.history, errand->copy.step, false, &errand->error);
    if (errand->failed || !errand->changes || errand->file.step) return;
    char *own = NULL;
    errand->failed = !side_file_read(folder, CHANGES_FILE, &own, &errand->error) ||
                     (!own && holds_claim(errand->copies) &&
                      !side_file_write(folder, CHANGES_FILE, errand->changes, true, &errand->error));
    free(own);
}

/* Changes are only ever appended, so a longer list of the same run is newer. */
static const char *newest_changes(const struct errand *stock, const struct known_keeper *best)
{
    const struct copies *copies = stock->copies;
    uint64_t origin = best ? best->history.origin : copies->settled->digest;
    const char *newest = best && best->changes ? best->changes : "";
    for (size_t i = 0; i < copies->keepers.count; i++) {
        const struct known_keeper *keeper = &copies->keepers.items[i];
        bool same_run = !keeper->newest.step ||
                        (best && history_agrees(&best->history, &keeper->history, keeper->newest.step));
        if (same_run && keeper->changes && side_file_digest(keeper->changes, "job") == origin &&
            has_prefix(keeper->changes, newest))
            newest = keeper->changes;
    }
    return newest;
}

static const char *how_it_differs(const struct errand *stock, const struct known_keeper *keeper)
{
    if (keeper->history.origin == stock->history.origin)
        return "it began as this one, but --allow-changes or `belfry set` took it another way";
    return keeper->differences ? keeper->differences : "it began as another job";
}

static void compare_stock(struct work *work)
{
    struct errand *errand = (struct errand *)work;
    struct copies *copies = errand->copies;
    for (size_t i = 0; !errand->failed && i < copies->keepers.count; i++) {
        const struct known_keeper *keeper = &copies->keepers.items[i];
        if (!keeps_this_run(errand, keeper) && !copies->disk->settings->run.overwrite &&
            !keeper->overwrites) {
            errand->failed = true;
            error_usage(
                &errand->error,
                "a server's own --dir holds step %llu of another run (%.600s); give that server another "
                "--dir, or start it with --overwrite",
                (unsigned long long)keeper->newest.step, how_it_differs(errand, keeper));
        }
    }
    const struct known_keeper *best = best_keeper(errand);
    if (best) errand->copy = (struct checkpoint_header){.history = best->history, .step = best->newest.step};
    const char *changes = newest_changes(errand, best);
    errand->changes = *changes ? strdup(changes) : NULL;
    errand->work = (struct work){take_changes, fetch_if_newer, NULL};
    thread_pool_submit(copies->disk->thread, &errand->work);
}

void copies_recover(struct copies *copies, const struct settled_job *settled, void (*then)(void *context))
{
    copies->settled = settled;
    copies->interrupted = false;
    begin(copies, &copies->recovery,
          (struct errand){.work = {take_stock, compare_stock, NULL}, .then = then});
}

static void describe_folder(struct work *work)
{
    struct errand *errand = (struct errand *)work;
    const char *folder = errand->copies->transfer.folder;
    if (errand->file.step && !(errand->file = checkpoint_id_at(folder, errand->file.step)).bytes)
        log_warning("the new checkpoint cannot be read, so the servers get no copy of it");
    struct error err;
    /* An offer without the changes would have the keepers delete theirs. */
    errand->failed = !side_file_read(folder, CHANGES_FILE, &errand->changes, &err);
    if (errand->failed) log_warning("%s. The servers' copies are not renewed this time", err.message);
}

static void offer_to_all(struct work *work)
{
    struct errand *errand = (struct errand *)work;
    struct copies *copies = errand->copies;
    errand->awaited = ++copies->offers;
    for (size_t i = 0; !errand->failed && i < copies->keepers.count; i++) {
        struct known_keeper *keeper = &copies->keepers.items[i];
        keeper->offered = errand->awaited;
        keeper->heard_at = monotonic_seconds();
        transfer_offer(&copies->transfer, keeper->link,
                       (struct offer){.number = errand->awaited,
                                      .file = errand->file,
                                      .changes = errand->changes,
                                      .discards = errand->discards,
                                      .history = copies->history});
    }
    copies_on_tick(copies);
}

void copies_spread(struct copies *copies, uint64_t step, void (*then)(void *context))
{
    begin(copies, &copies->checkpoint,
          (struct errand){.work = {describe_folder, offer_to_all, NULL}, .then = then, .file.step = step});
}

void copies_spread_changes(struct copies *copies, void (*then)(void *context))
{
    begin(copies, &copies->change,
          (struct errand){.work = {describe_folder, offer_to_all, NULL}, .then = then});
}

static void go_on(void *context)
{
    (void)context;
}

void copies_begin_run(struct copies *copies, bool discarded)
{
    copies->discarded = discarded;
    begin(
        copies, &copies->recovery,
        (struct errand){.work = {describe_folder, offer_to_all, NULL}, .then = go_on, .discards = discarded});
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
    if (is_offer || event->kind == LINK_DOWN) {
        free(keeper->changes);
        free(keeper->differences);
        free(keeper->defaults);
    }
    if (is_offer) {
        const Wire__FileBlock *offer = event->message->file_offer;
        keeper->newest = checkpoint_id_from_wire(offer);
        keeper->changes = strdup(offer->changes);
        keeper->history = history_from_wire(offer);
        keeper->finished = offer->finished;
        keeper->overwrites = offer->discards;
        keeper->differences = *offer->differences ? strdup(offer->differences) : NULL;
        keeper->defaults = *offer->defaults ? strdup(offer->defaults) : NULL;
        keeper->answered = offer->number;
        bool same_run = history_agrees(&copies->history, &keeper->history, keeper->newest.step);
        if (!offer->number && copies->history.origin)
            transfer_offer(
                &copies->transfer, keeper->link,
                (struct offer){.history = copies->history, .discards = copies->discarded && !same_run});
    }
    if (event->kind == LINK_DOWN) VECTOR_REMOVE(&copies->keepers, index);
    copies_on_tick(copies);
    return is_offer || is_transfer;
}
