/* run_files.h: tells a run's own files from other files of the same names, by their content.
 * A file that cannot be read is neither, and makes the call fail. */
#pragma once
#include "ps/run/history.h"
#include "ps/run/side_files.h"
#include "ps/run/task.h"

/* Fails if a file that no run wrote has a name that this job would write. */
bool run_files_check(const char *folder, const struct settings *settings, struct error *err);
/* The same for the files that a server writes in its folder of copies. `overwrite` deletes them instead. */
bool run_files_check_copies(const char *folder, bool overwrite, struct error *err);
/* For a folder without checkpoints: fails if it has logs, unless they are this job's. */
bool run_files_check_logs(const char *folder, const struct settled_job *settled, struct error *err);
/* For a run that goes on from `step`: fails if the metrics, event files or live changes are another run's.
 * `overwrite` deletes those instead. */
bool run_files_check_records(const char *folder, const struct run_history *history, uint64_t step,
                             bool overwrite, struct error *err);
/* For commands that write a file of their own: fails if `path` is in a run's folder, under a name that the
 * run uses. */
bool run_files_spare(const char *path, struct error *err);
/* Whether a chief has written its metrics there. */
bool is_run_folder(const char *folder, bool *answer, struct error *err);

/* What --overwrite does. The first deletes the files that run_files_check objects to, and the second the
 * folder's run too. */
bool run_files_remove_foreign(const char *folder, const struct settings *settings, struct error *err);
bool run_files_remove_all(const char *folder, const struct settings *settings, struct error *err);

/* Deletes what interrupted writers of a run's files left behind. A writer that lives on then fails to rename.
 */
void run_files_remove_partial(const char *folder);

/* Before a run writes the state of `step`: renames a model.safetensors that holds another state, to
 * model-STEP.safetensors, and deletes the report on it. */
bool run_files_retire_model(const char *folder, const struct run_history *history, uint64_t step,
                            struct error *err);
