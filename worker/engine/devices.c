#include "worker/engine/devices.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "worker/engine/choice.h"
#include "worker/engine/runner.h"
#include "worker/engine/task_check.h"

enum { MAX_BATCH_HINTS = 64 };

struct queued_task {
    struct device_task task;
    uint64_t round;
    struct queued_task *next;
};

/* A device and its thread. */
struct lane {
    struct devices *devices;
    int index;
    struct runner *runner;
    pthread_t thread;
    pthread_cond_t wake;
    enum { LANE_STARTING, LANE_READY, LANE_FAILED, LANE_CLOSING } state;
    struct error error;
    struct queued_task *task;
    struct buffer *next_batch;     /* The batch that it has preloaded. */
    struct buffer **hinted_chunks; /* Weights that it has yet to preload. */
    uint32_t hinted_count;
};

struct devices {
    struct crew crew;
    uint32_t count, started; /* Of lanes. */
    struct lane *lanes;

    pthread_mutex_t lock; /* Guards what follows, and each lane's fields from `state` on. */
    pthread_cond_t lane_changed;
    struct queued_task *waiting, **waiting_end;
    struct queued_task *unused;                  /* Recycled, so that steps allocate none. */
    struct buffer *batch_hints[MAX_BATCH_HINTS]; /* Oldest first. */
    uint32_t batch_hint_count;
};

static void report_failure(const struct devices *devices, uint64_t ticket, const struct error *err)
{
    const struct devices_config *config = &devices->crew.config;
    config->callback(config->context,
                     &(struct device_event){.kind = DEVICE_FAILED, .ticket = ticket, .error = err});
}

static void recycle(struct devices *devices, struct queued_task *queued)
{
    weight_set_unref(queued->task.weights);
    buffer_unref(queued->task.batch);
    queued->next = devices->unused;
    devices->unused = queued;
}

static struct queued_task *pop_waiting(struct devices *devices)
{
    struct queued_task *queued = devices->waiting;
    devices->waiting = queued->next;
    if (!devices->waiting) devices->waiting_end = &devices->waiting;
    return queued;
}

/* The lane that has preloaded the batch, else one that has nothing preloaded to lose. Among equals the first,
 * so that a worker with few towers leaves the other devices' memory untouched. */
static struct lane *best_idle_lane(struct devices *devices, const struct buffer *batch)
{
    struct lane *best = NULL;
    for (struct lane *lane = devices->lanes; lane < devices->lanes + devices->count; lane++) {
        if (lane->task || lane->state != LANE_READY || !runner_can_start(lane->runner)) continue;
        if (lane->next_batch == batch) return lane;
        if (!best || (best->next_batch && !lane->next_batch)) best = lane;
    }
    return best;
}

static void dispatch(struct devices *devices)
{
    while (devices->waiting) {
        struct lane *lane = best_idle_lane(devices, devices->waiting->task.batch);
        if (!lane) return;
        lane->task = pop_waiting(devices);
        pthread_cond_signal(&lane->wake);
    }
}

/* Hands over the hint's reference. */
static struct buffer *take_batch_hint(struct devices *devices, uint32_t index)
{
    struct buffer *batch = devices->batch_hints[index];
    devices->batch_hint_count--;
    for (uint32_t i = index; i < devices->batch_hint_count; i++)
        devices->batch_hints[i] = devices->batch_hints[i + 1];
    return batch;
}

static bool is_preloaded(const struct devices *devices, const struct buffer *batch)
{
    for (uint32_t i = 0; i < devices->count; i++)
        if (devices->lanes[i].next_batch == batch) return true;
    return false;
}

static struct buffer *claim_batch(struct devices *devices)
{
    for (const struct queued_task *queued = devices->waiting; queued; queued = queued->next)
        if (!is_preloaded(devices, queued->task.batch)) return buffer_ref(queued->task.batch);
    return devices->batch_hint_count ? take_batch_hint(devices, 0) : NULL;
}

/* Starts one copy that will be needed, and unlocks meanwhile. False if there is none. */
static bool preload_one(struct lane *lane)
{
    struct devices *devices = lane->devices;
    if (devices->crew.backend->host_memory) return false;
    if (lane->hinted_count > 0) {
        uint32_t chunk = 0;
        while (!lane->hinted_chunks[chunk]) chunk++;
        struct buffer *values = lane->hinted_chunks[chunk];
        lane->hinted_chunks[chunk] = NULL;
        lane->hinted_count--;
        pthread_mutex_unlock(&devices->lock);
        runner_preload_weights(lane->runner, chunk, values);
        buffer_unref(values);
    } else {
        if (lane->next_batch) return false;
        lane->next_batch = claim_batch(devices);
        if (!lane->next_batch) return false;
        pthread_mutex_unlock(&devices->lock);
        runner_preload_batch(lane->runner, lane->next_batch);
    }
    pthread_mutex_lock(&devices->lock);
    return true;
}

static bool preload_meanwhile(void *context)
{
    struct lane *lane = context;
    pthread_mutex_lock(&lane->devices->lock);
    bool preloaded = preload_one(lane);
    pthread_mutex_unlock(&lane->devices->lock);
    return preloaded;
}

/* Unlocks meanwhile. */
static void run_task(struct lane *lane)
{
    struct devices *devices = lane->devices;
    const struct crew *crew = &devices->crew;
    struct queued_task *queued = lane->task;
    buffer_replace(&lane->next_batch, NULL);
    pthread_mutex_unlock(&devices->lock);

    double start = monotonic_seconds();
    struct device_event done = {
        .kind = DEVICE_DONE, .ticket = queued->task.ticket, .unit = queued->task.key.unit};
    struct error err;
    bool ran = queued->round != sums_round(crew->sums) ||
               runner_run(lane->runner, &queued->task, queued->round, preload_meanwhile, lane, &done, &err);
    done.seconds = monotonic_seconds() - start;
    bool whole = queued->round == sums_round(crew->sums);

    /* Idle before it says so: the task that the news brings should find this lane, whose memory is warm. */
    pthread_mutex_lock(&devices->lock);
    recycle(devices, queued);
    lane->task = NULL;
    if (!ran) lane->state = LANE_FAILED;
    dispatch(devices);
    pthread_cond_broadcast(&devices->lane_changed);
    pthread_mutex_unlock(&devices->lock);
    if (!ran)
        report_failure(devices, done.ticket, &err);
    else if (whole)
        crew->config.callback(crew->config.context, &done);
    pthread_mutex_lock(&devices->lock);
}

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

static bool refuse_tower(const struct lane *lane, struct memory_needs needs, struct error *err)
{
    const struct crew *crew = &lane->devices->crew;
    uint32_t images = crew->config.plan->tower_images;
    uint64_t fixed = needs.shared_bytes + needs.device_bytes;
    char place[32] = "this host";
    if (!crew->backend->host_memory) snprintf(place, sizeof place, "GPU %d", lane->index);
    char remedy[128] = "free some memory, or choose a smaller model or --image-size";
    uint64_t fitting = needs.available_bytes > fixed
                           ? (needs.available_bytes - fixed) / divide_up(needs.tower_bytes, images)
                           : 0;
    if (fitting > 0)
        snprintf(remedy, sizeof remedy, "raise --towers or lower --batch until a tower has at most %llu",
                 (unsigned long long)fitting);
    return error_fail(err, "a tower of %u images needs %.0f MiB of memory, but %s has %.0f MiB free; %s",
                      images, mebibytes(fixed + needs.tower_bytes), place, mebibytes(needs.available_bytes),
                      remedy);
}

/* In host memory the first lane decides for all: fewer towers at once give the same result, later. */
static bool check_memory(struct lane *lane, struct error *err)
{
    struct devices *devices = lane->devices;
    bool shared = devices->crew.backend->host_memory;
    if (shared && lane != devices->lanes) return true;
    struct memory_needs needs = runner_needs(lane->runner);
    uint64_t each = needs.tower_bytes + needs.device_bytes;
    if (needs.shared_bytes + each > needs.available_bytes) return refuse_tower(lane, needs, err);
    uint64_t fitting = (needs.available_bytes - needs.shared_bytes) / each;
    if (shared && fitting < devices->count) {
        log_warning(
            "computing only %u of %u towers at a time, since each takes %.0f MiB of the %.0f MiB free",
            (uint32_t)fitting, devices->count, mebibytes(each), mebibytes(needs.available_bytes));
        devices->count = (uint32_t)fitting;
    }
    return true;
}

static void *lane_main(void *context)
{
    struct lane *lane = context;
    struct devices *devices = lane->devices;
    lane->runner = runner_open(&devices->crew, lane->index, &lane->error);
    bool ready = lane->runner && check_memory(lane, &lane->error) && runner_equip(lane->runner, &lane->error);

    pthread_mutex_lock(&devices->lock);
    lane->state = ready ? LANE_READY : LANE_FAILED;
    pthread_cond_broadcast(&devices->lane_changed);
    while (lane->state != LANE_CLOSING) {
        if (lane->task)
            run_task(lane);
        else if (lane->state != LANE_READY || !preload_one(lane))
            pthread_cond_wait(&lane->wake, &devices->lock);
    }
    pthread_mutex_unlock(&devices->lock);
    runner_close(lane->runner);
    return NULL;
}

/* Starts the lanes up to `count`, side by side, and waits for them. */
static bool start_lanes(struct devices *devices, const struct device_choice *choice, uint32_t count,
                        struct error *err)
{
    bool sound = true;
    while (sound && devices->started < count) {
        struct lane *lane = &devices->lanes[devices->started];
        *lane = (struct lane){.devices = devices, .wake = PTHREAD_COND_INITIALIZER};
        lane->index =
            choice->backend->host_memory ? (int)devices->started : choice->indices[devices->started];
        lane->hinted_chunks = calloc(devices->crew.config.plan->chunks.count, sizeof(struct buffer *));
        if (lane->hinted_chunks && pthread_create(&lane->thread, NULL, lane_main, lane) == 0) {
            devices->started++;
        } else {
            free(lane->hinted_chunks);
            sound =
                error_fail(err, "cannot start another compute thread; lower --threads or free some memory");
        }
    }
    pthread_mutex_lock(&devices->lock);
    for (struct lane *lane = devices->lanes; lane < devices->lanes + devices->started; lane++) {
        while (lane->state == LANE_STARTING) pthread_cond_wait(&devices->lane_changed, &devices->lock);
        if (sound && lane->state == LANE_FAILED) *err = lane->error;
        sound = sound && lane->state == LANE_READY;
    }
    pthread_mutex_unlock(&devices->lock);
    return sound;
}

static bool choose(const struct devices_config *config, struct device_choice *choice, struct error *err)
{
    if (!config->backend) return device_choose(config->settings, true, choice, err);
    *choice = (struct device_choice){
        config->backend, (uint32_t)MIN_OF(MAX_OF(config->settings->threads, 1), MAX_GPUS), {0}};
    for (int i = 0; i < MAX_GPUS; i++) choice->indices[i] = i;
    return true;
}

static void announce(const struct devices *devices, const struct device_choice *choice)
{
    const struct crew *crew = &devices->crew;
    const struct plan *plan = crew->config.plan;
    bool cpu = crew->backend->host_memory;
    uint32_t used = devices->count * crew->device.threads;
    log_info("computing on %u %s%s: %s", used, cpu ? "CPU thread" : "GPU", used == 1 ? "" : "s",
             devices_describe(devices));
    if (cpu || crew->config.only_evaluates) return;
    if (devices->count < choice->count)
        log_warning("%u of %u GPUs stay idle, since each needs a tower; raise --towers",
                    choice->count - devices->count, choice->count);
    if (plan->job.training.precision == PRECISION_FP32 || plan->tower_images < 64)
        log_info("GPUs are fastest with --precision bf16 and towers of 128 images or more");
}

struct devices *devices_open(const struct devices_config *config, struct error *err)
{
    struct device_choice choice;
    if (!choose(config, &choice, err)) return NULL;
    const struct plan *plan = config->plan;
    struct devices *devices = malloc(sizeof *devices);
    if (!devices) goto no_memory;
    *devices = (struct devices){.count = MIN_OF(choice.count, plan->towers),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .lane_changed = PTHREAD_COND_INITIALIZER,
                                .waiting_end = &devices->waiting};
    bool shared = choice.backend->host_memory;
    struct crew *crew = &devices->crew;
    *crew = crew_begin(config, choice.backend, shared ? choice.count / devices->count : 1);
    crew->stretches = stretches_plan(plan->model, &plan->chunks, &crew->stretch_count);
    crew->sums = sums_create(crew->backend, plan->towers, crew->stretches, crew->stretch_count);
    devices->lanes = calloc(devices->count, sizeof *devices->lanes);
    if (!crew->stretches || !crew->sums || !devices->lanes) goto no_memory;

    if (shared && !start_lanes(devices, &choice, 1, err)) goto failed;
    if (!start_lanes(devices, &choice, devices->count, err)) goto failed;
    if (!config->quiet) announce(devices, &choice);
    return devices;

no_memory:
    error_fail(err, "no memory to open the devices; free some and try again");
failed:
    devices_destroy(devices);
    return NULL;
}

struct devices *devices_create(const struct plan *plan, const struct device_settings *settings,
                               device_callback *callback, void *context, struct error *err)
{
    return devices_open(
        &(struct devices_config){
            .plan = plan, .settings = settings, .callback = callback, .context = context},
        err);
}

bool devices_check(const struct device_settings *settings, struct error *err)
{
    struct device_choice choice;
    return device_choose(settings, false, &choice, err);
}

bool devices_measure(const struct devices_config *config, struct memory_needs *needs, struct error *err)
{
    struct device_choice choice;
    if (!choose(config, &choice, err)) return false;
    struct crew crew = crew_begin(config, choice.backend, 1);
    struct runner *runner = runner_open(&crew, choice.indices[0], err);
    if (!runner) return false;
    *needs = runner_needs(runner);
    runner_close(runner);
    return true;
}

static void close_lane(struct lane *lane)
{
    struct devices *devices = lane->devices;
    pthread_mutex_lock(&devices->lock);
    lane->state = LANE_CLOSING;
    pthread_cond_signal(&lane->wake);
    pthread_mutex_unlock(&devices->lock);
    pthread_join(lane->thread, NULL);
    pthread_cond_destroy(&lane->wake);
    for (uint32_t i = 0; i < devices->crew.config.plan->chunks.count; i++)
        buffer_unref(lane->hinted_chunks[i]);
    free(lane->hinted_chunks);
    buffer_unref(lane->next_batch);
}

void devices_destroy(struct devices *devices)
{
    if (!devices) return;
    if (devices->crew.sums) devices_cancel(devices);
    /* A running task may read another device's memory, so none closes before all are idle. */
    pthread_mutex_lock(&devices->lock);
    for (uint32_t i = 0; i < devices->started; i++)
        while (devices->lanes[i].task) pthread_cond_wait(&devices->lane_changed, &devices->lock);
    while (devices->batch_hint_count > 0) buffer_unref(take_batch_hint(devices, 0));
    pthread_mutex_unlock(&devices->lock);
    while (devices->started > 0) close_lane(&devices->lanes[--devices->started]);

    while (devices->unused) {
        struct queued_task *queued = devices->unused;
        devices->unused = queued->next;
        free(queued);
    }
    sums_destroy(devices->crew.sums);
    free(devices->crew.stretches);
    free(devices->lanes);
    pthread_cond_destroy(&devices->lane_changed);
    pthread_mutex_destroy(&devices->lock);
    free(devices);
}

uint32_t devices_count(const struct devices *devices)
{
    return devices->count;
}

const char *devices_describe(const struct devices *devices)
{
    return runner_describe(devices->lanes[0].runner);
}

static void wake_all(struct devices *devices)
{
    for (uint32_t i = 0; i < devices->count; i++) pthread_cond_signal(&devices->lanes[i].wake);
}

void devices_run(struct devices *devices, const struct device_task *task)
{
    struct error err;
    if (!task_check(devices->crew.config.plan, task, &err)) {
        report_failure(devices, task->ticket, &err);
        return;
    }
    pthread_mutex_lock(&devices->lock);
    struct queued_task *queued = devices->unused ? devices->unused : calloc(1, sizeof *queued);
    if (queued) {
        devices->unused = queued->next;
        *queued = (struct queued_task){.task = *task, .round = sums_round(devices->crew.sums)};
        weight_set_ref(task->weights);
        buffer_ref(task->batch);
        *devices->waiting_end = queued;
        devices->waiting_end = &queued->next;
        for (uint32_t i = devices->batch_hint_count; i-- > 0;)
            if (devices->batch_hints[i] == task->batch) buffer_unref(take_batch_hint(devices, i));
        dispatch(devices);
    }
    pthread_mutex_unlock(&devices->lock);
    if (queued) return;
    error_fail(&err, "no memory to queue a tower; free some, or use fewer workers");
    report_failure(devices, task->ticket, &err);
}

void devices_cancel(struct devices *devices)
{
    pthread_mutex_lock(&devices->lock);
    while (devices->waiting) recycle(devices, pop_waiting(devices));
    sums_next_round(devices->crew.sums);
    pthread_mutex_unlock(&devices->lock);
}

void devices_preload_weights(struct devices *devices, uint64_t set_id, uint32_t chunk, struct buffer *values)
{
    (void)set_id; /* A device knows weights by their buffers, which also spares it the frozen ones. */
    if (devices->crew.backend->host_memory || !chunk_is_whole(devices->crew.config.plan, chunk, values))
        return;
    pthread_mutex_lock(&devices->lock);
    for (struct lane *lane = devices->lanes; lane < devices->lanes + devices->count; lane++) {
        lane->hinted_count += !lane->hinted_chunks[chunk];
        buffer_replace(&lane->hinted_chunks[chunk], values);
    }
    wake_all(devices);
    pthread_mutex_unlock(&devices->lock);
}

void devices_preload_batch(struct devices *devices, struct buffer *batch)
{
    if (devices->crew.backend->host_memory || !batch_is_whole(devices->crew.config.plan, batch)) return;
    pthread_mutex_lock(&devices->lock);
    if (devices->batch_hint_count == MAX_BATCH_HINTS) buffer_unref(take_batch_hint(devices, 0));
    devices->batch_hints[devices->batch_hint_count++] = buffer_ref(batch);
    wake_all(devices);
    pthread_mutex_unlock(&devices->lock);
}
