/* task_check.h: checks that what peers sent fits the job, before a device indexes memory with it. */
#pragma once
#include "worker/engine/devices.h"

/* Both accept NULL. */
bool batch_has_right_size(const struct plan *plan, const struct buffer *batch);
bool chunk_has_right_size(const struct plan *plan, uint32_t chunk, const struct buffer *values);

bool task_check(const struct plan *plan, const struct device_task *task, struct error *err);
