/* placement.h: packs blocks of memory into one arena, sharing bytes between those never alive together. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct block {
    size_t bytes;    /* May be 0. */
    int first, last; /* It is alive at both of these times, and between them. */
    size_t offset;   /* The result: a multiple of DEVICE_ALIGNMENT. */
};

/* False when there is no memory for the work. */
bool place_blocks(struct block *blocks, size_t count, size_t *arena_bytes);
