/* same_bytes.h: how the engine recognises a batch or a chunk of weights that it has already uploaded. */
#pragma once
#include <stdbool.h>

#include "common/buffer.h"

/* Callers may wrap the same bytes in a new buffer for each call, so this compares the bytes' addresses.
 * Hold a reference to both: then neither's memory can have been reused. False if either is NULL. */
static inline bool same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a && b && a->data == b->data;
}
