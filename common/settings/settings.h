/* settings.h: everything that a user can set, as plain values that copy by assignment. */
#pragma once
#include <stdio.h>

#include "common/error.h"
#include "common/settings/cluster.h"
#include "common/settings/device.h"
#include "common/settings/run.h"
#include "common/settings/tool.h"
#include "common/settings/training.h"
#include "common/settings/watch.h"

/* The task declares options of its own. Their values lie in these blocks, which only the task can read. */
enum { TASK_JOB_BYTES = 24 * OPTION_TEXT_BYTES, TASK_LOCAL_BYTES = 4 * OPTION_TEXT_BYTES };

/* Everything that decides the result. */
struct job {
    bool brought; /* A program brings it through libbelfry, so the built-in task's options are no part of it.
                   */
    struct training_settings training;
    _Alignas(max_align_t) unsigned char task[TASK_JOB_BYTES];
};

/* Where a value came from, weakest first. */
enum source { SOURCE_DEFAULT, SOURCE_RECIPE, SOURCE_VARIABLE, SOURCE_FLAG };

struct settings {
    struct job job;
    struct run_settings run;
    struct cluster_settings cluster;
    struct watch_settings watch;
    struct device_settings device;
    struct tool_settings tool;
    _Alignas(max_align_t) unsigned char task[TASK_LOCAL_BYTES];
    char **arguments; /* What was not an option; points into argv. */
    int argument_count;
    uint8_t sources[MAX_OPTIONS]; /* enum source, for each row of the table. */
};

/* Replaces the table, which at first has only the options of every task. Call it before anything else here,
 * and before other threads start. Borrows the table. */
void settings_declare(const struct option_table *declared);

void settings_init(struct settings *settings);

/* Sets one option from text, as its flag would. */
bool settings_set(struct settings *settings, const char *name, const char *value, struct error *err);

/* False for an option that means nothing with the others, as --betas with --optimizer lars. */
bool settings_has_effect(const struct settings *settings, const char *name);

/* Whether a flag, a variable, a recipe or settings_set gave the option. */
bool settings_given(const struct settings *settings, const char *name);

/* Whether any option that describes a job was given, or a recipe. */
bool settings_describe_job(const struct settings *settings);

/* Defaults, then the recipe, then variables, then flags. `argv` starts after the command's name, and its
 * arguments are moved to the front. For `ps` and `host`, cluster.join stays set only if the
 * server is not to start as the chief. */
bool settings_parse(struct settings *settings, enum command command, int argc, char **argv,
                    struct error *err);

/* Reads further flags, which yield to the flags and variables that are there, as a recipe does. */
bool settings_add_weaker(struct settings *settings, enum command command, int argc, char **argv,
                         struct error *err);

/* Flags that hand a child `command` whatever was given and it takes; a `ps` with --join takes no job.
 * With several commands' bits, what all of them take. One malloc block that ends with NULL. */
char **settings_to_flags(const struct settings *settings, enum command command);
/* Removes the options' variables from the environment, so that a child sees its flags alone. */
void settings_clear_variables(void);

/* The given options by which a chief runs a job, as a JSON object for the caller to free: all but those of
 * the job itself, of its own folder and of its own process. NULL when memory is short. */
char *settings_of_chief(const struct settings *settings);
/* Takes the options of such an object, unless they were given here too. */
bool settings_inherit(struct settings *settings, const char *text, struct error *err);

/* The options that `command` takes, by group, for --help-all. */
void settings_print_help(FILE *out, enum command command);
/* A topic is the name of one such group. Printing one returns false if the command has no such topic. */
void settings_print_topics(FILE *out, enum command command);
bool settings_print_topic(FILE *out, enum command command, const char *wanted);
/* docs/options.md. */
void settings_print_reference(FILE *out);

/* A job as a JSON object keyed by option names, equal text for equal jobs. The caller frees it. */
char *job_to_json(const struct job *job);
/* Checks every value, since the text may come from a peer or a file. Absent keys take their defaults. */
bool job_from_json(struct job *job, const char *text, struct error *err);

/* Appends "lr 0.1 -> 0.05" to `list` for each option that decides the result and differs. */
void job_list_changes(const struct job *old, const struct job *new, char *list, size_t capacity);
/* Whether two jobs look for their data in the same places. Never so for jobs that programs bring. */
bool job_has_same_data_paths(const struct job *a, const struct job *b);
/* The places that the user has given, as a JSON object for the caller to free. NULL when memory is short. */
char *settings_data_paths(const struct settings *settings);
/* Whether the job agrees with each place in such an object. */
bool job_has_data_paths(const struct job *job, const char *paths);
/* Of the options that decide the result. */
uint64_t job_digest(const struct job *job);
