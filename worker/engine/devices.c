/* Chooses, opens and closes the devices. device_thread.c runs tasks on them.
 *
 * A device computes one tower at a time and has a thread of its own, which also opens and closes it. A GPU
 * may hold several devices. On a CPU there is one for each tower that runs at once, all in host memory.
 *
 * The first device on each GPU, or in host memory, owns what its neighbours share, such as the packed
 * weights. So it is ready before they start, and is closed after them. If memory is too short for further
 * devices, fewer towers run at once, with the same result. */
#include "worker/engine/devices.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "worker/engine/choice.h"
#include "worker/engine/device_thread.h"

enum { USEFUL_THREADS_IN_A_TOWER = 16, LARGE_TOWER_BYTES = 1 << 30 };
/* A large GPU is taken to want 128 images of 224 pixels at once. */
enum { PIXELS_THAT_FILL_A_GPU = 128 * 224 * 224 };

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

static bool refuse_tower(const struct device_thread *thread, struct memory_needs needs, struct error *err)
{
    const struct device_group *group = &thread->devices->group;
    uint32_t images = group->config.plan->tower_images;
    uint64_t fixed = needs.shared_bytes + needs.device_bytes;
    char place[32] = "this host";
    if (!group->backend->host_memory) snprintf(place, sizeof place, "GPU %d", thread->index);
    char remedy[128] = "free some memory, or choose a smaller model or --image-size";
    uint64_t fitting = needs.available_bytes > fixed
                           ? (needs.available_bytes - fixed) / divide_up(needs.tower_bytes, images)
                           : 0;
    if (fitting > 0)
        snprintf(remedy, sizeof remedy,
                 group->config.only_evaluates
                     ? "give --tower-images %llu or less"
                     : "raise --towers or lower --batch until a tower has at most %llu",
                 (unsigned long long)fitting);
    return error_fail(err, "a tower of %u images needs %.0f MiB of memory, but %s has %.0f MiB free; %s",
                      images, ceil(mebibytes(fixed + needs.tower_bytes)), place,
                      floor(mebibytes(needs.available_bytes)), remedy);
}

static struct device_thread *first_in_same_memory(const struct device_thread *thread)
{
    const struct devices *devices = thread->devices;
    return &devices->threads[(thread - devices->threads) % devices->gpu_count];
}

/* Whether another device fits on a GPU. Without --gpu-towers it must leave room for one more still, since
 * another worker may be starting there. */
static bool check_further_tower(struct device_thread *thread, struct error *err)
{
    struct memory_needs needs = runner_needs(thread->runner);
    uint64_t bytes = needs.tower_bytes + needs.device_bytes;
    uint64_t margin = thread->devices->group.config.settings->gpu_towers ? 0 : needs.shared_bytes + bytes;
    thread->lacks_memory = bytes + margin > needs.available_bytes;
    return !thread->lacks_memory ||
           error_fail(err, "each takes %.0f MiB, and GPU %d has %.0f MiB left", mebibytes(bytes),
                      thread->index, mebibytes(needs.available_bytes));
}

/* In host memory, the first thread works out how many devices fit, and lowers their count to that. */
static bool check_memory(struct device_thread *thread, struct error *err)
{
    struct devices *devices = thread->devices;
    bool on_cpu = devices->group.backend->host_memory;
    if (thread != first_in_same_memory(thread)) return on_cpu || check_further_tower(thread, err);
    struct memory_needs needs = runner_needs(thread->runner);
    uint64_t each = needs.tower_bytes + needs.device_bytes;
    if (needs.shared_bytes + each > needs.available_bytes) return refuse_tower(thread, needs, err);
    /* Two threads are about as fast within a large tower as in one each, and need half the memory. */
    if (on_cpu && needs.tower_bytes > LARGE_TOWER_BYTES)
        devices->count = MIN_OF(devices->count, divide_up(devices->cpu_threads, 2));
    uint64_t fitting = (needs.available_bytes - needs.shared_bytes) / each;
    if (on_cpu && fitting < devices->count) {
        log_warning(
            "computing only %u of %u towers at a time, since each takes %.0f MiB of the %.0f MiB free",
            (uint32_t)fitting, devices->count, mebibytes(each), mebibytes(needs.available_bytes));
        devices->count = (uint32_t)fitting;
    }
    return true;
}

static void *device_thread_main(void *context)
{
    struct device_thread *thread = context;
    struct devices *devices = thread->devices;
    const struct runner *first = first_in_same_memory(thread)->runner;
    assert(first || thread == first_in_same_memory(thread));
    thread->runner =
        runner_open(&devices->group, thread->index, first, thread->max_cpu_threads, &thread->error);
    bool ready = thread->runner && check_memory(thread, &thread->error) &&
                 runner_allocate(thread->runner, &thread->error);

    pthread_mutex_lock(&devices->lock);
    thread->state = ready ? THREAD_READY : THREAD_FAILED;
    pthread_cond_broadcast(&devices->thread_changed);
    device_thread_serve(thread);
    pthread_mutex_unlock(&devices->lock);
    runner_close(thread->runner);
    return NULL;
}

/* The most CPU threads that a device may use, each of which costs scratch memory. Tasks go to the first idle
 * device, so device i is mostly busy together with i others. It may use about twice its share of that. */
static uint32_t max_cpu_threads(const struct devices *devices, uint32_t position)
{
    uint64_t generous =
        MIN_OF(divide_up(2 * (uint64_t)devices->cpu_threads, position + 2), USEFUL_THREADS_IN_A_TOWER);
    return (uint32_t)MAX_OF(generous, divide_up(devices->cpu_threads, devices->count));
}

/* Starts the device threads up to `count`, all at once, and waits until each is ready or failed. */
static bool start_threads(struct devices *devices, const struct device_choice *choice, uint32_t count,
                          struct error *err)
{
    bool ok = true;
    while (ok && devices->started < count) {
        struct device_thread *thread = &devices->threads[devices->started];
        *thread = (struct device_thread){.devices = devices, .wake = PTHREAD_COND_INITIALIZER};
        thread->index = choice->backend->host_memory ? (int)devices->started
                                                     : choice->indices[devices->started % devices->gpu_count];
        thread->max_cpu_threads = max_cpu_threads(devices, devices->started);
        thread->hinted_chunks =
            calloc(devices->group.config.plan->layout->chunk_count, sizeof(struct buffer *));
        if (thread->hinted_chunks && pthread_create(&thread->handle, NULL, device_thread_main, thread) == 0) {
            devices->started++;
        } else {
            free(thread->hinted_chunks);
            ok = error_fail(err, "cannot start another compute thread; lower --threads or free some memory");
        }
    }
    pthread_mutex_lock(&devices->lock);
    for (struct device_thread *thread = devices->threads; thread < devices->threads + devices->started;
         thread++) {
        while (thread->state == THREAD_STARTING) pthread_cond_wait(&devices->thread_changed, &devices->lock);
        if (ok && thread->state == THREAD_FAILED) *err = thread->error;
        ok = ok && thread->state == THREAD_READY;
    }
    pthread_mutex_unlock(&devices->lock);
    return ok;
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
    const struct device_group *group = &devices->group;
    const struct plan *plan = group->config.plan;
    bool cpu = group->backend->host_memory;
    uint32_t used = cpu ? devices->cpu_threads : devices->gpu_count;
    char at_once[32] = "";
    if (!cpu && devices->count > used)
        snprintf(at_once, sizeof at_once, ", %u towers at once", devices->count);
    log_info("computing on %u %s%s%s: %s", used, cpu ? "CPU thread" : "GPU", used == 1 ? "" : "s", at_once,
             devices_describe(devices));
    if (cpu || group->config.only_evaluates) return;
    for (const struct device_thread *thread = devices->threads;
         thread < devices->threads + devices->gpu_count; thread++)
        if (strcmp(runner_describe(thread->runner), devices_describe(devices)) != 0)
            log_warning(
                "GPU %d is of another kind (%s), so bits may differ between runs; --device can leave it out",
                thread->index, runner_describe(thread->runner));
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

static void close_thread(struct device_thread *thread)
{
    struct devices *devices = thread->devices;
    pthread_mutex_lock(&devices->lock);
    assert(!thread->task);
    thread->state = THREAD_CLOSING;
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&devices->lock);
    pthread_join(thread->handle, NULL);
    pthread_cond_destroy(&thread->wake);
    for (uint32_t i = 0; i < devices->group.config.plan->layout->chunk_count; i++)
        buffer_unref(thread->hinted_chunks[i]);
    free(thread->hinted_chunks);
    buffer_unref(thread->next_batch);
}

/* Adds one device to each GPU at a time, so that each sees how much memory the earlier ones have left, and no
 * two threads set up one GPU at once. A failure is not fatal: the job runs on the devices that it has. */
static void start_further_gpu_threads(struct devices *devices, const struct device_choice *choice)
{
    const struct devices_config *config = &devices->group.config;
    while (devices->started < devices->count) {
        uint32_t working = devices->started;
        struct error err;
        if (start_threads(devices, choice, MIN_OF(working + devices->gpu_count, devices->count), &err))
            continue;
        bool expected = false;
        while (devices->started > working) {
            struct device_thread *thread = &devices->threads[--devices->started];
            expected |= thread->lacks_memory && !config->settings->gpu_towers;
            close_thread(thread);
        }
        if (!expected)
            log_warning("computing only %u of %u towers at a time: %s", working, devices->count, err.message);
        pthread_mutex_lock(&devices->lock);
        devices->count = working;
        pthread_mutex_unlock(&devices->lock);
    }
}

static bool start_all_threads(struct devices *devices, const struct device_choice *choice, struct error *err)
{
    struct device_group *group = &devices->group;
    bool on_cpu = group->backend->host_memory;
    /* The others need what the first makes: the weights in host memory, or the choice of engines. */
    if (on_cpu || !group->engines || !*group->engines) {
        if (!on_cpu && group->config.autotune && !group->config.quiet) log_info("timing cuDNN's engines");
        if (!start_threads(devices, choice, 1, err)) return false;
        group->engines = runner_engines(devices->threads[0].runner);
    }
    if (!start_threads(devices, choice, on_cpu ? devices->count : devices->gpu_count, err)) return false;
    start_further_gpu_threads(devices, choice);
    return true;
}

struct devices *devices_open(const struct devices_config *config, struct error *err)
{
    struct device_choice choice;
    if (!choose(config, &choice, err)) return NULL;
    const struct plan *plan = config->plan;
    struct devices *devices = malloc(sizeof *devices);
    if (!devices) goto no_memory;
    bool on_cpu = choice.backend->host_memory;
    *devices = (struct devices){
        .count = MIN_OF(choice.count * (on_cpu ? 1 : towers_for_each_gpu(config)), plan->towers),
        .gpu_count = on_cpu ? 1 : MIN_OF(choice.count, plan->towers),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .thread_changed = PTHREAD_COND_INITIALIZER,
        .waiting_end = &devices->waiting};
    struct device_group *group = &devices->group;
    *group = (struct device_group){.config = *config, .backend = choice.backend, .engines = config->engines};
    devices->cpu_threads = on_cpu ? choice.count : 1;
    group->segments = backward_segments_plan(plan->model, plan->layout, &group->segment_count);
    group->sums =
        sums_create(group->backend, plan->layout, plan->towers, group->segments, group->segment_count);
    devices->threads = calloc(devices->count, sizeof *devices->threads);
    if (!group->segments || !group->sums || !devices->threads) goto no_memory;

    if (!start_all_threads(devices, &choice, err)) goto failed;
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
    struct device_group group = {.config = *config, .backend = choice.backend};
    struct runner *runner = runner_open(&group, choice.indices[0], NULL, 1, err);
    if (!runner) return false;
    *needs = runner_needs(runner);
    runner_close(runner);
    return true;
}

void devices_destroy(struct devices *devices)
{
    if (!devices) return;
    if (devices->group.sums) devices_cancel(devices);
    /* A running task may read another device's memory, so none closes before all are idle. */
    pthread_mutex_lock(&devices->lock);
    for (uint32_t i = 0; i < devices->started; i++)
        while (devices->threads[i].task) pthread_cond_wait(&devices->thread_changed, &devices->lock);
    while (devices->batch_hint_count > 0) buffer_unref(devices->batch_hints[--devices->batch_hint_count]);
    pthread_mutex_unlock(&devices->lock);
    while (devices->started > 0) close_thread(&devices->threads[--devices->started]);

    while (devices->unused) {
        struct queued_task *queued = devices->unused;
        devices->unused = queued->next;
        free(queued);
    }
    sums_destroy(devices->group.sums);
    free(devices->group.segments);
    free(devices->threads);
    pthread_cond_destroy(&devices->thread_changed);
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
    return runner_describe(devices->threads[0].runner);
}

bool devices_are_mixed(const struct devices *devices)
{
    for (uint32_t i = 0; i < devices->gpu_count; i++)
        if (strcmp(runner_describe(devices->threads[i].runner), devices_describe(devices)) != 0) return true;
    return false;
}

const char *devices_engines(const struct devices *devices)
{
    return runner_engines(devices->threads[0].runner);
}
