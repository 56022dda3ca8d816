/* run.h: what the chief keeps, measures and prints. None of it changes the weights after a given step. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "common/settings/option.h"

struct run_settings {
    char dir[OPTION_TEXT_BYTES]; /* Empty: under runs/, named after the job. */
    bool allow_changes, overwrite;
    double checkpoint_minutes; /* 0: never by the clock. */
    int64_t checkpoint_steps;
    int64_t max_skipped_steps; /* In a row, before the job stops. */
};

extern const struct option_group run_options;
