/* cache.h: one model's folder in Hugging Face's cache, models--OWNER--NAME. It holds:
 *
 *   blobs/HASH               each file's content
 *   snapshots/COMMIT/FILE    a link to the blob
 *   .no_exist/COMMIT/FILE    empty, for a file that the commit lacks
 *   refs/REVISION            the commit that a branch or tag had when it was last fetched */
#pragma once
#include "vision/hub/request.h"

enum { HUB_WORD_BYTES = 97 };

struct hub_model {
    char owner[HUB_WORD_BYTES], name[HUB_WORD_BYTES], revision[HUB_WORD_BYTES];
    struct hub_environment environment;
};

/* The snapshot's folder for the model's revision, if the cache knows its commit. It may not exist. */
bool cache_snapshot(const struct hub_model *model, char folder[PATH_MAX]);

/* Whether that snapshot has the file, or is known to lack it. */
bool cache_knows(const struct hub_model *model, const char *name);
void cache_note_absence(const struct hub_model *model, const char *commit, const char *name);

/* Puts the file into its commit's snapshot as `name`. Downloads it from `path` at the endpoint, unless the
 * cache has an intact copy. */
bool cache_add(const struct hub_model *model, const char *name, const struct hub_file *file, const char *path,
               struct error *err);

/* Makes the model's revision stand for this commit. */
bool cache_set_commit(const struct hub_model *model, const char *commit, struct error *err);
