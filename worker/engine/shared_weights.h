/* shared_weights.h: the one packed copy of the weights that all devices in host memory read.
 *
 * The copy changes to another version only while nobody uses it. The devices that need the new version then
 * share the work of loading it: first they decode every chunk into a flat vector, and once all chunks are
 * there they pack every layer from that. Safe from any thread. */
#pragma once
#include "common/weight_set.h"
#include "vision/plan.h"
#include "worker/engine/executor.h"

struct shared_weights;

/* Borrows the plan, and `idle` for the flat vector: memory that is needed only between an acquire and its
 * release. With NULL, it allocates that vector. */
struct shared_weights *shared_weights_create(const struct backend *backend, const struct plan *plan,
                                             struct device *device, size_t packed_bytes, void *idle,
                                             struct error *err);
void shared_weights_destroy(struct shared_weights *weights, struct device *device); /* Accepts NULL. */

/* Sets pass->packed, and returns when that holds `set`. It stays so until the release. */
void shared_weights_acquire(struct shared_weights *weights, const struct weight_set *set,
                            struct executor *executor, struct pass *pass);
void shared_weights_release(struct shared_weights *weights);
