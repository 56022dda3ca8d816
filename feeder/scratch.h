/* scratch.h: memory that one thread reuses from image to image. */
#pragma once
#include <stddef.h>

#include "common/error.h"

/* Vector loads and stores may reach this far past the last pixel, so every image is allocated with it. */
enum { SLACK_BYTES = 32 };

/* A zeroed one is empty. */
struct scratch {
    void *data;
    size_t capacity;
};

/* At least `size` bytes and the slack. Earlier contents are lost. */
void *scratch_reserve(struct scratch *scratch, size_t size, struct error *err);
void scratch_free(struct scratch *scratch);

/* Makes room for `needed` items in the growing array at `*items`. */
bool array_reserve(void *items, size_t *capacity, size_t needed, size_t item_bytes, struct error *err);
