/* Chooses, opens and closes the devices. */
#include "worker/engine/devices.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "worker/engine/choice.h"
#include "worker/engine/lanes.h"

enum { USEFUL_THREADS_IN_A_TOWER = 16 };
/* A large GPU is taken to want 128 images of 224 pixels at once. */
enum { PIXELS_THAT_FILL_A_GPU = 128 * 224 * 224 };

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
        snprintf(remedy, sizeof remedy,
                 crew->config.only_evaluates
                     ? "give --tower-images %llu or less"
                     : "raise --towers or lower --batch until a tower has at most %llu",
                 (unsigned long long)fitting);
    return error_fail(err, "a tower of %u images needs %.0f MiB of memory, but %s has %.0f MiB free; %s",
                      images, ceil(mebibytes(fixed + needs.tower_bytes)), place,
                      floor(mebibytes(needs.available_bytes)), remedy);
}

static struct lane *first_in_same_memory(const struct lane *lane)
{
    const struct devices *devices = lane->devices;
    return &devices->lanes[(lane - devices->lanes) % devices->gpu_count];
}

/* Unless told otherwise it leaves room for one more tower, since another worker may be starting on the GPU.
 */
static bool check_further_tower(struct lane *lane, struct error *err)
{
    struct memory_needs needs = runner_needs(lane->runner);
    uint64_t bytes = needs.tower_bytes + needs.device_bytes;
    uint64_t margin = lane->devices->crew.config.settings->gpu_towers ? 0 : needs.shared_bytes + bytes;
    lane->lacks_memory = bytes + margin > needs.available_bytes;
    return !lane->lacks_memory || error_fail(err, "each takes %.0f MiB, and GPU %d has %.0f MiB left",
                                             mebibytes(bytes), lane->index, mebibytes(needs.available_bytes));
}

/* In host memory the first lane decides for all: fewer towers at once give the same result, later. */
static bool check_memory(struct lane *lane, struct error *err)
{
    struct devices *devices = lane->devices;
    bool shared = devices->crew.backend->host_memory;
    if (lane != first_in_same_memory(lane)) return shared || check_further_tower(lane, err);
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
    const struct runner *first = first_in_same_memory(lane)->runner;
    lane->runner = runner_open(&devices->crew, lane->index, first, lane->most_threads, &lane->error);
    bool ready = lane->runner && check_memory(lane, &lane->error) && runner_equip(lane->runner, &lane->error);

    pthread_mutex_lock(&devices->lock);
    lane->state = ready ? LANE_READY : LANE_FAILED;
    pthread_cond_broadcast(&devices->lane_changed);
    lane_serve(lane);
    pthread_mutex_unlock(&devices->lock);
    runner_close(lane->runner);
    return NULL;
}

/* Lanes are taken in order, so lane i mostly runs beside i others. It may have about twice that share. */
static uint32_t most_threads(const struct devices *devices, uint32_t lane)
{
    uint64_t generous =
        MIN_OF(divide_up(2 * (uint64_t)devices->threads, lane + 2), USEFUL_THREADS_IN_A_TOWER);
    return (uint32_t)MAX_OF(generous, divide_up(devices->threads, devices->count));
}

/* Starts the lanes up to `count`, side by side, and waits for them. */
static bool start_lanes(struct devices *devices, const struct device_choice *choice, uint32_t count,
                        struct error *err)
{
    bool sound = true;
    while (sound && devices->started < count) {
        struct lane *lane = &devices->lanes[devices->started];
        *lane = (struct lane){.devices = devices, .wake = PTHREAD_COND_INITIALIZER};
        lane->index = choice->backend->host_memory ? (int)devices->started
                                                   : choice->indices[devices->started % devices->gpu_count];
        lane->most_threads = most_threads(devices, devices->started);
        lane->hinted_chunks = calloc(devices->crew.config.plan->layout->chunk_count, sizeof(struct buffer *));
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
    uint32_t used = cpu ? devices->threads : devices->gpu_count;
    char at_once[32] = "";
    if (!cpu && devices->count > used)
        snprintf(at_once, sizeof at_once, ", %u towers at once", devices->count);
    log_info("computing on %u %s%s%s: %s", used, cpu ? "CPU thread" : "GPU", used == 1 ? "" : "s", at_once,
             devices_describe(devices));
    if (cpu || crew->config.only_evaluates) return;
    for (const struct lane *lane = devices->lanes; lane < devices->lanes + devices->gpu_count; lane++)
        if (strcmp(runner_describe(lane->runner), devices_describe(devices)) != 0)
            log_warning(
                "GPU %d is of another kind (%s), so bits may differ between runs; --device can leave it out",
                lane->index, runner_describe(lane->runner));
    if (devices->gpu_count < choice->count)
        log_warning("%u of %u GPUs stay idle, since each needs a tower; raise --towers",
                    choice->count - devices->gpu_count, choice->count);
    if (!precision_has_16_bits(plan->job.training.precision))
        log_info("GPUs are faster with --precision bf16, or on Turing cards fp16");
}

static uint32_t towers_for_each_gpu(const struct devices_config *config)
{
    if (config->settings->gpu_towers) return (uint32_t)config->settings->gpu_towers;
    const struct plan *plan = config->plan;
    uint64_t pixels = (uint64_t)plan->tower_images * plan->image_size * plan->image_size;
    return (uint32_t)MIN_OF(divide_up(PIXELS_THAT_FILL_A_GPU, pixels), USUAL_GPU_TOWERS);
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
    for (uint32_t i = 0; i < devices->crew.config.plan->layout->chunk_count; i++)
        buffer_unref(lane->hinted_chunks[i]);
    free(lane->hinted_chunks);
    buffer_unref(lane->next_batch);
}

/* One more on each GPU at a time, so that each finds how much memory the others have left, and no GPU is set
 * up by two threads at once. The job runs without them too, and has the same result. */
static void start_further_gpu_lanes(struct devices *devices, const struct device_choice *choice)
{
    const struct devices_config *config = &devices->crew.config;
    while (devices->started < devices->count) {
        uint32_t working = devices->started;
        struct error err;
        if (start_lanes(devices, choice, MIN_OF(working + devices->gpu_count, devices->count), &err))
            continue;
        bool expected = false;
        while (devices->started > working) {
            struct lane *lane = &devices->lanes[--devices->started];
            expected |= lane->lacks_memory && !config->settings->gpu_towers;
            close_lane(lane);
        }
        if (!expected)
            log_warning("computing only %u of %u towers at a time: %s", working, devices->count, err.message);
        pthread_mutex_lock(&devices->lock);
        devices->count = working;
        pthread_mutex_unlock(&devices->lock);
    }
}

static bool start_all_lanes(struct devices *devices, const struct device_choice *choice, struct error *err)
{
    struct crew *crew = &devices->crew;
    bool shared = crew->backend->host_memory;
    /* The others need what the first makes: the weights in host memory, or the choice of engines. */
    if (shared || !crew->engines || !*crew->engines) {
        if (!shared && crew->config.autotune && !crew->config.quiet) log_info("timing cuDNN's engines");
        if (!start_lanes(devices, choice, 1, err)) return false;
        crew->engines = runner_engines(devices->lanes[0].runner);
    }
    if (!start_lanes(devices, choice, shared ? devices->count : devices->gpu_count, err)) return false;
    start_further_gpu_lanes(devices, choice);
    return true;
}

struct devices *devices_open(const struct devices_config *config, struct error *err)
{
    struct device_choice choice;
    if (!choose(config, &choice, err)) return NULL;
    const struct plan *plan = config->plan;
    struct devices *devices = malloc(sizeof *devices);
    if (!devices) goto no_memory;
    bool shared = choice.backend->host_memory;
    *devices = (struct devices){
        .count = MIN_OF(choice.count * (shared ? 1 : towers_for_each_gpu(config)), plan->towers),
        .gpu_count = shared ? 1 : MIN_OF(choice.count, plan->towers),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .lane_changed = PTHREAD_COND_INITIALIZER,
        .waiting_end = &devices->waiting};
    struct crew *crew = &devices->crew;
    *crew = (struct crew){.config = *config, .backend = choice.backend, .engines = config->engines};
    devices->threads = shared ? choice.count : 1;
    crew->stretches = stretches_plan(plan->model, plan->layout, &crew->stretch_count);
    crew->sums = sums_create(crew->backend, plan->towers, crew->stretches, crew->stretch_count);
    devices->lanes = calloc(devices->count, sizeof *devices->lanes);
    if (!crew->stretches || !crew->sums || !devices->lanes) goto no_memory;

    if (!start_all_lanes(devices, &choice, err)) goto failed;
    if (!config->quiet) announce(devices, &choice);
    return devices;

no_memory:
    error_fail(err, "no memory to open the devices; free some and try again");
failed:
    devices_destroy(devices);
    return NULL;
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
    struct crew crew = {.config = *config, .backend = choice.backend};
    struct runner *runner = runner_open(&crew, choice.indices[0], NULL, 1, err);
    if (!runner) return false;
    *needs = runner_needs(runner);
    runner_close(runner);
    return true;
}

void devices_destroy(struct devices *devices)
{
    if (!devices) return;
    if (devices->crew.sums) devices_cancel(devices);
    /* A running task may read another device's memory, so none closes before all are idle. */
    pthread_mutex_lock(&devices->lock);
    for (uint32_t i = 0; i < devices->started; i++)
        while (devices->lanes[i].task) pthread_cond_wait(&devices->lane_changed, &devices->lock);
    while (devices->batch_hint_count > 0) buffer_unref(devices->batch_hints[--devices->batch_hint_count]);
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
    return devices->gpu_count;
}

uint32_t devices_towers_at_once(const struct devices *devices)
{
    return devices->count;
}

const char *devices_describe(const struct devices *devices)
{
    return runner_describe(devices->lanes[0].runner);
}

const char *devices_engines(const struct devices *devices)
{
    return runner_engines(devices->lanes[0].runner);
}
