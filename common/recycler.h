/* recycler.h: buffers of one size whose memory is used again. malloc would return a large block to the
 * kernel, and each new one would cost a page fault for every 4 KiB. Safe from any thread. */
#pragma once
#include "common/buffer.h"

struct recycler;

/* NULL when memory is short. */
struct recycler *recycler_create(size_t bytes);
/* Accepts NULL. Buffers that are still held stay valid. */
void recycler_destroy(struct recycler *recycler);

/* As buffer_create. Its memory comes back with the last reference. */
struct buffer *recycler_take(struct recycler *recycler);
