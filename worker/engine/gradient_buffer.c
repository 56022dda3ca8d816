#include "worker/engine/gradient_buffer.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct gradient_pool {
    const struct backend *backend;
    pthread_mutex_t lock;
    struct gradient_buffer *spare;
    size_t held;
    bool closed;
};

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory for the gradients; free some, or use fewer workers or --threads");
}

static void gradient_buffer_free(const struct backend *backend, struct gradient_buffer *buffer)
{
    for (struct fence **fence = buffer->filled; fence && *fence; fence++) backend->fence_destroy(*fence);
    if (buffer->values && buffer->owner) backend->deallocate(buffer->owner, buffer->values);
    if (buffer->values && !buffer->owner) backend->deallocate_host(buffer->values);
    free(buffer->filled);
    free(buffer);
}

struct gradient_pool *gradient_pool_create(const struct backend *backend, struct error *err)
{
    struct gradient_pool *pool = malloc(sizeof *pool);
    if (pool)
        *pool = (struct gradient_pool){.backend = backend, .lock = PTHREAD_MUTEX_INITIALIZER};
    else
        no_memory(err);
    return pool;
}

/* Unlocks the pool, and frees what a closed one no longer needs. */
static void unlock_and_collect(struct gradient_pool *pool)
{
    while (pool->closed && pool->spare) {
        struct gradient_buffer *buffer = pool->spare;
        pool->spare = buffer->next;
        gradient_buffer_free(pool->backend, buffer);
    }
    bool unused = pool->closed && pool->held == 0;
    pthread_mutex_unlock(&pool->lock);
    if (!unused) return;
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void gradient_pool_close(struct gradient_pool *pool)
{
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->closed = true;
    unlock_and_collect(pool);
}

/* Gives its first reference to a new buffer or, for NULL, to a spare one if there is any. */
static struct gradient_buffer *hand_out(struct gradient_pool *pool, struct gradient_buffer *buffer)
{
    pthread_mutex_lock(&pool->lock);
    if (!buffer && pool->spare) {
        buffer = pool->spare;
        pool->spare = buffer->next;
    }
    if (buffer) {
        buffer->pool = pool;
        atomic_store(&buffer->references, 1);
        pool->held++;
    }
    pthread_mutex_unlock(&pool->lock);
    return buffer;
}

bool gradient_pool_add(struct gradient_pool *pool, struct device *device, int gpu, size_t floats,
                       uint32_t segments, struct error *err)
{
    const struct backend *backend = pool->backend;
    struct gradient_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer) return no_memory(err);
    buffer->owner = device;
    buffer->gpu = gpu;
    buffer->filled = calloc(segments + 1, sizeof(struct fence *));
    bool made = buffer->filled || no_memory(err);
    for (uint32_t i = 0; made && i < segments; i++) {
        buffer->filled[i] = backend->fence_create(device, err);
        made = buffer->filled[i] != NULL;
    }
    if (made) buffer->values = backend->allocate(device, floats * sizeof(float), err);
    if (!buffer->values) {
        gradient_buffer_free(backend, buffer);
        return false;
    }
    gradient_buffer_unref(hand_out(pool, buffer));
    return true;
}

bool gradient_pool_has_spare(struct gradient_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool has_spare = pool->spare != NULL;
    pthread_mutex_unlock(&pool->lock);
    return has_spare;
}

struct gradient_buffer *gradient_pool_take(struct gradient_pool *pool)
{
    return hand_out(pool, NULL);
}

struct gradient_buffer *gradient_pool_take_host(struct gradient_pool *pool, struct device *device,
                                                const struct layout *layout, struct error *err)
{
    struct gradient_buffer *buffer = gradient_pool_take(pool);
    if (buffer) return buffer;
    buffer = calloc(1, sizeof *buffer);
    if (!buffer) {
        no_memory(err);
        return NULL;
    }
    const struct chunk *last = &layout->chunks[layout->chunk_count - 1];
    buffer->values = pool->backend->allocate_host(device, (last->offset + last->count) * sizeof(float), err);
    if (!buffer->values) {
        free(buffer);
        return NULL;
    }
    for (const struct chunk *chunk = layout->chunks; chunk <= last; chunk++)
        if (chunk_is_pushed(chunk)) memset(buffer->values + chunk->offset, 0, chunk->count * sizeof(float));
    return hand_out(pool, buffer);
}

struct gradient_buffer *gradient_buffer_ref(struct gradient_buffer *buffer)
{
    unsigned before = atomic_fetch_add(&buffer->references, 1);
    assert(before > 0);
    return buffer;
}

void gradient_buffer_unref(struct gradient_buffer *buffer)
{
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) != 1) return;
    struct gradient_pool *pool = buffer->pool;
    pthread_mutex_lock(&pool->lock);
    assert(pool->held > 0);
    buffer->next = pool->spare;
    pool->spare = buffer;
    pool->held--;
    unlock_and_collect(pool);
}

static void release_slice(void *buffer)
{
    gradient_buffer_unref(buffer);
}

struct buffer *gradient_buffer_slice(struct gradient_buffer *buffer, const struct chunk *chunk)
{
    assert(!buffer->owner);
    struct buffer *slice =
        buffer_wrap(buffer->values + chunk->offset, chunk->count * sizeof(float), release_slice, buffer);
    if (slice) gradient_buffer_ref(buffer);
    return slice;
}
