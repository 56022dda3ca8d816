/* uploads.h: brings pixels to a device that has memory of its own, on QUEUE_IN and through pinned
 * buffers, so that the next tower's can travel while this one computes. Use it on the device's thread.
 * A failure sticks to the device, and shows at the next fence_wait. */
#pragma once
#include "common/buffer.h"
#include "vision/plan.h"
#include "worker/engine/device_resources.h"

struct uploads {
    const struct backend *backend;
    struct device *device;
    const struct plan *plan;

    uint8_t *pixels; /* Where the network reads them: recordings need one address. */
    uint8_t *next_pixels, *pinned_pixels;
    struct buffer *next_batch;
    struct fence *pixels_sent, *pixels_read;
};

uint64_t uploads_device_bytes(const struct plan *plan);
/* Takes what it needs from `resources`, where a failure shows. */
void uploads_init(struct uploads *uploads, const struct plan *plan, struct device_resources *resources);
/* Drops its buffer. Accepts one that is all zeros. */
void uploads_clear(struct uploads *uploads);

/* Starts a copy, unless those very bytes are there already. */
void uploads_send_batch(struct uploads *uploads, struct buffer *batch);
/* Compute work queued from now on finds the batch in uploads->pixels. */
void uploads_use_batch(struct uploads *uploads, struct buffer *batch);
