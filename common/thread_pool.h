/* thread_pool.h: runs slow work off the event loop, and brings each result back to it.
 *
 * Work waits in one queue, from which the pool's threads take it in order. Finished work joins a second
 * queue, which the loop empties. So `done` is called exactly once for each piece of work, always on the
 * loop's thread, and never from within thread_pool_submit or thread_pool_post. */
#pragma once
#include <uv.h>

#include "common/error.h"

/* Make it the first member of a struct that holds the work's data. The pool borrows it until `done`. */
struct work {
    void (*run)(struct work *);  /* On one of the pool's threads. */
    void (*done)(struct work *); /* Then on the loop; it may free the work. */
    struct work *next;
};

struct thread_pool;

/* The threads block signals. With one thread, work runs and finishes in the order submitted. With none, the
 * pool serves only thread_pool_post. */
struct thread_pool *thread_pool_create(uv_loop_t *loop, int threads, struct error *err);

/* Waits for all submitted work, calls every `done` that is still owed, and ends the threads. The loop must
 * run once more to free the pool. Call it on the loop's thread, when no other thread will post again.
 * Accepts NULL. */
void thread_pool_destroy(struct thread_pool *pool);

void thread_pool_submit(struct thread_pool *pool, struct work *work);

/* From any thread: calls only `done`, on the loop. One thread's posts keep their order. */
void thread_pool_post(struct thread_pool *pool, struct work *work);
