/* table.h: all groups of options as one table, and how its rows are assigned. Private to this folder. */
#pragma once
#include "common/settings/settings.h"
#include "common/settings/value.h"

enum { OPTION_NAME_BYTES = 80 };

const struct option_table *table_in_use(void);

/* Both return NULL past the end. */
const struct option_group *table_group(size_t index);
const struct option *table_row(size_t row);

/* Whether the option is one that describes this job. */
bool option_is_of_job(const struct option *option, const struct job *job);
/* Whether it is one of a job's options, or the recipe that stands for them. */
bool option_describes_job(const struct option *option);
/* The commands that take it. Beside those in its row, `host` takes all that `train` does, and `run` all that
 * `train` hands its chief, apart from the job. */
unsigned option_commands(const struct option *option);
/* NULL if it always means something. */
const char *option_only_with(const struct option *option);

/* NULL if there is none. */
const struct option *table_find(const char *name);
/* The name nearest to `typed` among the options that any of `commands` takes; NULL if none is near. */
const char *table_nearest(const char *typed, unsigned commands);
/* Why a name that other tools know is refused here; NULL for any other name. */
const char *table_refusal(const char *name);

enum source setting_source(const struct settings *settings, const struct option *option);
void setting_format(const struct settings *settings, const struct option *option,
                    char text[OPTION_TEXT_BYTES]);
void setting_reset(struct settings *settings, const struct option *option);
/* Does nothing if a stronger source has set the option or a rival. Errors spell its name as `source` does. */
bool setting_assign(struct settings *settings, const struct option *option, const char *text,
                    enum source source, struct error *err);

/* "--lr", "BELFRY_LR" or "lr". */
struct spelling {
    char text[96];
};
struct spelling option_spelling(const char *name, enum source source);
bool options_are_rivals(const struct option *a, const struct option *b);
