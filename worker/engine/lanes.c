/* The queue of tasks, and what each lane's thread does with it. */
#include "worker/engine/lanes.h"

#include <stdlib.h>

#include "common/util.h"
#include "worker/engine/same_bytes.h"
#include "worker/engine/task_check.h"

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

static uint32_t busy_lanes_beside(const struct devices *devices, const struct lane *lane)
{
    uint32_t busy = 0;
    for (uint32_t i = (uint32_t)(lane - devices->lanes) % devices->gpu_count; i < devices->count;
         i += devices->gpu_count)
        busy += devices->lanes[i].task != NULL;
    return busy;
}

/* One on the least busy GPU: the lane that has preloaded the batch, else one that has nothing preloaded to
 * lose. Among equals the first, so that a worker with few towers leaves the other devices' memory untouched.
 */
static struct lane *best_idle_lane(struct devices *devices, const struct buffer *batch)
{
    enum { HAS_BATCH, HAS_NONE, HAS_ANOTHER, PRELOAD_KINDS };
    struct lane *best = NULL;
    uint32_t least_cost = UINT32_MAX;
    for (struct lane *lane = devices->lanes; lane < devices->lanes + devices->count; lane++) {
        if (lane->task || lane->state != LANE_READY || !runner_can_start(lane->runner)) continue;
        if (devices->crew.backend->host_memory) return lane;
        uint32_t preload = same_bytes(lane->next_batch, batch) ? HAS_BATCH
                           : lane->next_batch                  ? HAS_ANOTHER
                                                               : HAS_NONE;
        uint32_t cost = busy_lanes_beside(devices, lane) * PRELOAD_KINDS + preload;
        if (cost >= least_cost) continue;
        least_cost = cost;
        best = lane;
    }
    return best;
}

static void count_seconds(struct devices *devices)
{
    double now = monotonic_seconds();
    for (struct lane *lane = devices->lanes; lane < devices->lanes + devices->count; lane++)
        if (lane->task) lane->seconds += lane->share * (now - devices->shared_at);
    devices->shared_at = now;
}

/* The threads of idle lanes help the busy ones: a small lease, or a step's last tower, still fills the cores.
 */
static void share_threads(struct devices *devices)
{
    uint32_t busy = 0;
    for (uint32_t i = 0; i < devices->count; i++) busy += devices->lanes[i].task != NULL;
    uint32_t left = devices->threads;
    for (uint32_t i = devices->count; busy > 0 && i-- > 0;) {
        struct lane *lane = &devices->lanes[i];
        if (!lane->task) continue;
        uint32_t threads = MIN_OF(left / busy, lane->most_threads);
        runner_allow_threads(lane->runner, threads);
        lane->share = (double)threads / devices->threads;
        left -= threads;
        busy--;
    }
}

static void share_gpus(struct devices *devices)
{
    for (struct lane *lane = devices->lanes; lane < devices->lanes + devices->count; lane++)
        if (lane->task) lane->share = 1.0 / busy_lanes_beside(devices, lane);
}

static void dispatch(struct devices *devices)
{
    count_seconds(devices);
    while (devices->waiting) {
        struct lane *lane = best_idle_lane(devices, devices->waiting->task.batch);
        if (!lane) break;
        lane->task = pop_waiting(devices);
        lane->seconds = 0;
        pthread_cond_signal(&lane->wake);
    }
    if (devices->crew.backend->host_memory)
        share_threads(devices);
    else
        share_gpus(devices);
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
        if (same_bytes(devices->lanes[i].next_batch, batch)) return true;
    return false;
}

/* After a wrong guess a lane takes no hint for one task, or it would stay a batch ahead and miss for ever. */
static struct buffer *claim_batch(struct devices *devices, bool takes_hints)
{
    for (const struct queued_task *queued = devices->waiting; queued; queued = queued->next)
        if (!is_preloaded(devices, queued->task.batch)) return buffer_ref(queued->task.batch);
    return takes_hints && devices->batch_hint_count ? take_batch_hint(devices, 0) : NULL;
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
        lane->next_batch = claim_batch(devices, !lane->guessed_wrong);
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
    lane->guessed_wrong = lane->next_batch && !same_bytes(lane->next_batch, queued->task.batch);
    buffer_replace(&lane->next_batch, NULL);
    pthread_mutex_unlock(&devices->lock);

    struct device_event done = {
        .kind = DEVICE_DONE, .ticket = queued->task.ticket, .unit = queued->task.key.unit};
    done.started = monotonic_seconds();
    struct error err;
    bool ran = queued->round != sums_round(crew->sums) ||
               runner_run(lane->runner, &queued->task, queued->round, preload_meanwhile, lane, &done, &err);
    bool whole = queued->round == sums_round(crew->sums);

    /* Idle before it says so: the task that the news brings should find this lane, whose memory is warm. */
    pthread_mutex_lock(&devices->lock);
    count_seconds(devices);
    done.seconds = lane->seconds;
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

void lane_serve(struct lane *lane)
{
    struct devices *devices = lane->devices;
    while (lane->state != LANE_CLOSING) {
        if (lane->task)
            run_task(lane);
        else if (lane->state != LANE_READY || !preload_one(lane))
            pthread_cond_wait(&lane->wake, &devices->lock);
    }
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
            if (same_bytes(devices->batch_hints[i], task->batch)) buffer_unref(take_batch_hint(devices, i));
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
    (void)set_id; /* A device knows weights by their addresses, which also spares it the frozen ones. */
    if (devices->crew.backend->host_memory || !chunk_is_whole(devices->crew.config.plan, chunk, values))
        return;
    pthread_mutex_lock(&devices->lock);
    for (struct lane *lane = devices->lanes; lane < devices->lanes + devices->gpu_count; lane++) {
        lane->hinted_count += !lane->hinted_chunks[chunk];
        buffer_replace(&lane->hinted_chunks[chunk], values);
        pthread_cond_signal(&lane->wake);
    }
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
