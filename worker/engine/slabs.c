#include "worker/engine/slabs.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct slab_pool {
    const struct backend *backend;
    pthread_mutex_t lock;
    struct slab *spare;
    size_t held;
    bool closed;
};

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory for the gradients; free some, or use fewer workers or --threads");
}

static void slab_free(const struct backend *backend, struct slab *slab)
{
    for (struct fence **fence = slab->filled; fence && *fence; fence++) backend->fence_destroy(*fence);
    if (slab->values && slab->owner) backend->deallocate(slab->owner, slab->values);
    if (slab->values && !slab->owner) backend->deallocate_host(slab->values);
    free(slab->filled);
    free(slab);
}

struct slab_pool *slab_pool_create(const struct backend *backend, struct error *err)
{
    struct slab_pool *pool = malloc(sizeof *pool);
    if (pool)
        *pool = (struct slab_pool){.backend = backend, .lock = PTHREAD_MUTEX_INITIALIZER};
    else
        no_memory(err);
    return pool;
}

/* Unlocks the pool, and frees what a closed one no longer needs. */
static void settle(struct slab_pool *pool)
{
    while (pool->closed && pool->spare) {
        struct slab *slab = pool->spare;
        pool->spare = slab->next;
        slab_free(pool->backend, slab);
    }
    bool unused = pool->closed && pool->held == 0;
    pthread_mutex_unlock(&pool->lock);
    if (!unused) return;
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void slab_pool_close(struct slab_pool *pool)
{
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->closed = true;
    settle(pool);
}

static struct slab *hand_out(struct slab_pool *pool, struct slab *slab)
{
    pthread_mutex_lock(&pool->lock);
    if (!slab && pool->spare) {
        slab = pool->spare;
        pool->spare = slab->next;
    }
    if (slab) {
        slab->pool = pool;
        atomic_store(&slab->references, 1);
        pool->held++;
    }
    pthread_mutex_unlock(&pool->lock);
    return slab;
}

bool slab_pool_add(struct slab_pool *pool, struct device *device, int gpu, size_t floats, uint32_t stretches,
                   struct error *err)
{
    const struct backend *backend = pool->backend;
    struct slab *slab = calloc(1, sizeof *slab);
    if (!slab) return no_memory(err);
    slab->owner = device;
    slab->gpu = gpu;
    slab->filled = calloc(stretches + 1, sizeof(struct fence *));
    bool made = slab->filled || no_memory(err);
    for (uint32_t i = 0; made && i < stretches; i++) {
        slab->filled[i] = backend->fence_create(device, err);
        made = slab->filled[i] != NULL;
    }
    if (made) slab->values = backend->allocate(device, floats * sizeof(float), err);
    if (!slab->values) {
        slab_free(backend, slab);
        return false;
    }
    slab_unref(hand_out(pool, slab));
    return true;
}

bool slab_pool_has_spare(struct slab_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool has_spare = pool->spare != NULL;
    pthread_mutex_unlock(&pool->lock);
    return has_spare;
}

struct slab *slab_pool_take(struct slab_pool *pool)
{
    return hand_out(pool, NULL);
}

struct slab *slab_pool_take_host(struct slab_pool *pool, struct device *device, const struct layout *layout,
                                 struct error *err)
{
    struct slab *slab = slab_pool_take(pool);
    if (slab) return slab;
    slab = calloc(1, sizeof *slab);
    if (!slab) {
        no_memory(err);
        return NULL;
    }
    const struct chunk *last = &layout->chunks[layout->chunk_count - 1];
    slab->values = pool->backend->allocate_host(device, (last->offset + last->count) * sizeof(float), err);
    if (!slab->values) {
        free(slab);
        return NULL;
    }
    for (const struct chunk *chunk = layout->chunks; chunk <= last; chunk++)
        if (chunk_is_pushed(chunk)) memset(slab->values + chunk->offset, 0, chunk->count * sizeof(float));
    return hand_out(pool, slab);
}

struct slab *slab_ref(struct slab *slab)
{
    atomic_fetch_add(&slab->references, 1);
    return slab;
}

void slab_unref(struct slab *slab)
{
    if (!slab || atomic_fetch_sub(&slab->references, 1) != 1) return;
    struct slab_pool *pool = slab->pool;
    pthread_mutex_lock(&pool->lock);
    slab->next = pool->spare;
    pool->spare = slab;
    pool->held--;
    settle(pool);
}

static void release_slice(void *slab)
{
    slab_unref(slab);
}

struct buffer *slab_slice(struct slab *slab, const struct chunk *chunk)
{
    struct buffer *slice =
        buffer_wrap(slab->values + chunk->offset, chunk->count * sizeof(float), release_slice, slab);
    if (slice) slab_ref(slab);
    return slice;
}
