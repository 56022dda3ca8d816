/* uploads.h: brings weights and pixels to a device that has memory of its own, on QUEUE_IN and through pinned
 * buffers, so that the next tower's can travel while this one computes. Use it on the device's thread.
 * A failure sticks to the device, and shows at the next fence_wait. */
#pragma once
#include "common/plan.h"
#include "worker/engine/holdings.h"
#include "worker/weight_set.h"

struct uploads {
    const struct backend *backend;
    struct device *device;
    const struct plan *plan;

    float *weights; /* The flat vector on the device. */
    uint16_t *rounded_weights;
    char *pinned_weights;
    struct buffer **chunks; /* What each part of `weights` holds, or will. */
    struct fence **chunk_sent;
    struct fence *weights_sent, *weights_read;

    uint8_t *pixels; /* Where the network reads them: recordings need one address. */
    uint8_t *next_pixels, *pinned_pixels;
    struct buffer *next_batch;
    struct fence *pixels_sent, *pixels_read;
};

uint64_t uploads_device_bytes(const struct plan *plan);
/* Takes what it needs from `holdings`, where a failure shows. */
void uploads_init(struct uploads *uploads, const struct plan *plan, struct holdings *holdings);
/* Drops its buffers. Accepts one that is all zeros. */
void uploads_clear(struct uploads *uploads);

/* Each starts a copy, unless that very buffer is there already. */
void uploads_send_chunk(struct uploads *uploads, uint32_t chunk, struct buffer *values);
void uploads_send_batch(struct uploads *uploads, struct buffer *batch);

/* Compute work queued between these two finds `set` in uploads->weights. */
void uploads_lend_weights(struct uploads *uploads, const struct weight_set *set);
void uploads_return_weights(struct uploads *uploads);
/* Compute work queued from now on finds the batch in uploads->pixels. */
void uploads_use_batch(struct uploads *uploads, struct buffer *batch);
