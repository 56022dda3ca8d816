#include "common/thread_pool.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/signals.h"

struct work_list {
    struct work *first, *last;
};

struct thread_pool {
    uv_async_t wake;
    struct work_list delivering; /* The loop's own: finished work whose `done` is about to be called. */

    pthread_mutex_t mutex; /* Guards the next four. */
    pthread_cond_t has_work;
    struct work_list waiting, finished;
    bool stopping;

    int thread_count;
    pthread_t threads[];
};

static void append(struct work_list *list, struct work *work)
{
    work->next = NULL;
    *(list->first ? &list->last->next : &list->first) = work;
    list->last = work;
}

/* NULL if the list is empty. */
static struct work *take_first(struct work_list *list)
{
    struct work *work = list->first;
    if (work) list->first = work->next;
    return work;
}

/* Returns once the pool is stopping and no work waits. */
static void *serve(void *argument)
{
    struct thread_pool *pool = argument;
    for (;;) {
        pthread_mutex_lock(&pool->mutex);
        while (!pool->waiting.first && !pool->stopping) pthread_cond_wait(&pool->has_work, &pool->mutex);
        struct work *work = take_first(&pool->waiting);
        pthread_mutex_unlock(&pool->mutex);
        if (!work) return NULL;
        work->run(work);
        thread_pool_post(pool, work);
    }
}

/* Work that finishes meanwhile waits for the next call, so that it cannot starve the loop. */
static void deliver(uv_async_t *wake)
{
    struct thread_pool *pool = wake->data;
    pthread_mutex_lock(&pool->mutex);
    for (struct work *work; (work = take_first(&pool->finished));) append(&pool->delivering, work);
    pthread_mutex_unlock(&pool->mutex);
    for (struct work *work; (work = take_first(&pool->delivering));) work->done(work);
}

struct thread_pool *thread_pool_create(uv_loop_t *loop, int threads, struct error *err)
{
    assert(threads >= 0);
    struct thread_pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(pthread_t));
    if (!pool || uv_async_init(loop, &pool->wake, deliver) != 0) {
        free(pool);
        error_fail(err, "no memory for a thread pool; free some memory");
        return NULL;
    }
    pool->wake.data = pool;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    sigset_t mask = signals_block();
    while (pool->thread_count < threads &&
           pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool) == 0)
        pool->thread_count++;
    signals_restore(&mask);
    if (pool->thread_count == threads) return pool;
    thread_pool_destroy(pool);
    error_fail(err, "cannot start %d threads; lower --threads or raise the limits on processes and memory",
               threads);
    return NULL;
}

static void free_pool(uv_handle_t *wake)
{
    struct thread_pool *pool = wake->data;
    assert(!pool->waiting.first && !pool->finished.first && !pool->delivering.first);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

void thread_pool_destroy(struct thread_pool *pool)
{
    if (!pool) return;
    pthread_mutex_lock(&pool->mutex);
    assert(!pool->stopping);
    pool->stopping = true;
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->has_work);
    for (int i = 0; i < pool->thread_count; i++) pthread_join(pool->threads[i], NULL);
    /* A `done` may submit more work, which then runs on this thread. */
    do {
        serve(pool);
        deliver(&pool->wake);
    } while (pool->waiting.first || pool->finished.first);
    uv_close((uv_handle_t *)&pool->wake, free_pool);
}

void thread_pool_submit(struct thread_pool *pool, struct work *work)
{
    assert(pool->thread_count > 0 && work->run && work->done);
    pthread_mutex_lock(&pool->mutex);
    append(&pool->waiting, work);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_signal(&pool->has_work);
}

void thread_pool_post(struct thread_pool *pool, struct work *work)
{
    assert(work->done);
    pthread_mutex_lock(&pool->mutex);
    append(&pool->finished, work);
    /* Under the lock, because the loop may destroy the pool as soon as it has seen this work. */
    uv_async_send(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}
