/* conv_cache.h: a GPU's one chosen plan for each shape and pass, since most layers repeat another's. */
#pragma once
#include "worker/cuda/conv_plan.h"
#include "worker/cuda/device.h"

/* The device owns the result. */
const struct conv_plan *conv_cache_find(struct device *device, const struct conv_shape *shape,
                                        enum conv_pass pass, struct error *err);
void conv_cache_clear(struct device *device);
