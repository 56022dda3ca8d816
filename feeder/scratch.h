/* scratch.h: memory that one thread reuses from image to image, and how work on an image can end. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* Only a fault of the image's own bytes is DAMAGED: every feeder finds it alike, so the image may be
 * replaced. A fault of this host, such as a lack of memory, is FAILED. Both come with an error. */
enum outcome { OUTCOME_OK, OUTCOME_DAMAGED, OUTCOME_FAILED };

#define outcome_damaged(err, ...) (error_format(err, ERROR_FAILED, __VA_ARGS__), OUTCOME_DAMAGED)

/* Vector loads and stores may reach this far past the last pixel, so every image is allocated with it. */
enum { SLACK_BYTES = 32 };

struct bytes {
    const uint8_t *data;
    size_t size;
};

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

static inline uint32_t little16(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8;
}

static inline uint32_t little32(const uint8_t *at)
{
    return little16(at) | little16(at + 2) << 16;
}

static inline uint32_t big16(const uint8_t *at)
{
    return (uint32_t)at[0] << 8 | at[1];
}

static inline uint32_t big32(const uint8_t *at)
{
    return big16(at) << 16 | big16(at + 2);
}
