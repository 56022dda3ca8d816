/* The queue of tasks, and the loop that each device thread runs.
 *
 * devices_run puts a task in one queue, and dispatch hands the oldest waiting task to the best idle thread
 * whenever a task arrives or ends. That thread runs it without the lock, and reports through the callback.
 * A GPU's thread preloads, both when idle and while it waits for the GPU: it starts uploading the weights
 * and the batch that the worker has hinted at. A hint is only ever a guess, and changes no result.
 *
 * Cancelling starts a new round (see sums.h). A task remembers the round in which it was queued, and stops
 * early once that is over.
 *
 * Always true:
 * - Tasks start in the order of their arrival, and a thread has at most one.
 * - Only a thread in the state THREAD_READY has a task.
 * - The callback is never called with the lock held, so it may queue further tasks. */
#include "worker/engine/device_thread.h"

#include <assert.h>
#include <stdlib.h>

#include "common/util.h"
#include "worker/engine/same_bytes.h"
#include "worker/engine/task_check.h"

static void report_failure(const struct devices *devices, uint64_t ticket, const struct error *err)
{
    const struct devices_config *config = &devices->group.config;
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

/* How many tasks run on this thread's GPU, its own included. */
static uint32_t busy_threads_beside(const struct devices *devices, const struct device_thread *thread)
{
    uint32_t busy = 0;
    for (uint32_t i = (uint32_t)(thread - devices->threads) % devices->gpu_count; i < devices->count;
         i += devices->gpu_count)
        busy += devices->threads[i].task != NULL;
    return busy;
}

/* Prefers the least busy GPU. There it prefers the thread that has preloaded this batch, and then one that
 * has preloaded none. A tie goes to the first, so a worker with few towers never touches the other devices'
 * memory. NULL if no thread can start a task. */
static struct device_thread *best_idle_thread(struct devices *devices, const struct buffer *batch)
{
    enum { HAS_BATCH, HAS_NONE, HAS_ANOTHER, PRELOAD_KINDS };
    struct device_thread *best = NULL;
    uint32_t least_cost = UINT32_MAX;
    for (struct device_thread *thread = devices->threads; thread < devices->threads + devices->count;
         thread++) {
        if (thread->task || thread->state != THREAD_READY || !runner_can_start(thread->runner)) continue;
        if (devices->group.backend->host_memory) return thread;
        uint32_t preload = same_bytes(thread->next_batch, batch) ? HAS_BATCH
                           : thread->next_batch                  ? HAS_ANOTHER
                                                                 : HAS_NONE;
        uint32_t cost = busy_threads_beside(devices, thread) * PRELOAD_KINDS + preload;
        if (cost >= least_cost) continue;
        least_cost = cost;
        best = thread;
    }
    return best;
}

/* Charges each running task for the time since the last call, in proportion to its share of the processor. */
static void count_seconds(struct devices *devices)
{
    double now = monotonic_seconds();
    for (struct device_thread *thread = devices->threads; thread < devices->threads + devices->count;
         thread++)
        if (thread->task) thread->seconds += thread->share * (now - devices->seconds_counted_at);
    devices->seconds_counted_at = now;
}

/* Divides all CPU threads among the running tasks, so that a small lease or a step's last tower still fills
 * the cores. */
static void share_cpu_threads(struct devices *devices)
{
    uint32_t busy = 0;
    for (uint32_t i = 0; i < devices->count; i++) busy += devices->threads[i].task != NULL;
    uint32_t left = devices->cpu_threads;
    for (uint32_t i = devices->count; busy > 0 && i-- > 0;) {
        struct device_thread *thread = &devices->threads[i];
        if (!thread->task) continue;
        uint32_t threads = MIN_OF(left / busy, thread->max_cpu_threads);
        runner_allow_threads(thread->runner, threads);
        thread->share = (double)threads / devices->cpu_threads;
        left -= threads;
        busy--;
    }
}

static void share_gpus(struct devices *devices)
{
    for (struct device_thread *thread = devices->threads; thread < devices->threads + devices->count;
         thread++)
        if (thread->task) thread->share = 1.0 / busy_threads_beside(devices, thread);
}

static void dispatch(struct devices *devices)
{
    count_seconds(devices);
    while (devices->waiting) {
        struct device_thread *thread = best_idle_thread(devices, devices->waiting->task.batch);
        if (!thread) break;
        assert(!thread->task && thread->state == THREAD_READY);
        thread->task = pop_waiting(devices);
        thread->seconds = 0;
        pthread_cond_signal(&thread->wake);
    }
    if (devices->group.backend->host_memory)
        share_cpu_threads(devices);
    else
        share_gpus(devices);
}

/* Removes a hint from the list. The caller gets its reference. */
static struct buffer *take_batch_hint(struct devices *devices, uint32_t index)
{
    assert(index < devices->batch_hint_count);
    struct buffer *batch = devices->batch_hints[index];
    devices->batch_hint_count--;
    for (uint32_t i = index; i < devices->batch_hint_count; i++)
        devices->batch_hints[i] = devices->batch_hints[i + 1];
    return batch;
}

static bool is_preloaded(const struct devices *devices, const struct buffer *batch)
{
    for (uint32_t i = 0; i < devices->count; i++)
        if (same_bytes(devices->threads[i].next_batch, batch)) return true;
    return false;
}

/* Chooses a batch to preload: a waiting task's, or else the oldest hint. After a wrong guess, a thread takes
 * no hint until its next task. Otherwise it could stay one batch ahead and guess wrong every time. */
static struct buffer *claim_batch(struct devices *devices, bool takes_hints)
{
    for (const struct queued_task *queued = devices->waiting; queued; queued = queued->next)
        if (!is_preloaded(devices, queued->task.batch)) return buffer_ref(queued->task.batch);
    return takes_hints && devices->batch_hint_count ? take_batch_hint(devices, 0) : NULL;
}

/* Starts one upload, with the lock released for that time. False if there is nothing to preload. */
static bool preload_one(struct device_thread *thread)
{
    struct devices *devices = thread->devices;
    if (devices->group.backend->host_memory) return false;
    if (thread->hinted_count > 0) {
        uint32_t chunk = 0;
        while (!thread->hinted_chunks[chunk]) chunk++;
        struct buffer *values = thread->hinted_chunks[chunk];
        thread->hinted_chunks[chunk] = NULL;
        thread->hinted_count--;
        pthread_mutex_unlock(&devices->lock);
        runner_preload_weights(thread->runner, chunk, values);
        buffer_unref(values);
    } else {
        if (thread->next_batch) return false;
        thread->next_batch = claim_batch(devices, !thread->guessed_wrong);
        if (!thread->next_batch) return false;
        pthread_mutex_unlock(&devices->lock);
        runner_preload_batch(thread->runner, thread->next_batch);
    }
    pthread_mutex_lock(&devices->lock);
    return true;
}

static bool preload_while_waiting(void *context)
{
    struct device_thread *thread = context;
    pthread_mutex_lock(&thread->devices->lock);
    bool preloaded = preload_one(thread);
    pthread_mutex_unlock(&thread->devices->lock);
    return preloaded;
}

/* Called with the lock held, which it releases while the task runs and while it reports. */
static void run_task(struct device_thread *thread)
{
    struct devices *devices = thread->devices;
    const struct device_group *group = &devices->group;
    struct queued_task *queued = thread->task;
    assert(thread->state == THREAD_READY);
    thread->guessed_wrong = thread->next_batch && !same_bytes(thread->next_batch, queued->task.batch);
    buffer_replace(&thread->next_batch, NULL);
    pthread_mutex_unlock(&devices->lock);

    struct device_event done = {
        .kind = DEVICE_DONE, .ticket = queued->task.ticket, .unit = queued->task.key.unit};
    done.started = monotonic_seconds();
    struct error err;
    bool ran =
        queued->round != sums_round(group->sums) ||
        runner_run(thread->runner, &queued->task, queued->round, preload_while_waiting, thread, &done, &err);
    bool still_wanted = queued->round == sums_round(group->sums);

    /* Become idle before reporting. The report often brings the next task, which should then get this thread,
     * whose memory is still in the cache. */
    pthread_mutex_lock(&devices->lock);
    count_seconds(devices);
    done.seconds = thread->seconds;
    recycle(devices, queued);
    thread->task = NULL;
    if (!ran) thread->state = THREAD_FAILED;
    dispatch(devices);
    pthread_cond_broadcast(&devices->thread_changed);
    pthread_mutex_unlock(&devices->lock);
    if (!ran)
        report_failure(devices, done.ticket, &err);
    else if (still_wanted)
        group->config.callback(group->config.context, &done);
    pthread_mutex_lock(&devices->lock);
}

void device_thread_serve(struct device_thread *thread)
{
    struct devices *devices = thread->devices;
    while (thread->state != THREAD_CLOSING) {
        if (thread->task)
            run_task(thread);
        else if (thread->state != THREAD_READY || !preload_one(thread))
            pthread_cond_wait(&thread->wake, &devices->lock);
    }
}

static void wake_all(struct devices *devices)
{
    for (uint32_t i = 0; i < devices->count; i++) pthread_cond_signal(&devices->threads[i].wake);
}

void devices_run(struct devices *devices, const struct device_task *task)
{
    struct error err;
    if (!task_check(devices->group.config.plan, task, &err)) {
        report_failure(devices, task->ticket, &err);
        return;
    }
    pthread_mutex_lock(&devices->lock);
    struct queued_task *queued = devices->unused ? devices->unused : calloc(1, sizeof *queued);
    if (queued) {
        devices->unused = queued->next;
        *queued = (struct queued_task){.task = *task, .round = sums_round(devices->group.sums)};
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
    sums_next_round(devices->group.sums);
    pthread_mutex_unlock(&devices->lock);
}

void devices_preload_weights(struct devices *devices, uint32_t chunk, struct buffer *values)
{
    /* Chunks are recognised by their addresses, so a frozen one that several sets share is uploaded once. */
    if (devices->group.backend->host_memory ||
        !chunk_has_right_size(devices->group.config.plan, chunk, values))
        return;
    pthread_mutex_lock(&devices->lock);
    for (struct device_thread *thread = devices->threads; thread < devices->threads + devices->gpu_count;
         thread++) {
        thread->hinted_count += !thread->hinted_chunks[chunk];
        buffer_replace(&thread->hinted_chunks[chunk], values);
        pthread_cond_signal(&thread->wake);
    }
    pthread_mutex_unlock(&devices->lock);
}

void devices_preload_batch(struct devices *devices, struct buffer *batch)
{
    if (devices->group.backend->host_memory || !batch_has_right_size(devices->group.config.plan, batch))
        return;
    pthread_mutex_lock(&devices->lock);
    if (devices->batch_hint_count == MAX_BATCH_HINTS) buffer_unref(take_batch_hint(devices, 0));
    devices->batch_hints[devices->batch_hint_count++] = buffer_ref(batch);
    wake_all(devices);
    pthread_mutex_unlock(&devices->lock);
}
