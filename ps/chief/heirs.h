/* heirs.h: keeps the run folder's lineage (ps/run/lineage.h) while this chief works there.
 *
 * It numbers the chief's reign, and lists each server that may follow it in another folder. It also knows
 * what the joined servers have reported of their folders, which newer_folder.h goes by.
 *
 * What always holds
 *   - A server with a folder of its own is on the list, on disk, before it can be named the heir.
 *   - It stays there until it can take over no longer: it has left in good order, or it is lost and the
 *     council has no doubt about it. */
#pragma once
#include "common/net/link.h"
#include "common/settings/settings.h"
#include "ps/run/lineage.h"

struct chief;
struct disk_work;

/* What a joined server has reported of its folder. */
struct server_folder {
    link_id link;
    struct heir server;
    struct lineage lineage; /* As it was when the server started, or ceased to be the chief. */
    bool overwrites;
    bool awaits_listing; /* It has the whole log up to `copied_log`, and the coordinator has yet to hear. */
    uint64_t copied_log;
};

/* Starts as zeros, but for `chief` and `own`. */
struct heirs {
    struct chief *chief;
    struct lineage own;
    VECTOR(struct server_folder) joined;
    bool is_kept;          /* This chief's reign has begun, and the run has a lineage. */
    bool defers;           /* To a newer folder. The list then stays as it is. */
    uint64_t adopted_from; /* The reign that made the memo which it adopted last. */
    char *notes;           /* As the run folder last gave them. */

    bool is_due; /* `own` has changed since it was last written. */
    bool is_writing, is_failing;
};

void heirs_free(struct heirs *heirs);
/* For lineage.command. */
uint64_t heirs_digest_command(const struct settings *settings);

/* Gives the run folder's notes to the coordinator, with the reign added for the next chief. */
void heirs_set_notes(struct heirs *heirs, const char *notes);
void heirs_on_adopting(struct heirs *heirs, const char *notes);
/* After each load or adoption, before its notes are set. */
void heirs_on_run_taken(struct heirs *heirs, bool is_adopted);
/* Puts this reign after that of a server's folder which has nothing to add to the run. */
void heirs_outrank(struct heirs *heirs, const struct server_folder *folder);
/* Lists a server whose folder is newer, so that the next chief in this folder waits for it. */
void heirs_defer_to(struct heirs *heirs, const struct server_folder *folder);

struct server_folder *heirs_find(const struct heirs *heirs, link_id link); /* NULL if there is none. */
void heirs_on_link(struct heirs *heirs, const struct link_event *event);
/* Passes it on to coordinator_on_log_copied, once the server is listed. */
void heirs_on_log_copied(struct heirs *heirs, link_id link, bool is_shared, uint64_t position);
void heirs_on_written(struct heirs *heirs, const struct disk_work *work); /* After DISK_WRITE_LINEAGE. */
void heirs_on_tick(struct heirs *heirs);
/* Just before the folder is closed. */
void heirs_on_exit(struct heirs *heirs, bool has_finished);
