/* vectors.h: model-sized vectors of floats, counted by reference and recycled. Safe from any thread. */
#pragma once
#include <stdatomic.h>

#include "common/buffer.h"
#include "worker/backend.h"

struct vector_pool;

struct vector {
    float *values;
    struct device *owner;  /* NULL in host memory. */
    struct fence **filled; /* In a device's own memory: for each stretch, the point where it is written. */
    atomic_uint references;
    struct vector_pool *pool;
    struct vector *next;
};

struct vector_pool *vector_pool_create(const struct backend *backend, struct error *err);
/* Vectors that are still held free themselves later; only those from vector_pool_take_host may be. */
void vector_pool_close(struct vector_pool *pool); /* Accepts NULL. */

/* Adds a zeroed vector in the device's own memory. Call it on that device's thread. */
bool vector_pool_add(struct vector_pool *pool, struct device *device, size_t floats, uint32_t stretches,
                     struct error *err);
bool vector_pool_has_spare(struct vector_pool *pool);
/* With one reference, or NULL if there is none to spare. */
struct vector *vector_pool_take(struct vector_pool *pool);
/* The same, but it adds one in pinned host memory if it must, with zeros in all chunks that are not frozen.
 */
struct vector *vector_pool_take_host(struct vector_pool *pool, struct device *device,
                                     const struct chunk_table *chunks, struct error *err);

struct vector *vector_ref(struct vector *vector);
void vector_unref(struct vector *vector); /* Accepts NULL. */

/* A chunk of a vector in host memory, which it keeps from being recycled. NULL when memory is short. */
struct buffer *vector_slice(struct vector *vector, const struct chunk *chunk);
