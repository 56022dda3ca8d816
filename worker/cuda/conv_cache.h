/* conv_cache.h: a device's one chosen plan for each shape and pass, since most layers repeat another's.
 * If the run's list of engines names one, that is used. Otherwise the first that runs is, or with --autotune
 * the fastest.
 */
#pragma once
#include "worker/cuda/conv_plan.h"
#include "worker/cuda/device.h"

/* The device owns the result. */
const struct conv_plan *conv_cache_find(struct device *device, const struct conv_shape *shape,
                                        enum conv_pass pass, struct error *err);
const char *conv_cache_engines(struct device *device);
void conv_cache_clear(struct device *device);
