/* lanes.h: the state behind devices.h. devices.c opens and closes it, and lanes.c runs it. */
#pragma once
#include <pthread.h>

#include "worker/engine/runner.h"

enum { MAX_BATCH_HINTS = 64 };

struct queued_task {
    struct device_task task;
    uint64_t round;
    struct queued_task *next;
};

/* A device and its thread. Lane i is on the same GPU as lane i + gpu_count. */
struct lane {
    struct devices *devices;
    int index;
    uint32_t most_threads;
    struct runner *runner;
    pthread_t thread;
    pthread_cond_t wake;
    enum { LANE_STARTING, LANE_READY, LANE_FAILED, LANE_CLOSING } state;
    struct error error;
    bool lacks_memory; /* It has failed only for that. */
    struct queued_task *task;
    double share, seconds;         /* Of the device: what the task has now, and has had since it began. */
    struct buffer *next_batch;     /* The batch that it has preloaded. */
    bool guessed_wrong;            /* Its latest task was for another batch than the preloaded one. */
    struct buffer **hinted_chunks; /* Weights that it has yet to preload, if it is its GPU's first. */
    uint32_t hinted_count;
};

struct devices {
    struct crew crew;
    uint32_t count, started; /* Of lanes. */
    struct lane *lanes;
    uint32_t gpu_count; /* 1 with host_memory. */
    uint32_t threads;   /* With host_memory, of all lanes together. */

    pthread_mutex_t lock; /* Guards what follows, and each lane's fields from `state` on. */
    pthread_cond_t lane_changed;
    double shared_at; /* When the lanes' seconds were last brought up to date. */
    struct queued_task *waiting, **waiting_end;
    struct queued_task *unused;                  /* Recycled, so that steps allocate none. */
    struct buffer *batch_hints[MAX_BATCH_HINTS]; /* Oldest first. */
    uint32_t batch_hint_count;
};

/* Runs tasks and preloads until the lane closes. Call it on the lane's thread, with the lock held. */
void lane_serve(struct lane *lane);
