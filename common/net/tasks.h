/* tasks.h: work that leaves the event loop, and results that come back to it. */
#pragma once
#include <uv.h>

#include "common/error.h"

/* Embed it, first, in a struct with the work's data. */
struct task {
    void (*run)(struct task *);  /* On one of the pool's threads. */
    void (*done)(struct task *); /* Then on the loop; it may free the task. */
    struct task *next;
};

struct task_pool;

/* Lives as long as the process. With one thread, tasks run and finish in the order given. */
struct task_pool *task_pool_create(uv_loop_t *loop, int threads, struct error *err);

void task_submit(struct task_pool *pool, struct task *task);

/* From any thread: calls only `done`, on the loop. One thread's posts keep their order. */
void task_post(struct task_pool *pool, struct task *task);
