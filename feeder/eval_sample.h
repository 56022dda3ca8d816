/* eval_sample.h: the images that --eval-samples takes. */
#pragma once
#include "feeder/dataset.h"

/* Puts `count` images first that are evenly spaced through each class, in proportion to its size. */
bool eval_sample_put_first(struct split_index *split, size_t count, struct error *err);
