#include "worker/engine/vectors.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct vector_pool {
    const struct backend *backend;
    pthread_mutex_t lock;
    struct vector *spare;
    size_t held;
    bool closed;
};

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory for the gradients; free some, or use fewer workers or --threads");
}

static void vector_free(const struct backend *backend, struct vector *vector)
{
    for (struct fence **fence = vector->filled; fence && *fence; fence++) backend->fence_destroy(*fence);
    if (vector->values && vector->owner) backend->deallocate(vector->owner, vector->values);
    if (vector->values && !vector->owner) backend->deallocate_host(vector->values);
    free(vector->filled);
    free(vector);
}

struct vector_pool *vector_pool_create(const struct backend *backend, struct error *err)
{
    struct vector_pool *pool = malloc(sizeof *pool);
    if (pool)
        *pool = (struct vector_pool){.backend = backend, .lock = PTHREAD_MUTEX_INITIALIZER};
    else
        no_memory(err);
    return pool;
}

/* Unlocks the pool, and frees what a closed one no longer needs. */
static void settle(struct vector_pool *pool)
{
    while (pool->closed && pool->spare) {
        struct vector *vector = pool->spare;
        pool->spare = vector->next;
        vector_free(pool->backend, vector);
    }
    bool unused = pool->closed && pool->held == 0;
    pthread_mutex_unlock(&pool->lock);
    if (!unused) return;
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void vector_pool_close(struct vector_pool *pool)
{
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->closed = true;
    settle(pool);
}

static struct vector *hand_out(struct vector_pool *pool, struct vector *vector)
{
    pthread_mutex_lock(&pool->lock);
    if (!vector && pool->spare) {
        vector = pool->spare;
        pool->spare = vector->next;
    }
    if (vector) {
        vector->pool = pool;
        atomic_store(&vector->references, 1);
        pool->held++;
    }
    pthread_mutex_unlock(&pool->lock);
    return vector;
}

bool vector_pool_add(struct vector_pool *pool, struct device *device, size_t floats, uint32_t stretches,
                     struct error *err)
{
    const struct backend *backend = pool->backend;
    struct vector *vector = calloc(1, sizeof *vector);
    if (!vector) return no_memory(err);
    vector->owner = device;
    vector->filled = calloc(stretches + 1, sizeof(struct fence *));
    bool made = vector->filled || no_memory(err);
    for (uint32_t i = 0; made && i < stretches; i++) {
        vector->filled[i] = backend->fence_create(device, err);
        made = vector->filled[i] != NULL;
    }
    if (made) vector->values = backend->allocate(device, floats * sizeof(float), err);
    if (!vector->values) {
        vector_free(backend, vector);
        return false;
    }
    vector_unref(hand_out(pool, vector));
    return true;
}

bool vector_pool_has_spare(struct vector_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool has_spare = pool->spare != NULL;
    pthread_mutex_unlock(&pool->lock);
    return has_spare;
}

struct vector *vector_pool_take(struct vector_pool *pool)
{
    return hand_out(pool, NULL);
}

struct vector *vector_pool_take_host(struct vector_pool *pool, struct device *device,
                                     const struct chunk_table *chunks, struct error *err)
{
    struct vector *vector = vector_pool_take(pool);
    if (vector) return vector;
    vector = calloc(1, sizeof *vector);
    if (!vector) {
        no_memory(err);
        return NULL;
    }
    const struct chunk *last = &chunks->chunks[chunks->count - 1];
    vector->values = pool->backend->allocate_host(device, (last->offset + last->count) * sizeof(float), err);
    if (!vector->values) {
        free(vector);
        return NULL;
    }
    for (const struct chunk *chunk = chunks->chunks; chunk <= last; chunk++)
        if (!chunk->frozen) memset(vector->values + chunk->offset, 0, chunk->count * sizeof(float));
    return hand_out(pool, vector);
}

struct vector *vector_ref(struct vector *vector)
{
    atomic_fetch_add(&vector->references, 1);
    return vector;
}

void vector_unref(struct vector *vector)
{
    if (!vector || atomic_fetch_sub(&vector->references, 1) != 1) return;
    struct vector_pool *pool = vector->pool;
    pthread_mutex_lock(&pool->lock);
    vector->next = pool->spare;
    pool->spare = vector;
    pool->held--;
    settle(pool);
}

static void release_slice(void *vector)
{
    vector_unref(vector);
}

struct buffer *vector_slice(struct vector *vector, const struct chunk *chunk)
{
    struct buffer *slice =
        buffer_wrap(vector->values + chunk->offset, chunk->count * sizeof(float), release_slice, vector);
    if (slice) vector_ref(vector);
    return slice;
}
