#include "common/recycler.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/util.h"

/* The data follows this header. */
struct block {
    _Alignas(BUFFER_ALIGNMENT) struct recycler *recycler;
    struct block *next;
};

struct recycler {
    size_t bytes;
    atomic_size_t references; /* The owner's, and one for each buffer. */
    pthread_mutex_t lock;     /* Guards `unused`. */
    struct block *unused;
};

struct recycler *recycler_create(size_t bytes)
{
    struct recycler *recycler = malloc(sizeof *recycler);
    if (recycler)
        *recycler = (struct recycler){.bytes = bytes, .references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    return recycler;
}

static void unref(struct recycler *recycler)
{
    if (atomic_fetch_sub(&recycler->references, 1) != 1) return;
    for (struct block *block; (block = recycler->unused); free(block)) recycler->unused = block->next;
    pthread_mutex_destroy(&recycler->lock);
    free(recycler);
}

void recycler_destroy(struct recycler *recycler)
{
    if (recycler) unref(recycler);
}

static void give_back(void *context)
{
    struct block *block = context;
    struct recycler *recycler = block->recycler;
    pthread_mutex_lock(&recycler->lock);
    block->next = recycler->unused;
    recycler->unused = block;
    pthread_mutex_unlock(&recycler->lock);
    unref(recycler);
}

struct buffer *recycler_take(struct recycler *recycler)
{
    pthread_mutex_lock(&recycler->lock);
    struct block *block = recycler->unused;
    if (block) recycler->unused = block->next;
    pthread_mutex_unlock(&recycler->lock);
    if (!block)
        block = aligned_alloc(BUFFER_ALIGNMENT, sizeof *block + round_up(recycler->bytes, BUFFER_ALIGNMENT));
    if (!block) return NULL;
    block->recycler = recycler;
    atomic_fetch_add(&recycler->references, 1);
    struct buffer *buffer = buffer_wrap(block + 1, recycler->bytes, give_back, block);
    if (!buffer) give_back(block);
    return buffer;
}
