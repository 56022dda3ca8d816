#include "common/buffer.h"

#include <limits.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "common/util.h"

struct counted_buffer {
    struct buffer buffer;
    atomic_size_t references;
    void (*release)(void *context);
    void *context;
};

static atomic_size_t live_bytes;

static struct buffer *adopt(struct counted_buffer *counted, void *data, size_t bytes)
{
    *counted = (struct counted_buffer){.buffer = {data, bytes}, .references = 1};
    atomic_fetch_add_explicit(&live_bytes, bytes, memory_order_relaxed);
    return &counted->buffer;
}

struct buffer *buffer_create(size_t bytes)
{
    /* Aligned by hand: glibc's memalign cannot reuse its own freed blocks, so the heap would creep. */
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    struct counted_buffer *counted = malloc(sizeof *counted + BUFFER_ALIGNMENT + bytes);
    if (!counted) return NULL;
    char *after = (char *)(counted + 1);
    return adopt(counted, after + (round_up((uintptr_t)after, BUFFER_ALIGNMENT) - (uintptr_t)after), bytes);
}

struct buffer *buffer_wrap(void *data, size_t bytes, void (*release)(void *context), void *context)
{
    struct counted_buffer *counted = malloc(sizeof *counted);
    if (!counted) return NULL;
    struct buffer *buffer = adopt(counted, data, bytes);
    counted->release = release;
    counted->context = context;
    return buffer;
}

/* Not buffer_release, since this function's address marks a slice. */
static void release_whole(void *whole)
{
    buffer_unref(whole);
}

struct buffer *buffer_slice(struct buffer *whole, size_t offset, size_t bytes)
{
    struct buffer *slice = buffer_wrap((char *)whole->data + offset, bytes, release_whole, whole);
    if (!slice) return NULL;
    buffer_ref(whole);
    atomic_fetch_sub_explicit(&live_bytes, bytes, memory_order_relaxed); /* The whole is counted already. */
    return slice;
}

struct buffer *buffer_ref(struct buffer *buffer)
{
    if (buffer) atomic_fetch_add(&((struct counted_buffer *)buffer)->references, 1);
    return buffer;
}

void buffer_unref(struct buffer *buffer)
{
    struct counted_buffer *counted = (struct counted_buffer *)buffer;
    if (!counted || atomic_fetch_sub(&counted->references, 1) != 1) return;
    if (counted->release != release_whole)
        atomic_fetch_sub_explicit(&live_bytes, buffer->bytes, memory_order_relaxed);
    if (counted->release) counted->release(counted->context);
    free(counted);
}

void buffer_release(void *buffer)
{
    buffer_unref(buffer);
}

void buffer_replace(struct buffer **slot, struct buffer *buffer)
{
    struct buffer *old = *slot;
    *slot = buffer_ref(buffer);
    buffer_unref(old);
}

size_t buffer_live_bytes(void)
{
    return atomic_load_explicit(&live_bytes, memory_order_relaxed);
}

void buffer_keep_freed_memory(void)
{
    /* A thread's heap holds blocks of up to 64 MiB, such as a large batch that ZeroMQ receives.
     * Before 2.35, glibc refuses a threshold above half of that. */
    if (!mallopt(M_MMAP_THRESHOLD, 64 << 20)) mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_TOP_PAD, 64 << 20);
}

void buffer_share_one_heap(void)
{
    mallopt(M_ARENA_MAX, 1);
}
