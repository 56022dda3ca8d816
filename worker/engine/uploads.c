#include "worker/engine/uploads.h"

#include <string.h>

static size_t pixel_bytes(const struct plan *plan)
{
    return objective_views(&plan->job.objective) * view_bytes(plan->tower_images, plan->image_size);
}

static size_t rounded_bytes(const struct plan *plan)
{
    return precision_rounds_kernels(plan->job.training.precision) ? plan->model->floats * sizeof(uint16_t)
                                                                  : 0;
}

uint64_t uploads_device_bytes(const struct plan *plan)
{
    return plan->model->floats * sizeof(float) + rounded_bytes(plan) + 2 * pixel_bytes(plan);
}

void uploads_init(struct uploads *uploads, const struct plan *plan, struct holdings *holdings)
{
    *uploads = (struct uploads){.backend = holdings->backend, .device = holdings->device, .plan = plan};
    uploads->weights = hold_memory(holdings, plan->model->floats * sizeof(float));
    if (rounded_bytes(plan)) uploads->rounded_weights = hold_memory(holdings, rounded_bytes(plan));
    uploads->pinned_weights = hold_pinned(holdings, plan->model->floats * sizeof(float));
    uploads->chunks = hold_array(holdings, plan->chunks.count, sizeof(struct buffer *));
    uploads->chunk_sent = hold_array(holdings, plan->chunks.count, sizeof(struct fence *));
    for (uint32_t i = 0; uploads->chunk_sent && i < plan->chunks.count; i++)
        uploads->chunk_sent[i] = hold_fence(holdings);
    uploads->weights_sent = hold_fence(holdings);
    uploads->weights_read = hold_fence(holdings);

    uploads->pixels = hold_memory(holdings, pixel_bytes(plan));
    uploads->next_pixels = hold_memory(holdings, pixel_bytes(plan));
    uploads->pinned_pixels = hold_pinned(holdings, pixel_bytes(plan));
    uploads->pixels_sent = hold_fence(holdings);
    uploads->pixels_read = hold_fence(holdings);
}

void uploads_clear(struct uploads *uploads)
{
    for (uint32_t i = 0; uploads->chunks && i < uploads->plan->chunks.count; i++)
        buffer_replace(&uploads->chunks[i], NULL);
    buffer_replace(&uploads->next_batch, NULL);
}

/* Refills pinned memory once the copy that last read it is over. */
static bool refill(const struct uploads *uploads, struct fence *sent, void *pinned, const void *from,
                   size_t bytes)
{
    struct error reported_later;
    if (!uploads->backend->fence_wait(sent, &reported_later)) return false;
    memcpy(pinned, from, bytes);
    return true;
}

static void send_pieces(struct uploads *uploads, const struct chunk *chunk, const char *wire)
{
    const struct backend *backend = uploads->backend;
    for (int i = 0; i < chunk->tensor_count; i++) {
        struct chunk_piece piece =
            chunk_piece_at(uploads->plan->model, chunk, i, uploads->plan->job.training.precision);
        float *wide = uploads->weights + piece.offset;
        uint16_t *rounded = uploads->rounded_weights + piece.offset;
        backend->upload(uploads->device, QUEUE_IN, piece.rounded ? (void *)rounded : wide, wire,
                        piece.wire_bytes);
        if (piece.rounded) backend->widen(uploads->device, QUEUE_IN, wide, rounded, piece.count);
        wire += piece.wire_bytes;
    }
}

void uploads_send_chunk(struct uploads *uploads, uint32_t chunk, struct buffer *values)
{
    if (uploads->chunks[chunk] == values) return;
    const struct chunk *place = &uploads->plan->chunks.chunks[chunk];
    char *pinned = uploads->pinned_weights + place->offset * sizeof(float);
    if (!refill(uploads, uploads->chunk_sent[chunk], pinned, values->data, values->bytes)) return;
    if (uploads->rounded_weights)
        send_pieces(uploads, place, pinned);
    else
        uploads->backend->upload(uploads->device, QUEUE_IN, uploads->weights + place->offset, pinned,
                                 values->bytes);
    uploads->backend->fence_record(uploads->device, QUEUE_IN, uploads->chunk_sent[chunk]);
    uploads->backend->fence_record(uploads->device, QUEUE_IN, uploads->weights_sent);
    buffer_replace(&uploads->chunks[chunk], values);
}

void uploads_lend_weights(struct uploads *uploads, const struct weight_set *set)
{
    for (uint32_t chunk = 0; chunk < set->chunk_count; chunk++)
        uploads_send_chunk(uploads, chunk, set->chunks[chunk]);
    uploads->backend->fence_await(uploads->device, QUEUE_COMPUTE, uploads->weights_sent);
}

void uploads_return_weights(struct uploads *uploads)
{
    uploads->backend->fence_record(uploads->device, QUEUE_COMPUTE, uploads->weights_read);
    uploads->backend->fence_await(uploads->device, QUEUE_IN, uploads->weights_read);
}

void uploads_send_batch(struct uploads *uploads, struct buffer *batch)
{
    if (uploads->next_batch == batch) return;
    const struct backend *backend = uploads->backend;
    size_t bytes = pixel_bytes(uploads->plan);
    const uint8_t *pixels = batch_pixels(batch->data, uploads->plan->tower_images);
    if (!refill(uploads, uploads->pixels_sent, uploads->pinned_pixels, pixels, bytes)) return;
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
