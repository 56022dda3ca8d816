/* runner_state.h: what runner_setup.c makes and runner.c uses. */
#pragma once
#include "worker/engine/runner.h"
#include "worker/engine/uploads.h"

/* The runs of layers that are each recorded once. Stretch i of backward is PART_BACKWARD + i. */
enum { PART_LOAD, PART_EVALUATE, PART_FORWARD, PART_BACKWARD };

struct runner {
    struct crew *crew;
    const struct backend *backend;
    const struct plan *plan;
    struct device *device;
    struct executor *executor;
    struct holdings holdings;
    struct pass pass;
    bool owns_shared;
    atomic_uint allowed_threads;

    void *draws;  /* On the host. */
    float **taps; /* Likewise. */
    struct fence *computed;
    struct fence **summed; /* For each stretch. */
    bool *reached_goal;    /* Likewise, for the running task. */
    struct climber climber;
    struct slab_pool *outgoing;

    /* Only for a device with memory of its own. */
    struct uploads uploads;
    void *device_draws;
    float *metrics; /* Pinned. */
    struct slab_pool *spare;
    struct recording **recordings; /* By part. */
    uint64_t loaded_set;
};

/* Waits for all that is in the queue. */
bool runner_drain(struct runner *runner, enum queue queue, struct error *err);
/* Layer by layer, even where the part has a recording. */
void runner_queue_layers(struct runner *runner, uint32_t part);
