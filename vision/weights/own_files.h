/* own_files.h: the files of weights that Belfry writes. weights.h declares the writing. */
#pragma once
#include "vision/weights/weights.h"

#define COUNTER_SUFFIX ".num_batches_tracked"

/* Reads back what weights_describe has stated. */
bool weights_read_own_metadata(struct weights *weights, struct error *err);
