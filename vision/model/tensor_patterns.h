/* tensor_patterns.h: options that choose tensors by their names. */
#pragma once
#include "common/layout/layout.h"
#include "vision/options/options.h"

/* For --freeze and --skip-tensors, whose patterns name a tensor, or a module and so all tensors within it. */
bool pattern_names_tensor(const char *pattern, const char *name);

/* Applies --lr-factors, --weight-decays and --clamp to a description's tensors. One whose rate or decay
 * changes gets a group of its own, so the groups need room for one more for each tensor. */
bool tensor_patterns_apply(struct layout *description, const struct vision_training *options,
                           struct error *err);
