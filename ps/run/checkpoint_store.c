#include "ps/run/checkpoint_store.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"

bool store_find_newest(const struct checkpoint_store *store, struct checkpoint_search *search,
                       struct error *err)
{
    struct step_list list;
    *search = (struct checkpoint_search){0};
    if (!store->list(store->context, &list, err)) return false;
    bool certain = true;
    for (size_t i = list.count; certain && !search->newest && i-- > 0;) {
        enum file_state state = store->load(store->context, list.steps[i], &search->newest, err);
        if (state == FILE_DAMAGED)
            certain = VECTOR_PUSH(&search->damaged, (struct damaged_checkpoint){list.steps[i], *err}) ||
                      error_fail(err, "no memory to look for a checkpoint; free some");
        else if (state == FILE_UNREADABLE)
            certain = false;
    }
    free(list.steps);
    return certain;
}

enum file_state store_peek_newest(const struct checkpoint_store *store, struct checkpoint_header *header,
                                  struct error *err)
{
    struct step_list list;
    *header = (struct checkpoint_header){0};
    if (!store->list(store->context, &list, err)) return FILE_UNREADABLE;
    enum file_state state = FILE_ABSENT;
    for (size_t i = list.count; state != FILE_VALID && state != FILE_UNREADABLE && i-- > 0;)
        state = store->peek(store->context, list.steps[i], header, err);
    free(list.steps);
    return state;
}

/* The length of a message without its remedy. That remedy suits a downloaded file, and not a checkpoint. */
static int cause_length(const struct error *why)
{
    const char *remedy = strrchr(why->message, ';');
    return (int)(remedy ? (size_t)(remedy - why->message) : strlen(why->message));
}

bool store_check_search(const struct checkpoint_search *search, struct error *err)
{
    if (search->newest || search->damaged.count == 0) return true;
    const struct error *why = &search->damaged.items[0].why;
    return error_usage(
        err,
        "every checkpoint of the run is damaged (%.*s); put a good copy there, start again with "
        "--overwrite, or choose another --dir",
        cause_length(why), why->message);
}

bool store_set_damaged_aside(const struct checkpoint_store *store, const struct checkpoint_search *search,
                             struct error *err)
{
    for (size_t i = 0; i < search->damaged.count; i++) {
        const struct damaged_checkpoint *damaged = &search->damaged.items[i];
        if (!store->set_aside(store->context, damaged->step, err)) return false;
        log_warning("damaged checkpoint %.*s; renamed to *.damaged, going back to the state before it",
                    cause_length(&damaged->why), damaged->why.message);
    }
    return true;
}

/* Keeps in `list` only the run's checkpoints before `newest`, and gives their times. */
static bool select_earlier(const struct checkpoint_store *store, const struct checkpoint_header *newest,
                           struct step_list *list, double *times, struct error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count && list->steps[i] < newest->step; i++) {
        struct checkpoint_header header;
        enum file_state state = store->peek(store->context, list->steps[i], &header, err);
        if (state == FILE_UNREADABLE) return false;
        if (state != FILE_VALID || !history_agrees(&header.history, &newest->history, header.step)) continue;
        times[kept] = header.time;
        list->steps[kept++] = list->steps[i];
    }
    list->count = kept;
    return true;
}

static bool prune(const struct checkpoint_store *store, uint64_t step, const struct run_settings *run,
                  struct error *err)
{
    struct checkpoint_header newest = {0};
    struct step_list list;
    if (store->peek(store->context, step, &newest, err) != FILE_VALID) return false;
    if (!store->list(store->context, &list, err)) return false;
    double *times = calloc(list.count + 1, sizeof *times);
    bool pruned = times ? select_earlier(store, &newest, &list, times, err) : error_fail(err, "no memory");
    double last_period = -1;
    for (size_t i = 0; pruned && i + (size_t)run->keep_last <= list.count; i++) {
        /* Fixed periods of the clock, so that what one pruning keeps, every later one keeps too. */
        double period = run->keep_every_hours > 0 ? floor(times[i] / (run->keep_every_hours * 3600)) : -1;
        bool kept = period > last_period || (run->keep_best && list.steps[i] == newest.best_step);
        last_period = fmax(period, last_period);
        if (!kept && !store->remove(store->context, list.steps[i], err)) log_warning("%s", err->message);
    }
    free(times);
    free(list.steps);
    return pruned;
}

void store_prune(const struct checkpoint_store *store, uint64_t newest, const struct run_settings *run)
{
    struct error err;
    if (run->keep_last > 0 && !prune(store, newest, run, &err))
        log_warning("%.*s; no checkpoint is deleted this time", cause_length(&err), err.message);
}
