#include "worker/engine/passes.h"

/* Layers `first` to `last`, both included, in one direction. */
struct part {
    const char *name;
    void (*run)(struct executor *, const struct pass *, int layer);
    enum queue queue;
    int first, last;
    struct recording **recording;
};

static struct part forward_part(struct passes *passes, bool training)
{
    return (struct part){"forward",
                         executor_forward,
                         QUEUE_COMPUTE,
                         0,
                         passes->model->layer_count - 1,
                         training ? &passes->forward : &passes->evaluation};
}

static struct part segment_from(const struct passes *passes, const struct stretch *stretch, int first)
{
    int last = first;
    while (last > stretch->to_layer && !executor_defers(passes->executor, last)) last--;
    return (struct part){"backward", executor_backward, QUEUE_COMPUTE, first, last, &passes->segments[first]};
}

static struct part weight_gradient_part(const struct passes *passes, int layer)
{
    return (struct part){"weight gradient",
                         executor_weight_gradient,
                         QUEUE_WEIGHT_GRADIENTS,
                         layer,
                         layer,
                         &passes->weight_gradients[layer]};
}

/* A failure sticks to the device, so a later call reports it too. */
static bool drain(const struct passes *passes, enum queue queue, struct error *err)
{
    const struct backend *backend = passes->holdings->backend;
    backend->fence_record(passes->holdings->device, queue, passes->computed);
    return backend->fence_wait(passes->computed, err);
}

static void queue_layers(const struct passes *passes, struct part part)
{
    const struct backend *backend = passes->holdings->backend;
    const int step = part.first <= part.last ? 1 : -1;
    struct error reported_later;
    for (int layer = part.first; layer != part.last + step; layer += step) {
        if (passes->goes_on && !passes->goes_on(passes->context)) break;
        if (backend->name_work) backend->name_work(passes->model->layers[layer].name, part.name);
        part.run(passes->executor, &passes->pass, layer);
        if (passes->waits_for_each_layer && !drain(passes, part.queue, &reported_later)) break;
    }
    if (backend->name_work) backend->name_work(NULL, NULL);
}

static void queue_part(const struct passes *passes, struct part part)
{
    if (*part.recording)
        passes->holdings->backend->replay(passes->holdings->device, *part.recording);
    else
        queue_layers(passes, part);
}

static void record_part(const struct passes *passes, struct part part)
{
    if (passes->holdings->error.code) return;
    passes->holdings->backend->record_begin(passes->holdings->device, part.queue);
    queue_layers(passes, part);
    *part.recording = hold_recording(passes->holdings, part.queue);
}

void passes_forward(struct passes *passes, bool training)
{
    passes->pass.training = training;
    queue_part(passes, forward_part(passes, training));
}

static void queue_weight_gradient(const struct passes *passes, int layer)
{
    const struct backend *backend = passes->holdings->backend;
    struct device *device = passes->holdings->device;
    backend->fence_record(device, QUEUE_COMPUTE, passes->computed);
    backend->fence_await(device, QUEUE_WEIGHT_GRADIENTS, passes->computed);
    /* The next segment reuses the memory that the weight gradient before this one reads. */
    backend->fence_await(device, QUEUE_COMPUTE, passes->weight_gradient_done);
    queue_part(passes, weight_gradient_part(passes, layer));
    backend->fence_record(device, QUEUE_WEIGHT_GRADIENTS, passes->weight_gradient_done);
}

void passes_backward(struct passes *passes, const struct stretch *stretch)
{
    for (int first = stretch->from_layer - 1; first >= stretch->to_layer;) {
        const struct part segment = segment_from(passes, stretch, first);
        queue_part(passes, segment);
        if (executor_defers(passes->executor, segment.last)) queue_weight_gradient(passes, segment.last);
        first = segment.last - 1;
    }
}

void passes_hand_over(struct passes *passes, enum queue queue)
{
    const struct backend *backend = passes->holdings->backend;
    struct device *device = passes->holdings->device;
    backend->fence_record(device, QUEUE_COMPUTE, passes->computed);
    backend->fence_await(device, queue, passes->computed);
    backend->fence_await(device, queue, passes->weight_gradient_done);
}

void passes_init(struct passes *passes)
{
    const size_t layers = (size_t)passes->model->layer_count;
    passes->computed = hold_fence(passes->holdings);
    passes->weight_gradient_done = hold_fence(passes->holdings);
    passes->segments = hold_array(passes->holdings, layers, sizeof(struct recording *));
    passes->weight_gradients = hold_array(passes->holdings, layers, sizeof(struct recording *));
}

static void for_each_part(struct passes *passes, const struct stretch *stretches, uint32_t stretch_count,
                          void (*visit)(const struct passes *, struct part))
{
    for (int training = 0; training <= (stretch_count > 0); training++) {
        passes->pass.training = training;
        visit(passes, forward_part(passes, training));
    }
    for (uint32_t i = 0; i < stretch_count; i++) {
        for (int first = stretches[i].from_layer - 1; first >= stretches[i].to_layer;) {
            const struct part segment = segment_from(passes, &stretches[i], first);
            visit(passes, segment);
            if (executor_defers(passes->executor, segment.last))
                visit(passes, weight_gradient_part(passes, segment.last));
            first = segment.last - 1;
        }
    }
}

bool passes_warm_up(struct passes *passes, const struct stretch *stretches, uint32_t stretch_count,
                    bool records, struct error *err)
{
    passes->waits_for_each_layer = true;
    for_each_part(passes, stretches, stretch_count, queue_layers);
    passes->waits_for_each_layer = false;
    if (!drain(passes, QUEUE_COMPUTE, err)) return false;
    if (records && passes->holdings->backend->record_begin)
        for_each_part(passes, stretches, stretch_count, record_part);
    return holdings_sound(passes->holdings, err);
}
