/* passes.h: queues a tower's forward and backward passes on a device, replaying recordings where it has them.
 *
 * Backward is cut into ranges of layers. A range ends where a backward segment does, or with a layer that
 * defers its weight gradient. That gradient is computed on a queue of its own, beside the next range:
 *
 *   QUEUE_COMPUTE            range 1 | range 2           | range 3           | ...
 *   QUEUE_WEIGHT_GRADIENTS           | weight gradient 1 | weight gradient 2 | ...
 *
 * Range 3 does not start before weight gradient 1 is over, since it may reuse memory which that one reads.
 * The executor's memory plan relies on this. Use it on the device's thread. */
#pragma once
#include "worker/engine/backward_segments.h"
#include "worker/engine/device_resources.h"
#include "worker/engine/executor.h"

struct passes {
    /* The caller sets these. pass.training is set by passes_forward. */
    const struct model *model;
    struct executor *executor;
    struct device_resources *resources;
    struct pass pass;
    bool (*should_continue)(void *context); /* Asked before each layer that is not replayed. May be NULL. */
    void *context;

    struct fence *computed, *weight_gradient_done;
    struct recording *evaluation, *forward;
    struct recording **backward_ranges, **weight_gradients; /* Indexed by the first layer that each runs. */
    bool waits_for_each_layer;
};

/* A failure shows in the resources. */
void passes_init(struct passes *passes);
/* Runs everything once, so that libraries load their kernels, and waits for each layer, so that a failure
 * names it. Then records, if asked to. Without segments it only evaluates. */
bool passes_warm_up(struct passes *passes, const struct backward_segment *segments, uint32_t segment_count,
                    bool records, struct error *err);

void passes_forward(struct passes *passes, bool training);
void passes_backward(struct passes *passes, const struct backward_segment *segment);
/* Makes later work in `queue` wait for all passes queued so far, weight gradients included. */
void passes_join(struct passes *passes, enum queue queue);
