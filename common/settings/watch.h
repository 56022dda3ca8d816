/* watch.h: ways to see what a job is doing. */
#pragma once
#include <stdbool.h>

#include "common/settings/option.h"

struct watch_settings {
    bool tensorboard;
    char http[OPTION_TEXT_BYTES];
    double trace_steps[2]; /* The first and the last; 0 for none. */
    bool watch;
    char probe[OPTION_TEXT_BYTES];
};

extern const struct option_group watch_options;
