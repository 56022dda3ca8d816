/* resize_kernels.h: the two passes of a resize, for one kind of processor. */
#pragma once
#include "feeder/image/resize.h"

struct resize_kernels {
    /* Resizes every row of `from`. Each row of `to` has a spare byte after it. */
    void (*across)(const struct taps *columns, struct pixels from, uint8_t *to, size_t to_stride);
    /* Mixes `taps` rows into one of `bytes` bytes. */
    void (*down)(const int16_t *weights, size_t taps, const uint8_t *from, size_t stride, uint8_t *to,
                 size_t bytes);
};

extern const struct resize_kernels portable_resize_kernels;

/* The fastest that this processor runs. */
const struct resize_kernels *best_resize_kernels(void);
