#include "common/net/tasks.h"

#include <pthread.h>
#include <stdlib.h>

struct task_list {
    struct task *first, *last;
};

struct task_pool {
    uv_async_t wake;
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    struct task_list waiting, finished;
};

static void append(struct task_list *list, struct task *task)
{
    task->next = NULL;
    *(list->first ? &list->last->next : &list->first) = task;
    list->last = task;
}

static void *serve(void *argument)
{
    struct task_pool *pool = argument;
    for (;;) {
        pthread_mutex_lock(&pool->mutex);
        while (!pool->waiting.first) pthread_cond_wait(&pool->has_work, &pool->mutex);
        struct task *task = pool->waiting.first;
        pool->waiting.first = task->next;
        pthread_mutex_unlock(&pool->mutex);
        task->run(task);
        task_post(pool, task);
    }
    return NULL;
}

static void deliver(uv_async_t *wake)
{
    struct task_pool *pool = wake->data;
    pthread_mutex_lock(&pool->mutex);
    struct task *task = pool->finished.first;
    pool->finished.first = NULL;
    pthread_mutex_unlock(&pool->mutex);
    while (task) {
        struct task *next = task->next;
        task->done(task);
        task = next;
    }
}

struct task_pool *task_pool_create(uv_loop_t *loop, int threads, struct error *err)
{
    struct task_pool *pool = calloc(1, sizeof *pool);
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

void task_submit(struct task_pool *pool, struct task *task)
{
    pthread_mutex_lock(&pool->mutex);
    append(&pool->waiting, task);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_signal(&pool->has_work);
}

void task_post(struct task_pool *pool, struct task *task)
{
    pthread_mutex_lock(&pool->mutex);
    append(&pool->finished, task);
    pthread_mutex_unlock(&pool->mutex);
    uv_async_send(&pool->wake);
}
