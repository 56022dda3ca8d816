/* output_file.h: the file that --out names. It replaces another only if the two are equal, or with
 * --overwrite. */
#pragma once
#include "common/durable_file.h"

/* Fails if `path` is the file `input`, which the command reads. */
bool output_spare_input(const char *path, const char *input, struct error *err);

/* Refuses what not even --overwrite replaces: a folder, a device, and the names that a run's folder uses.
 * The new file gets the permissions of the one that it replaces. */
bool output_begin(struct durable_file *file, const char *path, struct error *err);

/* Once all is written: whether the file may take its name. A failure discards it. */
bool output_check(struct durable_file *file, bool overwrite, struct error *err);
/* Checks, and gives the file its name. */
bool output_finish(struct durable_file *file, bool overwrite, struct error *err);

/* Fills `err` with the refusal to replace `path`, and returns false. */
bool error_output_exists(struct error *err, const char *path);
