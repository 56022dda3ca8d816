#include "ps/chief/newer_folder.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/chief/state.h"
#include "ps/run/catch_up.h"

#define SAY_WAITING_AFTER_SECONDS 2.0
#define LOOK_EVERY_SECONDS 0.5

void newer_folder_free(struct newer_folder *newer)
{
    free(newer->their_changes);
}

/* Which folder is the newest */

/* --overwrite gives up a finished run, and any run of other options. */
static bool is_given_up(const struct chief *chief, const struct lineage *lineage)
{
    return !chief->loaded && chief->settings->run.overwrite &&
           (lineage->finished || lineage->command != chief->command);
}

static bool is_newer(const struct chief *chief, const struct lineage *lineage)
{
    const struct lineage *own = &chief->heirs.own;
    bool is_this_run = own->origin ? lineage->origin == own->origin : lineage->command == chief->command;
    return is_this_run && lineage->reign > own->reign && lineage->folder_id != own->folder_id &&
           !is_given_up(chief, lineage);
}

/* NULL if the chief's own is. */
static const struct server_folder *newest_folder(const struct chief *chief)
{
    const struct server_folder *newest = NULL;
    for (size_t i = 0; i < chief->heirs.joined.count; i++) {
        const struct server_folder *folder = &chief->heirs.joined.items[i];
        if (is_newer(chief, &folder->lineage) && (!newest || folder->lineage.reign > newest->lineage.reign))
            newest = folder;
    }
    return newest;
}

static bool is_here(const struct heirs *heirs, uint64_t folder_id)
{
    for (size_t i = 0; i < heirs->joined.count; i++)
        if (heirs->joined.items[i].server.folder_id == folder_id) return true;
    return folder_id == heirs->own.folder_id;
}

/* A server that may have a later reign than all that the chief can see; NULL if there is none. */
static const struct heir *missing_heir(const struct chief *chief)
{
    const struct heirs *heirs = &chief->heirs;
    if (heirs->own.heirs.count == 0 || is_given_up(chief, &heirs->own)) return NULL;
    const struct server_folder *newest = chief->loaded ? NULL : newest_folder(chief);
    const struct lineage *lineage = newest ? &newest->lineage : &heirs->own;
    for (size_t i = 0; i < lineage->heirs.count; i++)
        if (!is_here(heirs, lineage->heirs.items[i].folder_id)) return &lineage->heirs.items[i];
    return NULL;
}

static bool needs_catching_up(const struct newer_folder *newer, const struct server_folder *newest)
{
    return newest && newest->server.folder_id != newer->caught_up_with;
}

bool newer_folder_is_settled(const struct newer_folder *newer)
{
    const struct chief *chief = newer->chief;
    if (chief->loaded || chief->was_finished || chief->is_heir) return true;
    const struct server_folder *newest = newest_folder(chief);
    return !missing_heir(chief) && !needs_catching_up(newer, newest) &&
           (!newest || copies_find_mirror(&chief->copies, newest->link));
}

/* A program's workers fetch the result from their chief, which must therefore get it as any checkpoint. */
static bool end_if_finished(struct newer_folder *newer, const struct server_folder *folder)
{
    struct chief *chief = newer->chief;
    if (!folder->lineage.finished || folder->lineage.command != chief->command ||
        chief->settings->job.brought)
        return false;
    newer->finished_on = folder->server;
    coordinator_finish(chief->coordinator, monotonic_seconds());
    return true;
}

/* Before the first load */

static void begin_task(struct newer_folder *newer, void (*run)(struct work *), void (*done)(struct work *))
{
    newer->is_working = true;
    newer->task = (struct work){.run = run, .done = done};
    thread_pool_submit(newer->chief->disk.thread, &newer->task);
}

static void catch_up(struct work *task)
{
    struct newer_folder *newer = (struct newer_folder *)task;
    struct run_folder *folder = newer->chief->disk.folder;
    newer->succeeded =
        run_folder_take(folder, &newer->error) &&
        catch_up_with(run_folder_path(folder), newer->their_changes, newer->their_step, &newer->error);
}

static void after_catching_up(struct work *task)
{
    struct newer_folder *newer = (struct newer_folder *)task;
    newer->is_working = false;
    newer->caught_up_with = newer->succeeded ? newer->folder_id : 0;
    if (!newer->succeeded && !newer->chief->closing)
        coordinator_fail(newer->chief->coordinator, &newer->error, monotonic_seconds());
}

static void catch_up_once_greeted(struct newer_folder *newer, const struct server_folder *newest)
{
    const struct known_mirror *mirror = copies_find_mirror(&newer->chief->copies, newest->link);
    if (!mirror || !mirror->changes || newer->is_working) return;
    free(newer->their_changes);
    newer->their_changes = strdup(mirror->changes);
    if (!newer->their_changes) chief_abandon_for_memory(newer->chief);
    newer->their_step = mirror->newest.step;
    newer->folder_id = newest->server.folder_id;
    log_info("%s has led the job since, so it goes on from what %s holds", newest->server.name,
             newest->server.place);
    begin_task(newer, catch_up, after_catching_up);
}

static void look_for_list(struct work *task)
{
    struct newer_folder *newer = (struct newer_folder *)task;
    newer->list_is_gone = side_file_is_absent(run_folder_path(newer->chief->disk.folder), HEIRS_FILE);
}

static void after_looking(struct work *task)
{
    struct newer_folder *newer = (struct newer_folder *)task;
    struct chief *chief = newer->chief;
    newer->is_working = false;
    if (!newer->list_is_gone || chief->loaded || chief->closing) return;
    chief->heirs.own.heirs.count = 0;
    log_info("%s/" HEIRS_FILE " has been deleted, so the job goes on without those servers", chief->run_path);
}

/* Returns whether the chief has waited for --give-up-seconds. */
static bool wait_for(struct newer_folder *newer, const struct heir *heir, const struct error *why, double now)
{
    double limit = newer->chief->settings->cluster.give_up_seconds;
    if (newer->since == 0) newer->since = now;
    if (now - newer->since > SAY_WAITING_AFTER_SECONDS && newer->awaited != heir->folder_id) {
        newer->awaited = heir->folder_id;
        log_warning("%s", why->message);
    }
    return limit > 0 && now - newer->since > limit;
}

static void wait_before_loading(struct newer_folder *newer, const struct heir *heir, double now)
{
    struct chief *chief = newer->chief;
    struct error why;
    error_fail(&why,
               "%s may have taken the job over, so %s may hold later steps and changes than %s; start that "
               "server again, or delete %s/" HEIRS_FILE " to go on without them",
               heir->name, heir->place, chief->run_path, chief->run_path);
    if (wait_for(newer, heir, &why, now)) {
        coordinator_fail(chief->coordinator, &why, now);
    } else if (!newer->is_working && now - newer->looked_at > LOOK_EVERY_SECONDS) {
        newer->looked_at = now;
        begin_task(newer, look_for_list, after_looking);
    }
}

/* While it trains */

/* If an heir has taken the job to its end, nobody is left to tell this chief. */
static void watch_for_desertion(struct newer_folder *newer, const struct heir *heir, double now)
{
    struct chief *chief = newer->chief;
    if (!heir || !coordinator_possible_rival(chief->coordinator) ||
        !*coordinator_view(chief->coordinator).waiting_for) {
        newer->since = 0;
        newer->awaited = 0;
        return;
    }
    struct error why;
    error_fail(&why,
               "this chief cannot train, and %s may have taken the job over or even finished it; see `belfry "
               "status` on %s, or start that server again",
               heir->name, heir->place);
    if (!wait_for(newer, heir, &why, now)) return;
    chief->stop_cause = why;
    coordinator_stop(chief->coordinator, STOP_ALONE, now);
}

void newer_folder_advance(struct newer_folder *newer)
{
    struct chief *chief = newer->chief;
    if (chief->closing || chief->was_finished || coordinator_is_ending(chief->coordinator)) return;
    const struct heir *heir = missing_heir(chief);
    if (chief->loaded) {
        coordinator_await(chief->coordinator, NULL);
        watch_for_desertion(newer, heir, monotonic_seconds());
    } else if (!chief->is_heir) {
        const struct server_folder *newest = newest_folder(chief);
        coordinator_await(chief->coordinator, heir                             ? heir->name
                                              : newer_folder_is_settled(newer) ? NULL
                                                                               : newest->server.name);
        if (heir)
            wait_before_loading(newer, heir, monotonic_seconds());
        else if (newest && !end_if_finished(newer, newest) && needs_catching_up(newer, newest))
            catch_up_once_greeted(newer, newest);
    }
}

static bool lacks_changes(const struct chief *chief, const char *theirs)
{
    char *own = changes_format(&chief->changes, chief->copies.history.origin);
    bool lacks = catch_up_lacks_changes(own, theirs);
    free(own);
    return lacks;
}

/* Returns whether it has ended the job. */
static bool yields_to(struct newer_folder *newer, const struct server_folder *folder, const char *changes)
{
    struct chief *chief = newer->chief;
    if (!chief->heirs.is_kept || !is_newer(chief, &folder->lineage)) return false;
    bool has_finished = folder->lineage.finished && folder->lineage.command == chief->command;
    if (folder->overwrites || (!has_finished && !lacks_changes(chief, changes))) {
        heirs_outrank(&chief->heirs, folder);
        return false;
    }
    heirs_defer_to(&chief->heirs, folder);
    struct error why;
    error_fail(&why,
               "%s has led the job meanwhile, and %s has %s; start all processes again by the same commands, "
               "and they go on from there",
               folder->server.name, folder->server.place,
               has_finished ? "its end" : "a `belfry set` that this chief lacks");
    if (!end_if_finished(newer, folder)) coordinator_fail(chief->coordinator, &why, monotonic_seconds());
    return true;
}

bool newer_folder_on_link(struct newer_folder *newer, const struct link_event *event)
{
    if (!event_is(event, WIRE__ENVELOPE__BODY_FILE_OFFER)) return false;
    const struct server_folder *folder = heirs_find(&newer->chief->heirs, event->link);
    return folder && yields_to(newer, folder, event->message->file_offer->changes);
}

bool newer_folder_on_adopted(struct newer_folder *newer)
{
    const struct server_folder *newest = newest_folder(newer->chief);
    const struct known_mirror *mirror =
        newest ? copies_find_mirror(&newer->chief->copies, newest->link) : NULL;
    return mirror && yields_to(newer, newest, mirror->changes);
}

void newer_folder_on_other_chief(struct newer_folder *newer, const struct address *address)
{
    struct chief *chief = newer->chief;
    if (chief->loaded || chief->closing || chief->heirs.own.heirs.count == 0) return;
    char shown[ADDRESS_TEXT_BYTES];
    address_format(address, shown, sizeof shown);
    struct error why;
    error_usage(&why,
                "the job of %s goes on under its heir at %s, with other options than these; give the earlier "
                "ones to join it, or end it first with `belfry stop %s`",
                chief->run_path, shown, shown);
    chief_abandon(chief, &why);
}
