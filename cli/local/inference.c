/* Each of a few threads makes a slice's batch, waits for a device to compute it, and waits for its turn to
 * hand the result on. Their number bounds the memory. */
#include "cli/local/inference.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/util.h"
#include "worker/engine/devices.h"

struct depot;

struct courier {
    struct depot *depot;
    pthread_t thread;
    struct slice_result result;
    float **taps;
    bool computing;
};

/* What the couriers share. */
struct depot {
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

static size_t tap_bytes(const struct depot *depot, size_t tap)
{
    const struct layer *layer = &depot->plan->model->layers[depot->inference->taps[tap]];
    return depot->plan->tower_images * shape_count(layer->out) * sizeof(float);
}

static void fail(struct depot *depot, const struct error *err)
{
    pthread_mutex_lock(&depot->lock);
    if (!depot->error.code) depot->error = *err;
    pthread_cond_broadcast(&depot->changed);
    pthread_mutex_unlock(&depot->lock);
}

static void on_event(void *context, const struct device_event *event)
{
    struct depot *depot = context;
    if (event->kind == DEVICE_FAILED) fail(depot, event->error);
    if (event->kind != DEVICE_DONE) return;
    pthread_mutex_lock(&depot->lock);
    struct courier *courier = depot->couriers;
    while (!courier->computing || courier->result.slice != event->unit) courier++;
    for (size_t i = 0; i < depot->inference->tap_count; i++)
        memcpy(courier->taps[i], event->taps[i], tap_bytes(depot, i));
    courier->result.counts = event->counts;
    courier->computing = false;
    pthread_cond_broadcast(&depot->changed);
    pthread_mutex_unlock(&depot->lock);
}

static bool take_slice(struct courier *courier)
{
    struct depot *depot = courier->depot;
    pthread_mutex_lock(&depot->lock);
    bool taken = !depot->error.code && depot->started < depot->plan->eval_slices;
    if (taken) {
        courier->result = (struct slice_result){.slice = depot->started++, .taps = courier->taps};
        courier->computing = true;
    }
    pthread_mutex_unlock(&depot->lock);
    return taken;
}

static void deliver(struct courier *courier)
{
    struct depot *depot = courier->depot;
    pthread_mutex_lock(&depot->lock);
    while (!depot->error.code && (courier->computing || depot->consumed != courier->result.slice))
        pthread_cond_wait(&depot->changed, &depot->lock);
    bool failed = depot->error.code;
    pthread_mutex_unlock(&depot->lock);
    if (failed) return;

    struct error err;
    if (!depot->inference->consume(depot->inference->context, &courier->result, &err)) fail(depot, &err);
    pthread_mutex_lock(&depot->lock);
    depot->consumed++;
    pthread_cond_broadcast(&depot->changed);
    pthread_mutex_unlock(&depot->lock);
}

static void *courier_main(void *context)
{
    struct courier *courier = context;
    struct depot *depot = courier->depot;
    while (take_slice(courier)) {
        struct error err;
        struct device_task task = {.key = {SPLIT_VAL, 0, courier->result.slice}, .weights = depot->weights};
        task.batch = depot->inference->produce(depot->inference->context, task.key.unit, &err);
        if (!task.batch) {
            fail(depot, &err);
            break;
        }
        courier->result.labels = batch_labels(task.batch->data);
        devices_run(depot->devices, &task);
        deliver(courier);
        buffer_unref(task.batch);
    }
    return NULL;
}

static struct weight_set *encode_weights(const struct plan *plan, const float *flat)
{
    struct weight_set *set = weight_set_create(plan->layout->chunk_count);
    for (uint32_t i = 0; set && i < plan->layout->chunk_count; i++) {
        const struct chunk *chunk = &plan->layout->chunks[i];
        struct buffer *wire = buffer_create(chunk_weights_bytes(plan->layout, chunk));
        if (!wire) {
            weight_set_unref(set);
            return NULL;
        }
        chunk_encode(plan->layout, chunk, flat + chunk->offset, wire->data);
        weight_set_put(set, i, wire);
        buffer_unref(wire);
    }
    return set;
}

static bool make_couriers(struct depot *depot, const struct device_settings *settings)
{
    /* Enough to keep every device fed, and every core decoding where the devices are GPUs. */
    uint32_t cores = (uint32_t)device_threads(settings);
    uint32_t count =
        MIN_OF(MAX_OF(devices_towers_at_once(depot->devices) + 2, cores), depot->plan->eval_slices);
    depot->couriers = calloc(count, sizeof *depot->couriers);
    if (!depot->couriers) return false;
    depot->courier_count = count;
    for (struct courier *courier = depot->couriers; courier < depot->couriers + count; courier++) {
        courier->depot = depot;
        courier->taps = calloc(depot->inference->tap_count + 1, sizeof *courier->taps);
        if (!courier->taps) return false;
        for (size_t i = 0; i < depot->inference->tap_count; i++)
            if (!(courier->taps[i] = malloc(tap_bytes(depot, i)))) return false;
    }
    return true;
}

static void free_couriers(struct depot *depot)
{
    for (uint32_t i = 0; i < depot->courier_count; i++) {
        for (float **tap = depot->couriers[i].taps; tap && *tap; tap++) free(*tap);
        free(depot->couriers[i].taps);
    }
    free(depot->couriers);
}

/* The calling thread is the first courier; if others cannot start, it does more itself. */
static void run_couriers(struct depot *depot)
{
    struct courier *couriers = depot->couriers;
    uint32_t started = 1;
    while (started < depot->courier_count &&
           pthread_create(&couriers[started].thread, NULL, courier_main, &couriers[started]) == 0)
        started++;
    courier_main(couriers);
    while (--started > 0) pthread_join(couriers[started].thread, NULL);
}

bool inference_run(const struct trained *trained, const struct inference *inference, struct error *err)
{
    struct depot depot = {.plan = &trained->plan,
                          .inference = inference,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    struct devices_config config = {.plan = depot.plan,
                                    .settings = &trained->settings.device,
                                    .callback = on_event,
                                    .context = &depot,
                                    .autotune = trained->settings.device.autotune,
                                    .only_evaluates = true,
                                    .taps = inference->taps,
                                    .tap_count = inference->tap_count};
    depot.devices = devices_open(&config, err);
    if (!depot.devices) return false;
    depot.weights = encode_weights(depot.plan, trained->flat);
    if (depot.weights && make_couriers(&depot, config.settings))
        run_couriers(&depot);
    else
        error_fail(&depot.error, "no memory to run the model; free some, or lower --tower-images");

    devices_destroy(depot.devices);
    free_couriers(&depot);
    weight_set_unref(depot.weights);
    if (depot.error.code) *err = depot.error;
    return !depot.error.code;
}
