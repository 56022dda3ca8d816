/* thread_pool.h: work that leaves the event loop, and results that come back to it. */
#pragma once
#include <uv.h>

#include "common/error.h"

/* Embed it, first, in a struct with the work's data. */
struct work {
    void (*run)(struct work *);  /* On one of the pool's threads. */
    void (*done)(struct work *); /* Then on the loop; it may free the work. */
    struct work *next;
};

struct thread_pool;

/* Lives as long as the process. With one thread, work runs and finishes in the order given. */
struct thread_pool *thread_pool_create(uv_loop_t *loop, int threads, struct error *err);

void thread_pool_submit(struct thread_pool *pool, struct work *work);

/* From any thread: calls only `done`, on the loop. One thread's posts keep their order. */
void thread_pool_post(struct thread_pool *pool, struct work *work);
