/* Each of a few threads makes a slice's batch, waits for a device to compute it, and waits for its turn to
 * hand the result on. Their number bounds the memory. */
#include "cli/local/inference.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/util.h"
#include "worker/engine/choice.h"
#include "worker/engine/devices.h"

/* With more at a time, a core gets no faster and only needs more memory. */
enum { PIXELS_THAT_FILL_A_CORE = 8 * 224 * 224 };

struct inference_state;

struct slice_thread {
    struct inference_state *state;
    pthread_t id;
    struct slice_result result;
    float **taps;
    bool computing;
};

/* What the slice threads share. */
struct inference_state {
    const struct plan *plan;
    const struct inference *inference;
    struct devices *devices;
    struct weight_set *weights;
    struct slice_thread *threads;
    uint32_t thread_count;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint32_t started, consumed; /* Slices. */
    struct error error;         /* The first failure. */
};

static uint32_t images_at_a_time(const struct trained *trained)
{
    const struct settings *settings = &trained->settings;
    const uint32_t asked = tower_images_asked(settings), side = trained->plan.image_size;
    const bool is_chosen = vision_of(&settings->job)->training.tower_images || settings->job.training.towers;
    struct device_choice choice;
    const bool on_cpu =
        device_choose(&settings->device, false, &choice, &(struct error){0}) && choice.backend->host_memory;
    if (is_chosen || !on_cpu) return asked;
    return (uint32_t)MIN_OF(asked, divide_up(PIXELS_THAT_FILL_A_CORE, (uint64_t)side * side));
}

bool inference_plan(struct trained *trained, uint64_t samples, struct error *err)
{
    if (samples == 0 || samples > UINT32_MAX)
        return error_usage(err, "there are %s images; give other data", samples ? "too many" : "no");
    struct plan *plan = &trained->plan;
    const uint32_t most = images_at_a_time(trained);
    plan->tower_images = (uint32_t)MIN_OF(most, samples);
    plan->eval_samples = samples;
    plan->eval_slices = (uint32_t)divide_up(samples, plan->tower_images);
    plan->towers = MIN_OF(plan->eval_slices, MAX_TOWERS);
    return true;
}

static size_t tap_bytes(const struct inference_state *state, size_t tap)
{
    const struct layer *layer = &state->plan->model->layers[state->inference->taps[tap]];
    return state->plan->tower_images * shape_count(layer->out) * sizeof(float);
}

static void fail(struct inference_state *state, const struct error *err)
{
    pthread_mutex_lock(&state->lock);
    if (!state->error.code) state->error = *err;
    pthread_cond_broadcast(&state->changed);
    pthread_mutex_unlock(&state->lock);
}

static void on_event(void *context, const struct device_event *event)
{
    struct inference_state *state = context;
    if (event->kind == DEVICE_FAILED) fail(state, event->error);
    if (event->kind != DEVICE_DONE) return;
    pthread_mutex_lock(&state->lock);
    struct slice_thread *thread = state->threads;
    while (!thread->computing || thread->result.slice != event->unit) thread++;
    for (size_t i = 0; i < state->inference->tap_count; i++)
        memcpy(thread->taps[i], event->taps[i], tap_bytes(state, i));
    thread->result.counts = event->counts;
    thread->computing = false;
    pthread_cond_broadcast(&state->changed);
    pthread_mutex_unlock(&state->lock);
}

static bool take_slice(struct slice_thread *thread)
{
    struct inference_state *state = thread->state;
    pthread_mutex_lock(&state->lock);
    bool taken = !state->error.code && state->started < state->plan->eval_slices;
    if (taken) {
        thread->result = (struct slice_result){.slice = state->started++, .taps = thread->taps};
        thread->computing = true;
    }
    pthread_mutex_unlock(&state->lock);
    return taken;
}

static void deliver(struct slice_thread *thread)
{
    struct inference_state *state = thread->state;
    pthread_mutex_lock(&state->lock);
    while (!state->error.code && (thread->computing || state->consumed != thread->result.slice))
        pthread_cond_wait(&state->changed, &state->lock);
    bool failed = state->error.code;
    pthread_mutex_unlock(&state->lock);
    if (failed) return;

    struct error err;
    if (!state->inference->consume(state->inference->context, &thread->result, &err)) fail(state, &err);
    pthread_mutex_lock(&state->lock);
    state->consumed++;
    pthread_cond_broadcast(&state->changed);
    pthread_mutex_unlock(&state->lock);
}

static void *slice_thread_main(void *context)
{
    struct slice_thread *thread = context;
    struct inference_state *state = thread->state;
    while (take_slice(thread)) {
        struct error err;
        struct device_task task = {.key = {SPLIT_VAL, 0, thread->result.slice}, .weights = state->weights};
        task.batch = state->inference->produce(state->inference->context, task.key.unit, &err);
        if (!task.batch) {
            fail(state, &err);
            break;
        }
        thread->result.labels = batch_labels(task.batch->data);
        devices_run(state->devices, &task);
        deliver(thread);
        buffer_unref(task.batch);
    }
    return NULL;
}

/* A chunk that needs no rounding stays where it is. */
static struct buffer *encode_chunk(const struct layout *layout, uint32_t index, float *flat)
{
    const struct chunk *chunk = &layout->chunks[index];
    const size_t bytes = chunk_weights_bytes(layout, chunk);
    if (!chunk_needs_encoding(layout, index)) return buffer_wrap(flat + chunk->offset, bytes, NULL, NULL);
    struct buffer *wire = buffer_create(bytes);
    if (wire) chunk_encode(layout, chunk, flat + chunk->offset, wire->data);
    return wire;
}

static struct weight_set *encode_weights(const struct plan *plan, float *flat)
{
    struct weight_set *set = weight_set_create(plan->layout->chunk_count);
    for (uint32_t i = 0; set && i < plan->layout->chunk_count; i++) {
        struct buffer *wire = encode_chunk(plan->layout, i, flat);
        if (!wire) {
            weight_set_unref(set);
            return NULL;
        }
        weight_set_put(set, i, wire);
        buffer_unref(wire);
    }
    return set;
}

static bool make_threads(struct inference_state *state, const struct device_settings *settings)
{
    /* Enough to keep every device fed, and every core decoding where the devices are GPUs. */
    uint32_t cores = (uint32_t)device_threads(settings);
    uint32_t count =
        MIN_OF(MAX_OF(devices_towers_at_once(state->devices) + 2, cores), state->plan->eval_slices);
    state->threads = calloc(count, sizeof *state->threads);
    if (!state->threads) return false;
    state->thread_count = count;
    for (struct slice_thread *thread = state->threads; thread < state->threads + count; thread++) {
        thread->state = state;
        thread->taps = calloc(state->inference->tap_count + 1, sizeof *thread->taps);
        if (!thread->taps) return false;
        for (size_t i = 0; i < state->inference->tap_count; i++)
            if (!(thread->taps[i] = malloc(tap_bytes(state, i)))) return false;
    }
    return true;
}

static void free_threads(struct inference_state *state)
{
    for (uint32_t i = 0; i < state->thread_count; i++) {
        for (float **tap = state->threads[i].taps; tap && *tap; tap++) free(*tap);
        free(state->threads[i].taps);
    }
    free(state->threads);
}

/* The calling thread is the first of them; if others cannot start, it does more itself. */
static void run_threads(struct inference_state *state)
{
    struct slice_thread *threads = state->threads;
    uint32_t started = 1;
    while (started < state->thread_count &&
           pthread_create(&threads[started].id, NULL, slice_thread_main, &threads[started]) == 0)
        started++;
    slice_thread_main(threads);
    while (--started > 0) pthread_join(threads[started].id, NULL);
}

bool inference_run(const struct trained *trained, const struct inference *inference, struct error *err)
{
    struct inference_state state = {.plan = &trained->plan,
                                    .inference = inference,
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER};
    struct devices_config config = {.plan = state.plan,
                                    .settings = &trained->settings.device,
                                    .callback = on_event,
                                    .context = &state,
                                    .autotune = trained->settings.device.autotune,
                                    .only_evaluates = true,
                                    .taps = inference->taps,
                                    .tap_count = inference->tap_count};
    state.devices = devices_open(&config, err);
    if (!state.devices) return false;
    state.weights = encode_weights(state.plan, trained->flat);
    if (state.weights && make_threads(&state, config.settings))
        run_threads(&state);
    else
        error_fail(&state.error, "no memory to run the model; free some, or lower --tower-images");

    devices_destroy(state.devices);
    free_threads(&state);
    weight_set_unref(state.weights);
    if (state.error.code) *err = state.error;
    return !state.error.code;
}
