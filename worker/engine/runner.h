/* runner.h: one device with its memory, which runs one task at a time. Use it on a thread of its own. */
#pragma once
#include "worker/engine/devices.h"
#include "worker/engine/shared_weights.h"
#include "worker/engine/sums.h"

struct runner;

/* What the runners of a worker have in common. */
struct device_group {
    struct devices_config config;
    const struct backend *backend;
    struct backward_segment *segments;
    uint32_t segment_count;
    struct sums *sums;
    const char *engines;            /* The run's, or those that the first runner has chosen. */
    struct shared_weights *weights; /* With host_memory. The first runner makes and frees them. */
};

/* Opens the device and plans its memory, but takes none. Borrows the group.
 * `threads` is the most CPU threads that it will ever use. `first` is the first runner on the same GPU or in
 * host memory, or NULL for that one itself. It has allocated already, and must be closed last. */
struct runner *runner_open(struct device_group *group, int index, const struct runner *first,
                           uint32_t threads, struct error *err);
void runner_close(struct runner *runner); /* Accepts NULL. No other runner may have a task. */

struct memory_needs runner_needs(const struct runner *runner);
const char *runner_describe(const struct runner *runner);
const char *runner_engines(const struct runner *runner); /* Empty for a CPU. */
/* Takes the memory, warms up and records. */
bool runner_allocate(struct runner *runner, struct error *err);

/* Whether it has a spare buffer for a tower's sum, as all have when none is busy. Safe from any thread. */
bool runner_can_start(const struct runner *runner);

/* With host_memory: the threads that it may use from its next layer on. Safe from any thread. */
void runner_allow_threads(struct runner *runner, uint32_t threads);

/* Reports the task's sums, and fills `done`. It stops early if `round` is cancelled. While it waits for a
 * GPU, it keeps calling `preload(context)`, which starts one upload or returns false. */
bool runner_run(struct runner *runner, const struct device_task *task, uint64_t round,
                bool (*preload)(void *context), void *context, struct device_event *done, struct error *err);

/* Not with host_memory. */
void runner_preload_weights(struct runner *runner, uint32_t chunk, struct buffer *values);
void runner_preload_batch(struct runner *runner, struct buffer *batch);
