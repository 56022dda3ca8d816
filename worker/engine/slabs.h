/* slabs.h: room for a whole gradient each, counted by reference and recycled. Safe from any thread. */
#pragma once
#include <stdatomic.h>

#include "common/buffer.h"
#include "worker/backend.h"

struct slab_pool;

struct slab {
    float *values;
    struct device *owner;  /* NULL in host memory. */
    int gpu;               /* The owner's. */
    struct fence **filled; /* In a device's own memory: for each stretch, the point where it is written. */
    atomic_uint references;
    struct slab_pool *pool;
    struct slab *next;
};

struct slab_pool *slab_pool_create(const struct backend *backend, struct error *err);
/* Slabs that are still held free themselves later; only those from slab_pool_take_host may be. */
void slab_pool_close(struct slab_pool *pool); /* Accepts NULL. */

/* Adds a zeroed slab in the device's own memory. Call it on that device's thread. */
bool slab_pool_add(struct slab_pool *pool, struct device *device, int gpu, size_t floats, uint32_t stretches,
                   struct error *err);
bool slab_pool_has_spare(struct slab_pool *pool);
/* With one reference, or NULL if there is none to spare. */
struct slab *slab_pool_take(struct slab_pool *pool);
/* The same, but it adds one in pinned host memory if it must, with zeros in all chunks that are pushed.
 */
struct slab *slab_pool_take_host(struct slab_pool *pool, struct device *device, const struct layout *layout,
                                 struct error *err);

struct slab *slab_ref(struct slab *slab);
void slab_unref(struct slab *slab); /* Accepts NULL. */

/* A chunk of a slab in host memory, which it keeps from being recycled. NULL when memory is short. */
struct buffer *slab_slice(struct slab *slab, const struct chunk *chunk);
