#include "worker/engine/passes.h"

/* Layers `first` to `last`, both included, in one direction. */
struct layer_range {
    const char *name;
    void (*run)(struct executor *, const struct pass *, int layer);
    enum queue queue;
    int first, last;
    struct recording **recording;
};

static struct layer_range forward_range(struct passes *passes, bool training)
{
    return (struct layer_range){"forward",
                                executor_forward,
                                QUEUE_COMPUTE,
                                0,
                                passes->model->layer_count - 1,
                                training ? &passes->forward : &passes->evaluation};
}

static struct layer_range backward_range_from(const struct passes *passes,
                                              const struct backward_segment *segment, int first)
{
    int last = first;
    while (last > segment->to_layer && !executor_defers(passes->executor, last)) last--;
    return (struct layer_range){
        "backward", executor_backward, QUEUE_COMPUTE, first, last, &passes->backward_ranges[first]};
}

static struct layer_range weight_gradient_range(const struct passes *passes, int layer)
{
    return (struct layer_range){"weight gradient",
                                executor_weight_gradient,
                                QUEUE_WEIGHT_GRADIENTS,
                                layer,
                                layer,
                                &passes->weight_gradients[layer]};
}

/* A failure sticks to the device, so a later call reports it too. */
static bool drain(const struct passes *passes, enum queue queue, struct error *err)
{
    const struct backend *backend = passes->resources->backend;
    backend->fence_record(passes->resources->device, queue, passes->computed);
    return backend->fence_wait(passes->computed, err);
}

static void queue_layers(const struct passes *passes, struct layer_range range)
{
    const struct backend *backend = passes->resources->backend;
    const int step = range.first <= range.last ? 1 : -1;
    struct error reported_later;
    for (int layer = range.first; layer != range.last + step; layer += step) {
        if (passes->should_continue && !passes->should_continue(passes->context)) break;
        if (backend->name_work) backend->name_work(passes->model->layers[layer].name, range.name);
        range.run(passes->executor, &passes->pass, layer);
        if (passes->waits_for_each_layer && !drain(passes, range.queue, &reported_later)) break;
    }
    if (backend->name_work) backend->name_work(NULL, NULL);
}

static void queue_range(const struct passes *passes, struct layer_range range)
{
    if (*range.recording)
        passes->resources->backend->replay(passes->resources->device, *range.recording);
    else
        queue_layers(passes, range);
}

static void record_range(const struct passes *passes, struct layer_range range)
{
    if (passes->resources->error.code) return;
    passes->resources->backend->record_begin(passes->resources->device, range.queue);
    queue_layers(passes, range);
    *range.recording = resources_end_recording(passes->resources, range.queue);
}

void passes_forward(struct passes *passes, bool training)
{
    passes->pass.training = training;
    queue_range(passes, forward_range(passes, training));
}

static void queue_weight_gradient(const struct passes *passes, int layer)
{
    const struct backend *backend = passes->resources->backend;
    struct device *device = passes->resources->device;
    backend->fence_record(device, QUEUE_COMPUTE, passes->computed);
    backend->fence_await(device, QUEUE_WEIGHT_GRADIENTS, passes->computed);
    /* The next range reuses the memory that the weight gradient before this one reads. */
    backend->fence_await(device, QUEUE_COMPUTE, passes->weight_gradient_done);
    queue_range(passes, weight_gradient_range(passes, layer));
    backend->fence_record(device, QUEUE_WEIGHT_GRADIENTS, passes->weight_gradient_done);
}

void passes_backward(struct passes *passes, const struct backward_segment *segment)
{
    for (int first = segment->from_layer - 1; first >= segment->to_layer;) {
        const struct layer_range range = backward_range_from(passes, segment, first);
        queue_range(passes, range);
        if (executor_defers(passes->executor, range.last)) queue_weight_gradient(passes, range.last);
        first = range.last - 1;
    }
}

void passes_join(struct passes *passes, enum queue queue)
{
    const struct backend *backend = passes->resources->backend;
    struct device *device = passes->resources->device;
    backend->fence_record(device, QUEUE_COMPUTE, passes->computed);
    backend->fence_await(device, queue, passes->computed);
    backend->fence_await(device, queue, passes->weight_gradient_done);
}

void passes_init(struct passes *passes)
{
    const size_t layers = (size_t)passes->model->layer_count;
    passes->computed = resources_create_fence(passes->resources);
    passes->weight_gradient_done = resources_create_fence(passes->resources);
    passes->backward_ranges = resources_calloc(passes->resources, layers, sizeof(struct recording *));
    passes->weight_gradients = resources_calloc(passes->resources, layers, sizeof(struct recording *));
}

static void for_each_range(struct passes *passes, const struct backward_segment *segments,
                           uint32_t segment_count, void (*visit)(const struct passes *, struct layer_range))
{
    for (int training = 0; training <= (segment_count > 0); training++) {
        passes->pass.training = training;
        visit(passes, forward_range(passes, training));
    }
    for (uint32_t i = 0; i < segment_count; i++) {
        for (int first = segments[i].from_layer - 1; first >= segments[i].to_layer;) {
            const struct layer_range range = backward_range_from(passes, &segments[i], first);
            visit(passes, range);
            if (executor_defers(passes->executor, range.last))
                visit(passes, weight_gradient_range(passes, range.last));
            first = range.last - 1;
        }
    }
}

bool passes_warm_up(struct passes *passes, const struct backward_segment *segments, uint32_t segment_count,
                    bool records, struct error *err)
{
    passes->waits_for_each_layer = true;
    for_each_range(passes, segments, segment_count, queue_layers);
    passes->waits_for_each_layer = false;
    if (!drain(passes, QUEUE_COMPUTE, err)) return false;
    if (records && passes->resources->backend->record_begin)
        for_each_range(passes, segments, segment_count, record_range);
    return resources_ok(passes->resources, err);
}
