/* changes.h: what `belfry set` has changed in a run, and from which step. */
#pragma once
#include "common/error.h"
#include "common/vector.h"
#include "ps/run/side_files.h"

/* All that is in force from `step` on. */
struct change {
    uint64_t step;
    double rate;  /* Negative: the schedule's. */
    double scale; /* Multiplies whichever it is. */
};

/* Zeros make an empty one. */
struct changes {
    VECTOR(struct change) list; /* By step. */
};

/* Replaces the list with that of a file's text, which may be NULL. */
bool changes_parse(struct changes *changes, const char *text, struct error *err);
/* Likewise with that of a folder's changes.jsonl. Blocks. */
bool changes_read(struct changes *changes, const char *folder, struct error *err);
/* Each line names the run by its origin. The caller frees the text. NULL when memory is short. */
char *changes_format(const struct changes *changes, uint64_t origin);

/* Appends what the "KEY=VALUE" words make of the last change, from `earliest_step` or after all earlier ones.
 */
bool changes_add(struct changes *changes, char *const *words, size_t count, uint64_t earliest_step,
                 struct error *err);

struct change changes_at(const struct changes *changes, uint64_t step);
