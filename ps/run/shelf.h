/* shelf.h: the checkpoint files of a folder, whether a chief's or a shard's copy: finding and pruning them.
 */
#pragma once
#include <limits.h>

#include "ps/run/checkpoint.h"

void shelf_path(const char *folder, uint64_t step, char path[PATH_MAX]);

/* Opens the newest sound checkpoint into `newest`, which is NULL if there is none. Each damaged one on the
 * way is named in the log and renamed to *.damaged. Fails on one that may be sound but cannot be read here.
 */
bool shelf_open_newest(const char *folder, struct checkpoint **newest, struct error *err);

/* The metadata of the newest checkpoint whose header can be read, unchecked; NULL if there is none. */
json_t *shelf_peek_newest(const char *folder);

/* The file of the best evaluation so far, or else the newest file. Neither is checked. */
bool shelf_find(const char *folder, bool best, char path[PATH_MAX], struct error *err);

/* Deletes all but the last N, one for every H hours, and the one that the newest calls the best. */
void shelf_prune(const char *folder, const struct run_settings *run);

/* Deletes every checkpoint, damaged ones too. */
bool shelf_clear(const char *folder, struct error *err);
/* Deletes what interrupted writers of a run's files left behind. A writer that lives on then fails to rename.
 */
void shelf_remove_partial_files(const char *folder);
