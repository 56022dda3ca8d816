/* Each of a few threads makes a slice's batch, waits for a device to compute it, and waits for its turn to
 * hand the result on. Their number bounds the memory. */
#include "cli/local/inference.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/host.h"
#include "common/util.h"
#include "worker/engine/devices.h"

struct pipeline;

struct courier {
    struct pipeline *pipeline;
    pthread_t thread;
    struct slice_result result;
    float **taps;
    bool computing;
};

struct pipeline {
    const struct plan *plan;
    const struct inference *inference;
    struct devices *devices;
    struct weight_set *weights;
    struct courier *couriers;
    uint32_t courier_count;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint32_t started, consumed; /* Slices. */
    struct error error;         /* The first. */
};

bool inference_plan(struct trained *trained, uint64_t samples, struct error *err)
{
    if (samples == 0 || samples > UINT32_MAX)
        return error_usage(err, "there are %s images; give other data", samples ? "too many" : "no");
    struct plan *plan = &trained->plan;
    plan->tower_images = (uint32_t)MIN_OF(tower_images_asked(&trained->settings), samples);
    plan->eval_samples = samples;
    plan->eval_slices = (uint32_t)divide_up(samples, plan->tower_images);
    plan->towers = MIN_OF(plan->eval_slices, MAX_TOWERS);
    return true;
}

static size_t tap_bytes(const struct pipeline *pipeline, size_t tap)
{
    const struct layer *layer = &pipeline->plan->model->layers[pipeline->inference->taps[tap]];
    return pipeline->plan->tower_images * shape_count(layer->out) * sizeof(float);
}

static void fail(struct pipeline *pipeline, const struct error *err)
{
    pthread_mutex_lock(&pipeline->lock);
    if (!pipeline->error.code) pipeline->error = *err;
    pthread_cond_broadcast(&pipeline->changed);
    pthread_mutex_unlock(&pipeline->lock);
}

static void on_event(void *context, const struct device_event *event)
{
    struct pipeline *pipeline = context;
    if (event->kind == DEVICE_FAILED) fail(pipeline, event->error);
    if (event->kind != DEVICE_DONE) return;
    pthread_mutex_lock(&pipeline->lock);
    struct courier *courier = pipeline->couriers;
    while (!courier->computing || courier->result.slice != event->unit) courier++;
    for (size_t i = 0; i < pipeline->inference->tap_count; i++)
        memcpy(courier->taps[i], event->taps[i], tap_bytes(pipeline, i));
    courier->result.counts = event->counts;
    courier->computing = false;
    pthread_cond_broadcast(&pipeline->changed);
    pthread_mutex_unlock(&pipeline->lock);
}

static bool take_slice(struct courier *courier)
{
    struct pipeline *pipeline = courier->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    bool taken = !pipeline->error.code && pipeline->started < pipeline->plan->eval_slices;
    if (taken) {
        courier->result = (struct slice_result){.slice = pipeline->started++, .taps = courier->taps};
        courier->computing = true;
    }
    pthread_mutex_unlock(&pipeline->lock);
    return taken;
}

static void deliver(struct courier *courier)
{
    struct pipeline *pipeline = courier->pipeline;
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->error.code && (courier->computing || pipeline->consumed != courier->result.slice))
        pthread_cond_wait(&pipeline->changed, &pipeline->lock);
    bool failed = pipeline->error.code;
    pthread_mutex_unlock(&pipeline->lock);
    if (failed) return;

    struct error err;
    if (!pipeline->inference->consume(pipeline->inference->context, &courier->result, &err))
        fail(pipeline, &err);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->consumed++;
    pthread_cond_broadcast(&pipeline->changed);
    pthread_mutex_unlock(&pipeline->lock);
}

static void *courier_main(void *context)
{
    struct courier *courier = context;
    struct pipeline *pipeline = courier->pipeline;
    while (take_slice(courier)) {
        struct error err;
        struct device_task task = {.key = {SPLIT_VAL, 0, courier->result.slice},
                                   .weights = pipeline->weights};
        task.batch = pipeline->inference->produce(pipeline->inference->context, task.key.unit, &err);
        if (!task.batch) {
            fail(pipeline, &err);
            break;
        }
        courier->result.labels = batch_labels(task.batch->data);
        devices_run(pipeline->devices, &task);
        deliver(courier);
        buffer_unref(task.batch);
    }
    return NULL;
}

static struct weight_set *encode_weights(const struct plan *plan, const float *flat)
{
    enum precision precision = plan->job.training.precision;
    struct weight_set *set = weight_set_create(plan->chunks.count);
    for (uint32_t i = 0; set && i < plan->chunks.count; i++) {
        const struct chunk *chunk = &plan->chunks.chunks[i];
        struct buffer *wire = buffer_create(chunk_wire_bytes(plan->model, chunk, precision));
        if (!wire) {
            weight_set_unref(set);
            return NULL;
        }
        chunk_encode(plan->model, chunk, precision, flat + chunk->offset, wire->data);
        weight_set_put(set, i, wire);
        buffer_unref(wire);
    }
    return set;
}

static bool make_couriers(struct pipeline *pipeline, const struct device_settings *settings)
{
    /* Enough to keep every device fed, and every core decoding where the devices are GPUs. */
    uint32_t cores = (uint32_t)(settings->threads ? settings->threads : host_cpu_count());
    uint32_t count =
        MIN_OF(MAX_OF(devices_towers_at_once(pipeline->devices) + 2, cores), pipeline->plan->eval_slices);
    pipeline->couriers = calloc(count, sizeof *pipeline->couriers);
    if (!pipeline->couriers) return false;
    pipeline->courier_count = count;
    for (struct courier *courier = pipeline->couriers; courier < pipeline->couriers + count; courier++) {
        courier->pipeline = pipeline;
        courier->taps = calloc(pipeline->inference->tap_count + 1, sizeof *courier->taps);
        if (!courier->taps) return false;
        for (size_t i = 0; i < pipeline->inference->tap_count; i++)
            if (!(courier->taps[i] = malloc(tap_bytes(pipeline, i)))) return false;
    }
    return true;
}

static void free_couriers(struct pipeline *pipeline)
{
    for (uint32_t i = 0; i < pipeline->courier_count; i++) {
        for (float **tap = pipeline->couriers[i].taps; tap && *tap; tap++) free(*tap);
        free(pipeline->couriers[i].taps);
    }
    free(pipeline->couriers);
}

/* The calling thread is the first courier; if others cannot start, it does more itself. */
static void run_couriers(struct pipeline *pipeline)
{
    struct courier *couriers = pipeline->couriers;
    uint32_t started = 1;
    while (started < pipeline->courier_count &&
           pthread_create(&couriers[started].thread, NULL, courier_main, &couriers[started]) == 0)
        started++;
    courier_main(couriers);
    while (--started > 0) pthread_join(couriers[started].thread, NULL);
}

bool inference_run(const struct trained *trained, const struct inference *inference, struct error *err)
{
    struct pipeline pipeline = {.plan = &trained->plan,
                                .inference = inference,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
    struct devices_config config = {.plan = pipeline.plan,
                                    .settings = &trained->settings.device,
                                    .callback = on_event,
                                    .context = &pipeline,
                                    .only_evaluates = true,
                                    .taps = inference->taps,
                                    .tap_count = inference->tap_count};
    pipeline.devices = devices_open(&config, err);
    if (!pipeline.devices) return false;
    pipeline.weights = encode_weights(pipeline.plan, trained->flat);
    if (pipeline.weights && make_couriers(&pipeline, config.settings))
        run_couriers(&pipeline);
    else
        error_fail(&pipeline.error, "no memory to run the model; free some, or lower --tower-images");

    devices_destroy(pipeline.devices);
    free_couriers(&pipeline);
    weight_set_unref(pipeline.weights);
    if (pipeline.error.code) *err = pipeline.error;
    return !pipeline.error.code;
}
