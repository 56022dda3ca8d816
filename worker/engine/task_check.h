/* task_check.h: whether what peers sent fits the job, before a device indexes memory with it. */
#pragma once
#include "worker/engine/devices.h"

/* Both accept NULL. */
bool batch_is_whole(const struct plan *plan, const struct buffer *batch);
bool chunk_is_whole(const struct plan *plan, uint32_t chunk, const struct buffer *values);

bool task_check(const struct plan *plan, const struct device_task *task, struct error *err);
