/* batch_key.h: names the data of one tower or one evaluation slice. */
#pragma once
#include <stdint.h>

enum split { SPLIT_TRAIN, SPLIT_VAL };

/* One tower of one training step (counted from 1), or one evaluation slice (step 0). */
struct batch_key {
    enum split split;
    uint64_t step;
    uint32_t unit;
};
