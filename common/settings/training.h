/* training.h: the part of a job that turns gradients into weights. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "common/settings/option.h"

enum { MAX_TOWERS = 4096 };

enum precision { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16, PRECISION_FP16 };

struct training_settings {
    int64_t batch;
    int64_t towers; /* 0 until resolved. */
    double epochs;  /* One of epochs and steps is given; the other is 0. */
    int64_t steps;
    int64_t seed;
    enum precision precision;
    double label_smoothing;
    double mixup; /* Beta's parameter; 0 turns it off. */
};

extern const struct option_group training_options;
