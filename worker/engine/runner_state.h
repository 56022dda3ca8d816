/* runner_state.h: what runner_setup.c makes and runner.c uses. */
#pragma once
#include "worker/engine/gpu_weights.h"
#include "worker/engine/runner.h"
#include "worker/engine/uploads.h"

struct runner {
    struct crew *crew;
    const struct backend *backend;
    const struct plan *plan;
    struct device *device;
    struct executor *executor;
    struct holdings holdings;
    struct passes passes;
    int index;
    const struct runner
        *first; /* The one that owns what they share: itself, or another in the same memory. */
    atomic_uint allowed_threads;

    void *draws;  /* On the host. */
    float **taps; /* Likewise. */
    struct fence *computed;
    struct fence **summed; /* For each stretch. */
    bool *reached_goal;    /* Likewise, for the running task. */
    struct climber climber;
    struct slab_pool *outgoing;

    /* Only for a device with memory of its own. */
    struct gpu_weights *weights; /* The first runner's, as is `outgoing`. */
    struct uploads uploads;
    void *device_draws;
    float *metrics; /* Pinned. */
    struct slab_pool *spare;
    uint64_t loaded_set;
};

/* Waits for all that is in the queue. */
bool runner_drain(struct runner *runner, enum queue queue, struct error *err);
/* Whether its task should go on. Work that is done on the spot takes up its share of the threads here. */
bool runner_goes_on(void *runner);
