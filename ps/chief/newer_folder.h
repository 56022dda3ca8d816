/* newer_folder.h: keeps a chief from going on in its own folder while a server's holds a later reign of the
 * run (ps/run/lineage.h).
 *
 * Before its first load, the chief takes the lineage with the latest reign, its own or a joined server's, and
 * waits for the heirs that this lists. It does not wait if the user has deleted its own list. If the latest
 * is then a server's:
 * - and that has finished this very job, the chief says so and ends;
 * - otherwise the run folder takes that server's live changes (ps/run/catch_up.h). Its checkpoint and its log
 *   follow as any server's do (copies.h, log_mender.h).
 *
 * A chief that was only frozen or cut off may meet such a server while it trains. If the server has finished
 * the job, or knows of a change that the chief does not, the chief ends, and leaves the rest to its next
 * start. Otherwise both have computed the same, and it goes on. */
#pragma once
#include "common/thread_pool.h"
#include "ps/chief/heirs.h"

/* Starts as zeros, but for `chief`. */
struct newer_folder {
    struct work task; /* One at a time. */
    struct chief *chief;
    uint64_t awaited;        /* The folder whose server the chief last said that it waits for; or 0. */
    double since, looked_at; /* For that wait. */
    uint64_t caught_up_with; /* A folder; or 0. */
    struct heir finished_on; /* Zeros unless the job has finished elsewhere. */
    bool is_working;

    /* The disk task's. */
    uint64_t folder_id, their_step;
    char *their_changes;
    bool succeeded, list_is_gone;
    struct error error;
};

void newer_folder_free(struct newer_folder *newer);

/* After heirs_on_link, and before any other part has the event. Returns whether it concerns nobody else. */
bool newer_folder_on_link(struct newer_folder *newer, const struct link_event *event);
/* The servers' state may be older than a folder that has joined. Returns whether that has ended the job. */
bool newer_folder_on_adopted(struct newer_folder *newer);
/* Holds the coordinator's first load back or lets it go, and ends the job if that is due. Call it before the
 * coordinator has an event. */
void newer_folder_advance(struct newer_folder *newer);
/* Whether the run folder and the joined servers are all that the first load needs. */
bool newer_folder_is_settled(const struct newer_folder *newer);
/* A chief of another job has called, which takes this one for its predecessor. */
void newer_folder_on_other_chief(struct newer_folder *newer, const struct address *address);
