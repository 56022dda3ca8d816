/* gpu_weights.h: the newest weights on one GPU, packed, for all the devices that are open on it.
 *
 * A layer is packed as soon as its chunks have arrived, which is mostly during the backward pass of the step
 * before. Each device computes on a private copy, which this does not disturb, and refreshes that from here
 * when its next step begins.
 *
 * Any of the GPU's devices may call, each on its thread. The work goes on the caller's QUEUE_IN, after that
 * of the call before. A failure sticks to the device, and shows at its next fence_wait. */
#pragma once
#include "common/weight_set.h"
#include "vision/plan.h"
#include "worker/engine/passes.h"

struct gpu_weights;

uint64_t gpu_weights_device_bytes(const struct plan *plan, const struct executor *executor);
/* Takes its memory from the resources of `passes`, where a failure shows. Borrows the plan. */
struct gpu_weights *gpu_weights_create(const struct plan *plan, const struct passes *passes);
/* Drops its buffers, before the resources are released. Accepts NULL. */
void gpu_weights_clear(struct gpu_weights *weights);

/* Starts to bring a chunk in, unless those very bytes are there already. */
void gpu_weights_send(struct gpu_weights *weights, const struct passes *caller, uint32_t chunk,
                      struct buffer *values);
/* The caller's next passes compute with `set`. Its earlier ones must be over. */
void gpu_weights_use(struct gpu_weights *weights, const struct passes *caller, const struct weight_set *set);
