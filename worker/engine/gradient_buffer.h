/* gradient_buffer.h: reference-counted room for one whole gradient, on a GPU or on the host.
 *
 * A buffer is either spare, in its pool's list, or held by references. Dropping the last one returns it to
 * the pool. The network may still be sending from a host buffer when the devices close, so a closed pool
 * lives on until its last buffer has come back. Safe from any thread. */
#pragma once
#include <stdatomic.h>

#include "common/buffer.h"
#include "worker/backend.h"

struct gradient_pool;

struct gradient_buffer {
    float *values;
    struct device *owner;  /* NULL in host memory. */
    int gpu;               /* The owner's. */
    struct fence **filled; /* On a GPU: for each segment, a fence that passes once it is written. */
    atomic_uint references;
    struct gradient_pool *pool;
    struct gradient_buffer *next;
};

struct gradient_pool *gradient_pool_create(const struct backend *backend, struct error *err);
/* Only host buffers may still be held. They are freed when their last reference is dropped. */
void gradient_pool_close(struct gradient_pool *pool); /* Accepts NULL. */

/* Adds a zeroed buffer in the device's own memory. Call it on that device's thread. */
bool gradient_pool_add(struct gradient_pool *pool, struct device *device, int gpu, size_t floats,
                       uint32_t segments, struct error *err);
bool gradient_pool_has_spare(struct gradient_pool *pool);
/* With one reference, or NULL if there is none to spare. */
struct gradient_buffer *gradient_pool_take(struct gradient_pool *pool);
/* The same, but if none is spare it makes one in pinned host memory, with all pushed chunks zeroed. */
struct gradient_buffer *gradient_pool_take_host(struct gradient_pool *pool, struct device *device,
                                                const struct layout *layout, struct error *err);

struct gradient_buffer *gradient_buffer_ref(struct gradient_buffer *buffer);
void gradient_buffer_unref(struct gradient_buffer *buffer); /* Accepts NULL. */

/* Wraps one chunk of a host buffer without copying it, and holds a reference. NULL when memory is short. */
struct buffer *gradient_buffer_slice(struct gradient_buffer *buffer, const struct chunk *chunk);
