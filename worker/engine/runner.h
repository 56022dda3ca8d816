/* runner.h: one device with its memory, which runs one task at a time. Use it on a thread of its own. */
#pragma once
#include "worker/engine/devices.h"
#include "worker/engine/shared_weights.h"
#include "worker/engine/sums.h"

struct runner;

/* What the runners of a worker have in common. */
struct crew {
    struct devices_config config;
    const struct backend *backend;
    struct stretch *stretches;
    uint32_t stretch_count;
    struct sums *sums;
    const char *engines;            /* The run's, or those that the first runner has chosen. */
    struct shared_weights *weights; /* With host_memory. The first runner makes and frees them. */
};

/* Opens the device and plans its memory, but takes none. Borrows the crew.
 * `threads` is the most that it will be allowed. `first` is NULL, or the first runner on the same GPU or in
 * host memory, which is equipped already and must be closed last. */
struct runner *runner_open(struct crew *crew, int index, const struct runner *first, uint32_t threads,
                           struct error *err);
void runner_close(struct runner *runner); /* Accepts NULL. No other runner may have a task. */

struct memory_needs runner_needs(const struct runner *runner);
const char *runner_describe(const struct runner *runner);
const char *runner_engines(const struct runner *runner); /* Empty for a CPU. */
/* Takes the memory, warms up and records. */
bool runner_equip(struct runner *runner, struct error *err);

/* Whether it has room for another tower's sum. If no runner has a task, all do. Safe from any thread. */
bool runner_can_start(const struct runner *runner);

/* With host_memory: the threads that it may use from its next layer on. Safe from any thread. */
void runner_allow_threads(struct runner *runner, uint32_t threads);

/* Reports the task's sums, and fills `done`. It stops early once the sums are past `round`.
 * While the device works by itself, it calls `meanwhile(context)` to preload one thing, if there is one. */
bool runner_run(struct runner *runner, const struct device_task *task, uint64_t round,
                bool (*meanwhile)(void *context), void *context, struct device_event *done,
                struct error *err);

/* Not with host_memory. */
void runner_preload_weights(struct runner *runner, uint32_t chunk, struct buffer *values);
void runner_preload_batch(struct runner *runner, struct buffer *batch);
