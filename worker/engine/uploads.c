#include "worker/engine/uploads.h"

#include <string.h>

#include "worker/engine/same_bytes.h"

static size_t pixel_bytes(const struct plan *plan)
{
    return objective_views(&vision_of(&plan->job)->objective) *
           view_bytes(plan->tower_images, plan->image_size);
}

uint64_t uploads_device_bytes(const struct plan *plan)
{
    return 2 * pixel_bytes(plan);
}

void uploads_init(struct uploads *uploads, const struct plan *plan, struct device_resources *resources)
{
    *uploads = (struct uploads){.backend = resources->backend, .device = resources->device, .plan = plan};
    uploads->pixels = resources_allocate(resources, pixel_bytes(plan));
    uploads->next_pixels = resources_allocate(resources, pixel_bytes(plan));
    uploads->pinned_pixels = resources_allocate_pinned(resources, pixel_bytes(plan));
    uploads->pixels_sent = resources_create_fence(resources);
    uploads->pixels_read = resources_create_fence(resources);
}

void uploads_clear(struct uploads *uploads)
{
    buffer_replace(&uploads->next_batch, NULL);
}

void uploads_send_batch(struct uploads *uploads, struct buffer *batch)
{
    if (same_bytes(uploads->next_batch, batch)) return;
    const struct backend *backend = uploads->backend;
    size_t bytes = pixel_bytes(uploads->plan);
    const uint8_t *pixels = batch_pixels(batch->data, uploads->plan->tower_images);
    /* Pinned memory may be refilled only once the copy that last read it is over. */
    struct error reported_later;
    if (!backend->fence_wait(uploads->pixels_sent, &reported_later)) return;
    memcpy(uploads->pinned_pixels, pixels, bytes);
    backend->fence_await(uploads->device, QUEUE_IN, uploads->pixels_read);
    backend->upload(uploads->device, QUEUE_IN, uploads->next_pixels, uploads->pinned_pixels, bytes);
    backend->fence_record(uploads->device, QUEUE_IN, uploads->pixels_sent);
    buffer_replace(&uploads->next_batch, batch);
}

void uploads_use_batch(struct uploads *uploads, struct buffer *batch)
{
    const struct backend *backend = uploads->backend;
    uploads_send_batch(uploads, batch);
    backend->fence_await(uploads->device, QUEUE_COMPUTE, uploads->pixels_sent);
    backend->copy(uploads->device, QUEUE_COMPUTE, uploads->pixels, uploads->device, uploads->next_pixels,
                  pixel_bytes(uploads->plan));
    backend->fence_record(uploads->device, QUEUE_COMPUTE, uploads->pixels_read);
    buffer_replace(&uploads->next_batch, NULL);
}
