#include "common/thread_pool.h"

#include <pthread.h>
#include <stdlib.h>

struct work_list {
    struct work *first, *last;
};

struct thread_pool {
    uv_async_t wake;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    struct work_list waiting, finished;
};

static void append(struct work_list *list, struct work *work)
{
    work->next = NULL;
    *(list->first ? &list->last->next : &list->first) = work;
    list->last = work;
}

static void *serve(void *argument)
{
    struct thread_pool *pool = argument;
    for (;;) {
        pthread_mutex_lock(&pool->mutex);
        while (!pool->waiting.first) pthread_cond_wait(&pool->has_work, &pool->mutex);
        struct work *work = pool->waiting.first;
        pool->waiting.first = work->next;
        pthread_mutex_unlock(&pool->mutex);
        work->run(work);
        thread_pool_post(pool, work);
    }
    return NULL;
}

static void deliver(uv_async_t *wake)
{
    struct thread_pool *pool = wake->data;
    pthread_mutex_lock(&pool->mutex);
    struct work *work = pool->finished.first;
    pool->finished.first = NULL;
    pthread_mutex_unlock(&pool->mutex);
    while (work) {
        struct work *next = work->next;
        work->done(work);
        work = next;
    }
}

struct thread_pool *thread_pool_create(uv_loop_t *loop, int threads, struct error *err)
{
    struct thread_pool *pool = calloc(1, sizeof *pool);
    if (!pool || uv_async_init(loop, &pool->wake, deliver) != 0) {
        free(pool);
        error_fail(err, "no memory for a thread pool; free some memory");
        return NULL;
    }
    pool->wake.data = pool;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    for (int i = 0; i < threads; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, serve, pool) != 0) {
            error_fail(err,
                       "cannot start %d threads; lower --threads or raise the limits on processes and memory",
                       threads);
            return NULL;
        }
        pthread_detach(thread);
    }
    return pool;
}

void thread_pool_submit(struct thread_pool *pool, struct work *work)
{
    pthread_mutex_lock(&pool->mutex);
    append(&pool->waiting, work);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_signal(&pool->has_work);
}

void thread_pool_post(struct thread_pool *pool, struct work *work)
{
    pthread_mutex_lock(&pool->mutex);
    append(&pool->finished, work);
    pthread_mutex_unlock(&pool->mutex);
    uv_async_send(&pool->wake);
}
