/* settings.h: everything that a user can set, as plain values that copy by assignment. */
#pragma once
#include "common/error.h"
#include "common/settings/cluster.h"
#include "common/settings/data.h"
#include "common/settings/device.h"
#include "common/settings/model.h"
#include "common/settings/run.h"
#include "common/settings/tool.h"
#include "common/settings/training.h"

/* Everything that decides the result. */
struct job {
    struct model_settings model;
    struct data_settings data;
    struct training_settings training;
};

struct settings {
    struct job job;
    struct run_settings run;
    struct cluster_settings cluster;
    struct device_settings device;
    struct feeder_settings feeder;
    struct tool_settings tool;
    char **arguments; /* What was not an option; points into argv. */
    int argument_count;
};

void settings_init(struct settings *settings);

/* Sets one option from text, as its flag would. */
bool settings_set(struct settings *settings, const char *name, const char *value, struct error *err);

/* Whether a flag, a variable, a recipe or settings_set gave the option. */
bool settings_given(const struct settings *settings, const char *name);

/* Defaults, then the recipe, then variables, then flags. `argv` starts after the command's name. */
bool settings_parse(struct settings *settings, enum command command, int argc, char **argv,
                    struct error *err);

/* Flags that hand a child `command` whatever was given and it takes. One malloc block that ends with NULL. */
char **settings_to_flags(const struct settings *settings, enum command command);

/* A job as a JSON object keyed by option names, equal text for equal jobs. The caller frees it. */
char *job_to_json(const struct job *job);
/* Checks every value, since the text may come from a peer or a file. Absent keys take their defaults. */
bool job_from_json(struct job *job, const char *text, struct error *err);
