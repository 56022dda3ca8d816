/* devices.h: a worker's GPUs or CPU threads, which compute towers and sum them along the tree.
 * Safe from any thread. Only opening, measuring and destroying block. */
#pragma once
#include "common/tree.h"
#include "common/weight_set.h"
#include "vision/plan.h"

struct backend;
struct devices;

/* One tower to train on, or one slice to evaluate. */
struct device_task {
    uint64_t ticket; /* Comes back in the events. Changes only after devices_cancel. */
    struct batch_key key;
    struct span node; /* Training: the leased node that the tower is summed into. */
    struct weight_set *weights;
    struct buffer *batch;
    float loss_scale;
};

enum device_event_kind {
    DEVICE_SUM,    /* One chunk of a leased node is final. Only pushed chunks ever are. */
    DEVICE_DONE,   /* A task is over, and the sums that it completed have been reported. */
    DEVICE_FAILED, /* The worker cannot go on. */
};

struct device_event {
    enum device_event_kind kind;
    uint64_t ticket;
    struct span node; /* SUM */
    uint32_t chunk;   /* SUM */
    /* SUM: as it goes on the wire. The callback must release it, on any thread, even after devices_destroy.
     */
    struct buffer *sum;
    uint32_t unit;             /* DONE */
    double seconds;            /* DONE: how long it would take with the device to itself. */
    double started;            /* DONE: by monotonic_seconds. */
    struct eval_counts counts; /* DONE, in evaluation */
    const uint32_t *tallies; /* DONE, in evaluation, if the config asks for them. Borrowed during the call. */
    size_t tally_count;
    float *const *taps;        /* DONE, in evaluation: each tap's output as NHWC, borrowed during the call. */
    const struct error *error; /* FAILED: borrowed during the call. */
};

/* Called on other threads, several at once. */
typedef void device_callback(void *context, const struct device_event *event);

/* Refuses a --device that this host cannot give, without waiting for a job. */
bool devices_check(const struct device_settings *settings, struct error *err);

/* Everything here is borrowed. Training sets nothing that follows `tallies`. */
struct devices_config {
    const struct plan *plan; /* Read: job, model, chunks, towers, tower_images and image_size. */
    const struct device_settings *settings;
    device_callback *callback;
    void *context;
    const char *engines; /* The run's. NULL or empty: the first GPU chooses, and with `autotune` by timing. */
    bool autotune;
    bool tallies;        /* Evaluations also give those of vision/tallies.h. */
    bool only_evaluates; /* Then plan->towers is how many slices may run at once. */
    bool quiet;
    const int *taps; /* Layers whose outputs come back from each evaluation. */
    size_t tap_count;
    const struct backend *backend; /* If set, replaces --device, with as many devices as --threads says. */
};

/* Opens the devices, says which, takes all memory and warms up. */
struct devices *devices_open(const struct devices_config *config, struct error *err);

struct memory_needs {
    const char *backend;
    uint64_t tower_bytes;  /* For each device, growing with the tower's images. */
    uint64_t device_bytes; /* For each device besides. */
    uint64_t shared_bytes; /* Once for all devices in the same memory. */
    uint64_t available_bytes;
};
/* What devices_open would take, without taking it. */
bool devices_measure(const struct devices_config *config, struct memory_needs *needs, struct error *err);

/* Accepts NULL. No event comes after it returns. */
void devices_destroy(struct devices *devices);

/* The number of GPUs, or 1 for CPU threads, which share all work. The chief sizes leases by it. */
uint32_t devices_count(const struct devices *devices);
uint32_t devices_towers_at_once(const struct devices *devices);
/* Processor and library versions: equal wherever bits are. */
const char *devices_describe(const struct devices *devices);
bool devices_are_mixed(const struct devices *devices); /* Whether some GPU has another description. */
/* Those that all its GPUs use; empty for CPUs. */
const char *devices_engines(const struct devices *devices);

/* Takes its own references. Tasks start in the order given; a node's towers come in order, with none between.
 */
void devices_run(struct devices *devices, const struct device_task *task);

/* Drops waiting tasks and partial sums, and cuts running tasks short. Their sums may still come, and
 * so may DONE for a task that ran to its end. */
void devices_cancel(struct devices *devices);

/* Hints, so that copies can overlap the running tower. What is never used is dropped in time.
 * A task's batch or chunk matches a hint if it has the same `data` pointer, in whichever buffer. */
void devices_preload_weights(struct devices *devices, uint32_t chunk, struct buffer *values);
void devices_preload_batch(struct devices *devices, struct buffer *batch);
