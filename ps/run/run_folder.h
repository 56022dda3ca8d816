/* run_folder.h: a run's files. Every call may block on the disk; use from one thread at a time. */
#pragma once
#include <limits.h>

#include "ps/run/history.h"
#include "ps/run/records.h"
#include "ps/run/side_files.h"
#include "ps/run/snapshot.h"

struct run_folder;

/* Makes and claims settings->run.dir, or the default for the job. Refuses one that a live chief holds, or
 * where other files are in the way. Changes no earlier run. Borrows `settings`, and gives them the defaults
 * that the folder's run began with. */
struct run_folder *run_folder_open(struct settings *settings, const struct task *task, struct error *err);
/* The same for an heir, which reads no checkpoint for that. Takes the texts that run_folder_defaults and
 * run_folder_briefing gave the earlier chief. */
struct run_folder *run_folder_inherit(struct settings *settings, const struct task *task, char *defaults,
                                      char *briefing, struct error *err);
/* Makes it a server's folder, if it is still this chief's. Only run_folder_close may follow. */
bool run_folder_resign(struct run_folder *folder, struct error *err);
void run_folder_close(struct run_folder *folder);
const char *run_folder_path(const struct run_folder *folder);
/* The engines that the run had when the folder was opened; empty if it had none. */
const char *run_folder_engines(const struct run_folder *folder);
/* Likewise the fingerprint of its data; 0 if it had none, is to be discarded, or had other paths. */
uint64_t run_folder_data_fingerprint(const struct run_folder *folder);
const char *run_folder_defaults(const struct run_folder *folder); /* The record for its checkpoints. */
/* What the task wants feeders to know before they open the data; may be NULL. */
const char *run_folder_briefing(const struct run_folder *folder);

/* Call once, before the first load. It reads no file, and may overlap with the checks of the claim. An
 * heir gives the job as it has been settled before, and any other chief NULL. */
struct settled_job *run_folder_settle(struct run_folder *folder, const struct job *inherited,
                                      const struct dataset_info *data, struct error *err);

/* Whether another chief has taken the folder. */
bool run_folder_lost(struct run_folder *folder);
/* Fails if so. Every write begins with this. */
bool run_folder_check_claim(struct run_folder *folder, struct error *err);
/* The same for a write before the first load. A silent chief keeps the folder until this or that load. */
bool run_folder_take(struct run_folder *folder, struct error *err);

/* Whether this very job had ended here when the folder was opened, with its final model on disk. */
bool run_folder_finished(const struct run_folder *folder);

/* The newest valid checkpoint, after naming damaged ones; with none, the initial state from the seed or
 * --weights. Refuses a changed job or data set unless allowed. The first call applies --overwrite, once
 * it has the state. Cuts the metrics back to that state. The chunks are still to be read (state_source.h). */
struct snapshot *run_folder_load(struct run_folder *folder, const struct settled_job *settled,
                                 struct error *err);
/* After a load: whether it deleted what the folder held, and the run's history, with the turns that its
 * live changes have yet to bring. */
bool run_folder_discarded(const struct run_folder *folder);
const struct run_history *run_folder_history(const struct run_folder *folder);

/* For the memo, after a load or an adoption. The caller frees it. NULL when memory is short. */
char *run_folder_notes(const struct run_folder *folder);

struct adopted_folder {
    bool is_behind;      /* The folder has a later checkpoint than the run's step, and is left as it was. */
    uint64_t logged;     /* The position that its log has reached. The caller logs the records after that. */
    uint64_t saved_step; /* Of its newest checkpoint; or 0. */
};

/* In place of a load, when the shards hold the state: brings the folder up to date with their run. `adopted`
 * starts as zeros. */
bool run_folder_adopt(struct run_folder *folder, const struct settled_job *settled,
                      const struct inherited_run *run, struct adopted_folder *adopted, struct error *err);

/* Replaces changes.jsonl. */
bool run_folder_write_changes(struct run_folder *folder, const char *text, struct error *err);

/* Writes checkpoint-<step>.safetensors, then prunes older ones. A failure leaves them all. If the state
 * was the best so far, it is held, and written after the next checkpoint that succeeds.
 *
 * A state may come as windows, in order. A failure or a load drops those so far, and the best is not held. */
bool run_folder_save(struct run_folder *folder, const struct settled_job *settled,
                     const struct snapshot *snapshot, struct error *err);
/* Writes model.safetensors, from the snapshot that has just been saved. */
bool run_folder_save_model(struct run_folder *folder, const struct settled_job *settled,
                           const struct snapshot *snapshot, struct error *err);

/* After a load: warns if the newest checkpoint or the metrics have been deleted, and puts the metrics back.
 */
void run_folder_notice_deletions(struct run_folder *folder);
/* Once the claim is lost: a path to the folder, even if it was renamed. False if another chief has it. */
bool run_folder_find_abandoned(const struct run_folder *folder, char path[PATH_MAX]);

/* Whether metrics.jsonl lacks some of the run's steps so far. */
bool run_folder_log_has_gap(const struct run_folder *folder);
/* Takes those from a server's log that log_copy_write has put into the folder, if it is this run's. Then
 * deletes that. */
bool run_folder_fill_log(struct run_folder *folder, struct error *err);

/* One flushed line each in metrics.jsonl. A failure leaves no partial line. */
bool run_folder_log_step(struct run_folder *folder, const struct settled_job *settled,
                         const struct step_record *record, struct error *err);
bool run_folder_log_eval(struct run_folder *folder, const struct settled_job *settled,
                         const struct eval_record *record, struct error *err);
