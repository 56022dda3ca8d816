/* passes.h: queues a tower's forward and backward passes on a device, from recordings where it has them.
 *
 * Backward is cut into segments, which end with a stretch or with a layer that defers its weight gradient.
 * That gradient is computed on a queue of its own, beside the next segment:
 *
 *   QUEUE_COMPUTE            segment 1 | segment 2         | segment 3         | ...
 *   QUEUE_WEIGHT_GRADIENTS             | weight gradient 1 | weight gradient 2 | ...
 *
 * Use it on the device's thread. */
#pragma once
#include "worker/engine/executor.h"
#include "worker/engine/holdings.h"
#include "worker/engine/stretches.h"

struct passes {
    /* The caller sets these. `pass` needs no `training`. */
    const struct model *model;
    struct executor *executor;
    struct holdings *holdings;
    struct pass pass;
    bool (*goes_on)(void *context); /* Asked before each layer that is not replayed. May be NULL. */
    void *context;

    struct fence *computed, *weight_gradient_done;
    struct recording *evaluation, *forward;
    struct recording **segments, **weight_gradients; /* By their first layer to run. */
    bool waits_for_each_layer;
};

/* A failure shows in the holdings. */
void passes_init(struct passes *passes);
/* Runs everything once, so that libraries load their kernels, and waits for each layer, so that a failure
 * names it. Then records, if asked to. Without stretches it only evaluates. */
bool passes_warm_up(struct passes *passes, const struct stretch *stretches, uint32_t stretch_count,
                    bool records, struct error *err);

void passes_forward(struct passes *passes, bool training);
void passes_backward(struct passes *passes, const struct stretch *stretch);
/* What is put in `queue` from now on waits for all that has been queued here. */
void passes_hand_over(struct passes *passes, enum queue queue);
