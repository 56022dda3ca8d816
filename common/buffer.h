/* buffer.h: reference-counted bytes, shared between threads and with ZeroMQ.
 * Write to a buffer only while nobody else has been given it. */
#pragma once
#include <stddef.h>

enum { BUFFER_ALIGNMENT = 64 };

struct buffer {
    void *data;
    size_t bytes;
};

/* Uninitialised and aligned, with one reference. NULL when memory is short. */
struct buffer *buffer_create(size_t bytes);
/* Adopts foreign memory. The thread that drops the last reference calls `release(context)`.
 * On NULL the memory is still the caller's. */
struct buffer *buffer_wrap(void *data, size_t bytes, void (*release)(void *context), void *context);

/* A part of `whole`, to which it holds a reference. NULL when memory is short. */
struct buffer *buffer_slice(struct buffer *whole, size_t offset, size_t bytes);

/* Both accept NULL. */
struct buffer *buffer_ref(struct buffer *buffer);
void buffer_unref(struct buffer *buffer);
void buffer_release(void *buffer); /* buffer_unref, as a callback. */

/* Drops what `slot` holds and stores a new reference to `buffer`, which may be NULL. */
void buffer_replace(struct buffer **slot, struct buffer *buffer);

/* The bytes of all buffers that are alive in this process. */
size_t buffer_live_bytes(void);

/* Keeps freed memory in the process, so that each step reuses the last one's buffers without page faults. */
void buffer_keep_freed_memory(void);
/* Lets any thread reuse what another has allocated. Otherwise each has a heap of its own, and a server would
 * keep a whole state's worth for the thread that received its first one. Call it before any thread starts. */
void buffer_share_one_heap(void);
