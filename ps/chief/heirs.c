#include "ps/chief/heirs.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/json_text.h"
#include "common/log.h"
#include "common/util.h"
#include "ps/chief/state.h"

/* A takeover adds 1 to the reign. A start from a checkpoint adds this much, and so outranks whatever the
 * heirs have done that the user chose to go on without. */
enum { REIGNS_FOR_A_START = 1000000 };

void heirs_free(struct heirs *heirs)
{
    for (size_t i = 0; i < heirs->joined.count; i++) lineage_free(&heirs->joined.items[i].lineage);
    free(heirs->joined.items);
    lineage_free(&heirs->own);
    free(heirs->notes);
}

uint64_t heirs_digest_command(const struct settings *settings)
{
    char *job = job_to_json(&settings->job);
    const double ends[] = {settings->run.target_accuracy, (double)settings->run.patience};
    uint64_t digest = job ? XXH3_64bits_withSeed(job, strlen(job), XXH3_64bits(ends, sizeof ends)) : 0;
    free(job);
    return digest;
}

/* Writing */

static struct heir *find_listed(const struct lineage *lineage, uint64_t folder_id)
{
    for (size_t i = 0; i < lineage->heirs.count; i++)
        if (lineage->heirs.items[i].folder_id == folder_id) return &lineage->heirs.items[i];
    return NULL;
}

/* The disk thread gets a copy, since the list may change meanwhile. */
static void write_lineage(struct heirs *heirs)
{
    struct disk_work work = {.action = DISK_WRITE_LINEAGE};
    if (!lineage_copy(&work.lineage, &heirs->own)) chief_abandon_for_memory(heirs->chief);
    heirs->is_due = false;
    heirs->is_writing = true;
    chief_submit(heirs->chief, work);
}

static void write_if_due(struct heirs *heirs)
{
    if (heirs->is_due && !heirs->is_writing && !heirs->chief->closing) write_lineage(heirs);
}

void heirs_on_written(struct heirs *heirs, const struct disk_work *work)
{
    heirs->is_writing = false;
    if (!work->succeeded && !heirs->is_failing)
        log_warning("%s. Until that works, no further server can become the heir", work->error.message);
    heirs->is_failing = !work->succeeded;
    heirs->is_due |= heirs->is_failing;
    if (heirs->is_failing) return;
    for (size_t i = 0; i < heirs->joined.count; i++) {
        struct server_folder *folder = &heirs->joined.items[i];
        if (!folder->awaits_listing || !find_listed(&work->lineage, folder->server.folder_id)) continue;
        folder->awaits_listing = false;
        coordinator_on_log_copied(heirs->chief->coordinator, folder->link, true, folder->copied_log,
                                  monotonic_seconds());
    }
    write_if_due(heirs);
}

/* The reign */

void heirs_set_notes(struct heirs *heirs, const char *notes)
{
    json_t *object = json_loads(notes, 0, NULL);
    json_object_set_new(object, "reign", json_integer((json_int_t)heirs->own.reign));
    char *text = object ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    if (!text) chief_abandon_for_memory(heirs->chief);
    free(heirs->notes);
    heirs->notes = text;
    coordinator_set_notes(heirs->chief->coordinator, text);
}

void heirs_on_adopting(struct heirs *heirs, const char *notes)
{
    json_t *object = json_loads(notes, 0, NULL);
    uint64_t reign = (uint64_t)json_integer_value(json_object_get(object, "reign"));
    heirs->adopted_from = MIN_OF(reign, MAX_REIGN);
    json_decref(object);
}

static uint64_t next_reign(const struct heirs *heirs, bool is_adopted)
{
    uint64_t last = heirs->own.reign;
    if (is_adopted)
        return last == heirs->adopted_from && !heirs->chief->is_heir ? MAX_OF(last, 1)
                                                                     : MAX_OF(last, heirs->adopted_from) + 1;
    for (size_t i = 0; i < heirs->joined.count; i++)
        last = MAX_OF(last, heirs->joined.items[i].lineage.reign);
    return last ? last + REIGNS_FOR_A_START : 1;
}

void heirs_on_run_taken(struct heirs *heirs, bool is_adopted)
{
    const struct chief *chief = heirs->chief;
    struct lineage *own = &heirs->own;
    if (chief->was_finished || (heirs->is_kept && !is_adopted)) return;
    heirs->is_kept = chief->settings->cluster.replicas > 1 || own->reign;
    if (!heirs->is_kept) return;
    own->reign = next_reign(heirs, is_adopted);
    if (!own->folder_id) own->folder_id = chief->address.identity;
    own->origin = chief->copies.history.origin;
    own->command = chief->command;
    own->finished = false;
    if (!is_adopted) own->heirs.count = 0;
    heirs->is_due = true;
    write_if_due(heirs);
}

void heirs_outrank(struct heirs *heirs, const struct server_folder *folder)
{
    heirs->own.reign = folder->lineage.reign + 1;
    heirs->is_due = true;
    write_if_due(heirs);
    heirs_set_notes(heirs, heirs->notes);
}

/* The list */

static void list(struct heirs *heirs, const struct heir *server)
{
    struct heir *listed = find_listed(&heirs->own, server->folder_id);
    if (listed && listed->identity == server->identity) return;
    if (listed)
        *listed = *server;
    else if (!VECTOR_PUSH(&heirs->own.heirs, *server))
        chief_abandon_for_memory(heirs->chief);
    heirs->is_due = true;
}

void heirs_defer_to(struct heirs *heirs, const struct server_folder *folder)
{
    list(heirs, &folder->server);
    heirs->defers = true;
}

static void strike_off_harmless(struct heirs *heirs)
{
    struct lineage *own = &heirs->own;
    for (size_t i = own->heirs.count; !heirs->defers && i-- > 0;) {
        if (coordinator_may_be_succeeded_by(heirs->chief->coordinator, own->heirs.items[i].identity))
            continue;
        VECTOR_REMOVE(&own->heirs, i);
        heirs->is_due = true;
    }
}

struct server_folder *heirs_find(const struct heirs *heirs, link_id link)
{
    for (size_t i = 0; i < heirs->joined.count; i++)
        if (heirs->joined.items[i].link == link) return &heirs->joined.items[i];
    return NULL;
}

static void on_join(struct heirs *heirs, link_id link, const Wire__Join *join)
{
    struct folder_report report = {0};
    struct address address;
    if (!folder_report_parse(&report, join->folder) || !address_from_wire(&address, join->address)) {
        lineage_free(&report.lineage);
        return;
    }
    struct server_folder folder = {
        .link = link,
        .server = {.folder_id = report.lineage.folder_id, .identity = address.identity},
        .lineage = report.lineage,
        .overwrites = report.overwrites};
    if (!*address.host) strcpy(address.host, "127.0.0.1");
    address_format(&address, folder.server.address, sizeof folder.server.address);
    copy_text(folder.server.name, sizeof folder.server.name, join->name);
    snprintf(folder.server.place, sizeof folder.server.place, "%.120s:%.380s", join->host_name, report.path);
    if (!VECTOR_PUSH(&heirs->joined, folder)) chief_abandon_for_memory(heirs->chief);
}

void heirs_on_link(struct heirs *heirs, const struct link_event *event)
{
    struct server_folder *known = heirs_find(heirs, event->link);
    if (known && event->kind == LINK_DOWN) {
        lineage_free(&known->lineage);
        VECTOR_REMOVE(&heirs->joined, known - heirs->joined.items);
    } else if (!known && event_is(event, WIRE__ENVELOPE__BODY_JOIN)) {
        on_join(heirs, event->link, event->message->join);
    }
}

void heirs_on_log_copied(struct heirs *heirs, link_id link, bool is_shared, uint64_t position)
{
    struct server_folder *folder = heirs_find(heirs, link);
    if (folder && !is_shared && heirs->is_kept) {
        folder->awaits_listing |=
            !find_listed(&heirs->own, folder->server.folder_id) || heirs->is_writing || heirs->is_due;
        folder->copied_log = position;
        list(heirs, &folder->server);
        write_if_due(heirs);
        if (folder->awaits_listing) return;
    }
    coordinator_on_log_copied(heirs->chief->coordinator, link, true, position, monotonic_seconds());
}

void heirs_on_tick(struct heirs *heirs)
{
    if (!heirs->is_kept) return;
    strike_off_harmless(heirs);
    write_if_due(heirs);
}

void heirs_on_exit(struct heirs *heirs, bool has_finished)
{
    if (!heirs->is_kept) return;
    strike_off_harmless(heirs);
    heirs->own.finished = has_finished;
    if (has_finished) heirs->own.heirs.count = 0;
    write_lineage(heirs);
}
