#include "worker/engine/gpu_weights.h"

#include <assert.h>
#include <pthread.h>

#include "worker/engine/same_bytes.h"

struct layer_state {
    uint32_t pieces;   /* How many pieces its tensors are cut into, over all chunks. */
    uint32_t received; /* How many have arrived since it was last packed. */
};

struct gpu_weights {
    const struct plan *plan;
    pthread_mutex_t lock;
    float *pinned, *flat; /* The same vector on the host and on the GPU. */
    void *packed;
    struct buffer **chunks; /* By chunk: the values last sent to `flat`. */
    struct fence **chunk_sent;
    struct layer_state *layers;
    struct fence *last_call; /* Passes when all the work queued so far is done. */
};

static size_t flat_bytes(const struct plan *plan)
{
    return plan->model->floats * sizeof(float);
}

uint64_t gpu_weights_device_bytes(const struct plan *plan, const struct executor *executor)
{
    return flat_bytes(plan) + executor_packed_bytes(executor);
}

static int layer_of_piece(const struct plan *plan, const struct chunk *chunk, int piece)
{
    return plan->model->tensors[chunk->first_tensor + piece].layer;
}

struct gpu_weights *gpu_weights_create(const struct plan *plan, const struct passes *passes)
{
    struct device_resources *resources = passes->resources;
    struct gpu_weights *weights = resources_calloc(resources, 1, sizeof *weights);
    if (!weights) return NULL;
    *weights = (struct gpu_weights){.plan = plan, .lock = PTHREAD_MUTEX_INITIALIZER};
    weights->pinned = resources_allocate_pinned(resources, flat_bytes(plan));
    weights->flat = resources_allocate(resources, flat_bytes(plan));
    weights->packed = resources_allocate(resources, executor_packed_bytes(passes->executor));
    weights->chunks = resources_calloc(resources, plan->layout->chunk_count, sizeof(struct buffer *));
    weights->chunk_sent = resources_calloc(resources, plan->layout->chunk_count, sizeof(struct fence *));
    weights->last_call = resources_create_fence(resources);
    weights->layers = resources_calloc(resources, (size_t)plan->model->layer_count, sizeof *weights->layers);
    if (!weights->layers) return NULL;
    for (uint32_t i = 0; i < plan->layout->chunk_count; i++) {
        const struct chunk *chunk = &plan->layout->chunks[i];
        weights->chunk_sent[i] = resources_create_fence(resources);
        for (uint32_t piece = 0; piece < chunk->tensor_count; piece++)
            weights->layers[layer_of_piece(plan, chunk, piece)].pieces++;
    }
    return weights;
}

void gpu_weights_clear(struct gpu_weights *weights)
{
    for (uint32_t i = 0; weights && i < weights->plan->layout->chunk_count; i++)
        buffer_replace(&weights->chunks[i], NULL);
}

static void begin_call(struct gpu_weights *weights, const struct device_resources *caller)
{
    pthread_mutex_lock(&weights->lock);
    caller->backend->fence_await(caller->device, QUEUE_IN, weights->last_call);
}

static void pack_layer(struct gpu_weights *weights, const struct passes *caller, int layer)
{
    struct pass pass = caller->pass;
    pass.packed = weights->packed;
    executor_load(caller->executor, &pass, layer, weights->flat);
    weights->layers[layer].received = 0;
}

/* Pieces that lie end to end go in one copy. */
static void upload_pieces(const struct gpu_weights *weights, const struct device_resources *caller,
                          const struct chunk *chunk)
{
    const struct plan *plan = weights->plan;
    for (uint32_t next = 0; next < chunk->tensor_count;) {
        const size_t start = chunk_piece_at(plan->layout, chunk, next).place_bytes;
        size_t end = start;
        for (; next < chunk->tensor_count; next++) {
            const struct chunk_piece piece = chunk_piece_at(plan->layout, chunk, next);
            if (piece.place_bytes != end) break;
            end += piece.wire_bytes;
        }
        caller->backend->upload(caller->device, QUEUE_IN, (char *)weights->flat + start,
                                (char *)weights->pinned + start, end - start);
    }
}

static void send_chunk(struct gpu_weights *weights, const struct passes *caller, uint32_t index,
                       struct buffer *values)
{
    const struct plan *plan = weights->plan;
    const struct chunk *chunk = &plan->layout->chunks[index];
    const struct backend *backend = caller->resources->backend;
    struct error reported_later;
    /* Pinned memory may be refilled only once the copy that last read it is over. */
    if (same_bytes(weights->chunks[index], values) ||
        !backend->fence_wait(weights->chunk_sent[index], &reported_later))
        return;
    chunk_decode(plan->layout, chunk, values->data, weights->pinned);
    upload_pieces(weights, caller->resources, chunk);
    backend->fence_record(caller->resources->device, QUEUE_IN, weights->chunk_sent[index]);
    buffer_replace(&weights->chunks[index], values);
    for (uint32_t piece = 0; piece < chunk->tensor_count; piece++) {
        const int layer = layer_of_piece(plan, chunk, piece);
        if (++weights->layers[layer].received == weights->layers[layer].pieces)
            pack_layer(weights, caller, layer);
    }
}

void gpu_weights_send(struct gpu_weights *weights, const struct passes *caller, uint32_t chunk,
                      struct buffer *values)
{
    const struct device_resources *own = caller->resources;
    begin_call(weights, own);
    send_chunk(weights, caller, chunk, values);
    own->backend->fence_record(own->device, QUEUE_IN, weights->last_call);
    pthread_mutex_unlock(&weights->lock);
}

void gpu_weights_use(struct gpu_weights *weights, const struct passes *caller, const struct weight_set *set)
{
    const struct device_resources *own = caller->resources;
    begin_call(weights, own);
    assert(set->chunk_count == weights->plan->layout->chunk_count);
    for (uint32_t chunk = 0; chunk < set->chunk_count; chunk++)
        send_chunk(weights, caller, chunk, set->chunks[chunk]);
    /* Pack the layers of which only some pieces have changed. */
    for (int layer = 0; layer < weights->plan->model->layer_count; layer++)
        if (weights->layers[layer].received > 0) pack_layer(weights, caller, layer);
    own->backend->copy(own->device, QUEUE_IN, caller->pass.packed, own->device, weights->packed,
                       executor_packed_bytes(caller->executor));
    own->backend->fence_record(own->device, QUEUE_IN, weights->last_call);
    own->backend->fence_await(own->device, QUEUE_COMPUTE, weights->last_call);
    pthread_mutex_unlock(&weights->lock);
}
