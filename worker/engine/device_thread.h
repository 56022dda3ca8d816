/* device_thread.h: the state behind devices.h. devices.c opens and closes it, and device_thread.c runs it. */
#pragma once
#include <pthread.h>

#include "worker/engine/runner.h"

enum { MAX_BATCH_HINTS = 64 };

struct queued_task {
    struct device_task task;
    uint64_t round;
    struct queued_task *next;
};

/* The thread that drives one device, and so one tower at a time. Threads i and i + gpu_count share a GPU. */
struct device_thread {
    struct devices *devices;
    int index; /* For the backend: which GPU. */
    uint32_t max_cpu_threads;
    struct runner *runner;
    pthread_t handle;
    pthread_cond_t wake;
    enum { THREAD_STARTING, THREAD_READY, THREAD_FAILED, THREAD_CLOSING } state;
    struct error error;
    bool lacks_memory; /* It failed to start only because its GPU was too full. */
    struct queued_task *task;
    double share;              /* The fraction of the GPU, or of the CPU threads, that the task has now. */
    double seconds;            /* How long the task would have run so far with all of it. */
    struct buffer *next_batch; /* The batch that it has preloaded. */
    bool guessed_wrong;        /* Its latest task was for another batch than the preloaded one. */
    struct buffer **hinted_chunks; /* By chunk: weights yet to preload. Only on a GPU's first thread. */
    uint32_t hinted_count;
};

struct devices {
    struct device_group group;
    uint32_t count, started; /* How many device threads there should be, and are. */
    struct device_thread *threads;
    uint32_t gpu_count;   /* 1 with host_memory. */
    uint32_t cpu_threads; /* With host_memory, of all device threads together. */

    pthread_mutex_t lock; /* Guards what follows, and each device thread's fields from `state` on. */
    pthread_cond_t thread_changed;
    double seconds_counted_at; /* When the device threads' seconds were last brought up to date. */
    struct queued_task *waiting, **waiting_end;
    struct queued_task *unused;                  /* Recycled, so that steps allocate none. */
    struct buffer *batch_hints[MAX_BATCH_HINTS]; /* Oldest first. */
    uint32_t batch_hint_count;
};

/* Runs tasks and preloads until the state is THREAD_CLOSING. Call it on that thread, with the lock held. */
void device_thread_serve(struct device_thread *thread);
