/* model.h: the part of a job that chooses the network and where it starts from. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "common/settings/option.h"

struct model_settings {
    char name[OPTION_TEXT_BYTES];
    char weights[OPTION_TEXT_BYTES]; /* Empty: initialise from the seed. */
    int64_t num_classes;             /* 0 until the data settles it. */
    bool zero_init_residual;
};

extern const struct option_group model_options;
