/* towers.c: the calls for one tower at a time, as a driver like any other.
 *
 * The library's thread puts work into a queue, and the user's thread takes it out. Everything but the queue
 * belongs to the user's thread. A tower whose lease is cancelled meanwhile is computed to its end, and its
 * result is then ignored for its old ticket. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "client/client.h"
#include "client/digit_tensors.h"
#include "client/node_sum.h"
#include "common/half.h"
#include "common/host.h"
#include "common/layout/encoding.h"
#include "common/layout/unused.h"
#include "common/recycler.h"
#include "common/util.h"

struct queued_work {
    struct queued_work *next;
    struct belfry_work work;
    struct belfry_payload *weights[]; /* Retained. */
};

struct towers {
    struct belfry *belfry;
    const struct own_job *job;
    const struct layout *layout;
    char description[256];

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct queued_work *first, **end;
    bool over;

    struct buffer *weights; /* The flat vector that the user reads. */
    uint64_t weights_id;    /* Of what it holds. */
    struct belfry_payload *
        *copied;           /* For each chunk that is not trained, the payload that `weights` has a copy of. */
    uint32_t *first_chunk; /* For each tensor. */
    struct digit_tensors *digits;
    struct recycler *gradients;
    struct node_sum sum;

    /* Of the tower under way. */
    bool computing;
    struct belfry_work work;
    struct belfry_tower tower;
    double started, weight;
    bool *is_final;    /* For each tensor. */
    uint32_t *awaited; /* For each chunk: how many of its tensors are not final yet. */
};

static const struct error out_of_memory = {ERROR_FAILED, "no memory for the model's gradient; free some"};

static void free_queued(const struct towers *towers, struct queued_work *queued)
{
    while (queued) {
        struct queued_work *next = queued->next;
        for (uint32_t i = 0; i < towers->layout->chunk_count; i++) belfry_payload_release(queued->weights[i]);
        free(queued);
        queued = next;
    }
}

static bool prepare(void *context, const struct belfry_job *job, struct belfry_readiness *readiness)
{
    (void)job;
    const struct towers *towers = context;
    readiness->layout_digest = towers->layout->digest;
    readiness->description = towers->description;
    return true;
}

static void enqueue(void *context, const struct belfry_work *work)
{
    struct towers *towers = context;
    uint32_t chunks = towers->layout->chunk_count;
    struct queued_work *queued = malloc(sizeof *queued + chunks * sizeof(struct belfry_payload *));
    if (!queued) {
        client_fail(towers->belfry, &out_of_memory);
        return;
    }
    *queued = (struct queued_work){.work = *work};
    for (uint32_t i = 0; i < chunks; i++) belfry_payload_retain(queued->weights[i] = work->weights[i]);
    pthread_mutex_lock(&towers->lock);
    *towers->end = queued;
    towers->end = &queued->next;
    pthread_cond_signal(&towers->changed);
    pthread_mutex_unlock(&towers->lock);
}

static void cancel(void *context)
{
    struct towers *towers = context;
    pthread_mutex_lock(&towers->lock);
    struct queued_work *dropped = towers->first;
    towers->first = NULL;
    towers->end = &towers->first;
    pthread_mutex_unlock(&towers->lock);
    free_queued(towers, dropped);
}

static void on_end(void *context)
{
    struct towers *towers = context;
    pthread_mutex_lock(&towers->lock);
    towers->over = true;
    pthread_cond_signal(&towers->changed);
    pthread_mutex_unlock(&towers->lock);
}

/* NULL once the job is over. */
static struct queued_work *dequeue(struct towers *towers)
{
    pthread_mutex_lock(&towers->lock);
    while (!towers->first && !towers->over) pthread_cond_wait(&towers->changed, &towers->lock);
    struct queued_work *queued = towers->over ? NULL : towers->first;
    if (queued) {
        towers->first = queued->next;
        queued->next = NULL;
        if (!towers->first) towers->end = &towers->first;
    }
    pthread_mutex_unlock(&towers->lock);
    return queued;
}

/* Copies only the chunks that differ from the last tower's. Trained ones differ in every version, so their
 * payloads are of no further use. */
static void copy_weights(struct towers *towers, struct belfry_payload *const *weights)
{
    for (uint32_t i = 0; i < towers->layout->chunk_count; i++) {
        const struct chunk *chunk = &towers->layout->chunks[i];
        if (towers->copied[i] == weights[i]) continue;
        assert(belfry_payload_bytes(weights[i]) > 0);
        chunk_decode(towers->layout, chunk, belfry_payload_data(weights[i]), towers->weights->data);
        if (chunk->role == CHUNK_TRAINED) continue;
        belfry_payload_release(towers->copied[i]);
        belfry_payload_retain(towers->copied[i] = weights[i]);
    }
}

static void take_weights(struct towers *towers, struct belfry_payload *const *weights)
{
    if (towers->weights_id != towers->work.weights_id) {
        towers->weights_id = towers->work.weights_id;
        copy_weights(towers, weights);
        client_release_weights(towers->belfry, towers->weights_id);
    }
    digit_tensors_begin_tower(towers->digits, towers->weights->data);
}

static struct belfry_tower describe_tower(const struct own_job *job, const struct belfry_work *work)
{
    uint64_t batch = job->layout->batch, samples = batch / job->layout->towers;
    struct belfry_tower tower = {.evaluates = work->evaluates,
                                 .step = work->step,
                                 .index = work->index,
                                 .weights_id = work->weights_id,
                                 .following = work->following,
                                 .next_first = work->next_first,
                                 .next_towers = work->next_towers,
                                 .first_sample = work->index * samples,
                                 .samples = (uint32_t)samples,
                                 .scale = work->loss_scale / (float)batch};
    uint64_t steps_per_pass = job->dataset.train_samples / batch;
    if (work->evaluates) {
        tower.samples = (uint32_t)MIN_OF(samples, job->dataset.val_samples - tower.first_sample);
    } else {
        tower.pass = steps_per_pass ? work->step / steps_per_pass : 0;
        tower.first_sample += (work->step - tower.pass * steps_per_pass) * batch;
    }
    return tower;
}

/* An evaluation gets a gradient too, which is never sent, so that one piece of code can serve both. */
static bool begin_gradient(struct towers *towers)
{
    const struct layout *layout = towers->layout;
    const struct belfry_work *work = &towers->work;
    struct buffer *gradient = recycler_take(towers->gradients);
    if (!gradient) return false;
    memset(gradient->data, 0, gradient->bytes);
    struct span node = {work->node_first, work->node_towers};
    node_sum_begin_tower(&towers->sum, work->evaluates ? (struct span){work->index, 1} : node, work->index,
                         gradient);
    memset(towers->is_final, 0, layout->tensor_count * sizeof *towers->is_final);
    for (uint32_t i = 0; i < layout->chunk_count; i++) {
        const struct chunk *chunk = &layout->chunks[i];
        towers->awaited[i] = 0;
        for (uint32_t k = 0; k < chunk->tensor_count; k++)
            towers->awaited[i] += tensor_is_pushed(&layout->tensors[chunk->first_tensor + k]);
    }
    return true;
}

static void refuse(struct belfry *belfry, const char *call, const char *why)
{
    struct error err;
    error_usage(&err, "%s was called %s; see belfry.h", call, why);
    client_fail(belfry, &err);
}

bool belfry_await_tower(struct belfry *belfry, uint32_t milliseconds)
{
    struct towers *towers = client_own_driver(belfry);
    if (!towers || belfry_error(belfry)) return true;
    double end = monotonic_seconds() + milliseconds / 1e3;
    const struct timespec until = {(time_t)end, (long)(fmod(end, 1) * 1e9)};
    pthread_mutex_lock(&towers->lock);
    int timed_out = 0;
    while (!towers->first && !towers->over && !timed_out)
        timed_out = pthread_cond_clockwait(&towers->changed, &towers->lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&towers->lock);
    return !timed_out;
}

const struct belfry_tower *belfry_next_tower(struct belfry *belfry)
{
    struct towers *towers = client_own_driver(belfry);
    if (belfry && !belfry_error(belfry) && (!towers || towers->computing))
        refuse(belfry, __func__, towers ? "before belfry_finish_tower" : "on a driver");
    struct queued_work *queued = towers && !belfry_error(belfry) ? dequeue(towers) : NULL;
    if (!queued) return NULL;
    towers->started = monotonic_seconds();
    towers->work = queued->work;
    towers->tower = describe_tower(towers->job, &queued->work);
    towers->weight = towers->tower.samples;
    take_weights(towers, queued->weights);
    free_queued(towers, queued);
    towers->computing = begin_gradient(towers);
    if (!towers->computing) client_fail(belfry, &out_of_memory);
    return towers->computing ? &towers->tower : NULL;
}

/* NULL, and the worker fails, unless a tower is under way and the model has that tensor. */
static struct towers *checked(struct belfry *belfry, const char *call, uint32_t tensor)
{
    struct towers *towers = client_own_driver(belfry);
    bool computing = towers && towers->computing;
    if (computing && tensor < towers->layout->tensor_count - 1) return towers;
    if (belfry) refuse(belfry, call, computing ? "for a tensor that the model lacks" : "without a tower");
    return NULL;
}

const float *belfry_weights(struct belfry *belfry, uint32_t tensor)
{
    const struct towers *towers = checked(belfry, __func__, tensor);
    if (towers && towers->layout->tensors[tensor].as_digits)
        return digit_tensors_value(towers->digits, tensor);
    return towers ? (const float *)towers->weights->data + towers->layout->tensors[tensor].offset : NULL;
}

float *belfry_gradient(struct belfry *belfry, uint32_t tensor)
{
    const struct towers *towers = checked(belfry, __func__, tensor);
    if (towers && towers->is_final[tensor]) refuse(belfry, __func__, "after belfry_mark_final");
    if (towers && towers->layout->tensors[tensor].as_digits)
        return digit_tensors_new_value(towers->digits, tensor);
    return towers ? (float *)towers->sum.gradient->data + towers->layout->tensors[tensor].offset : NULL;
}

static void push_chunk(struct towers *towers, uint32_t index, const float *values)
{
    const struct layout *layout = towers->layout;
    bool rounds = chunk_rounds_gradient(layout, index);
    struct buffer *holder =
        rounds ? buffer_create(chunk_gradient_bytes(layout, index)) : buffer_ref(towers->sum.gradient);
    if (!holder) {
        client_fail(towers->belfry, &out_of_memory);
        return;
    }
    if (rounds) bf16_from_floats(holder->data, values, layout->chunks[index].count);
    belfry_push(towers->belfry, &(struct belfry_sum){.ticket = towers->work.ticket,
                                                     .node_first = towers->work.node_first,
                                                     .node_towers = towers->work.node_towers,
                                                     .chunk = index,
                                                     .data = rounds ? holder->data : values,
                                                     .release = buffer_release,
                                                     .context = holder});
}

static void mark_final(struct towers *towers, uint32_t tensor, bool unused)
{
    const struct layout *layout = towers->layout;
    if (towers->work.evaluates || towers->is_final[tensor] || !tensor_is_pushed(&layout->tensors[tensor]))
        return;
    towers->is_final[tensor] = true;
    if (layout->skips_unused)
        unused_encode(layout, tensor, towers->first_chunk[tensor], unused, towers->weights->data,
                      towers->sum.gradient->data);
    if (layout->tensors[tensor].as_digits && towers->work.index == 0)
        digits_from_bytes((float *)towers->sum.gradient->data + layout->tensors[tensor].offset,
                          (unused ? digit_tensors_value : digit_tensors_new_value)(towers->digits, tensor),
                          layout->tensors[tensor].bytes);
    for (uint32_t i = towers->first_chunk[tensor];
         i < layout->chunk_count && layout->chunks[i].first_tensor <= tensor; i++) {
        const float *whole = --towers->awaited[i] ? NULL : node_sum_add_chunk(&towers->sum, layout, i);
        if (whole) push_chunk(towers, i, whole);
    }
}

void belfry_mark_final(struct belfry *belfry, uint32_t tensor)
{
    struct towers *towers = checked(belfry, __func__, tensor);
    if (towers) mark_final(towers, tensor, false);
}

void belfry_mark_unused(struct belfry *belfry, uint32_t tensor)
{
    struct towers *towers = checked(belfry, __func__, tensor);
    if (towers && !towers->layout->skips_unused)
        refuse(belfry, __func__, "for a model without skips_unused");
    else if (towers)
        mark_final(towers, tensor, true);
}

void belfry_set_weight(struct belfry *belfry, double weight)
{
    struct towers *towers = checked(belfry, __func__, 0);
    if (towers && !towers->layout->weighted)
        refuse(belfry, __func__, "for a model that is not weighted");
    else if (towers && weight < 0)
        refuse(belfry, __func__, "with a negative weight");
    else if (towers)
        towers->weight = weight;
}

void belfry_finish_tower(struct belfry *belfry, const double *sums)
{
    struct towers *towers = checked(belfry, __func__, 0);
    if (towers && !sums) refuse(belfry, __func__, "without the loss");
    if (!towers || !sums || belfry_error(belfry)) return;
    struct belfry_result result = {
        .ticket = towers->work.ticket, .index = towers->work.index, .started = towers->started};
    memcpy(&result.report[LOSS_SLOT], sums, (1 + towers->job->metric_count) * sizeof *sums);
    result.report[BELFRY_SAMPLES_SLOT] = towers->weight;
    float *report = (float *)towers->sum.gradient->data + layout_report(towers->layout)->offset;
    for (size_t i = 0; i < METRIC_SLOTS; i++) report[i] = (float)result.report[i];
    for (uint32_t tensor = towers->layout->tensor_count; tensor-- > 0;) mark_final(towers, tensor, false);
    node_sum_end_tower(&towers->sum);
    towers->computing = false;
    result.seconds = monotonic_seconds() - towers->started;
    belfry_done(belfry, &result);
}

static void destroy(void *context)
{
    struct towers *towers = context;
    free_queued(towers, towers->first);
    for (uint32_t i = 0; towers->copied && i < towers->layout->chunk_count; i++)
        belfry_payload_release(towers->copied[i]);
    node_sum_clear(&towers->sum);
    digit_tensors_destroy(towers->digits);
    recycler_destroy(towers->gradients);
    buffer_unref(towers->weights);
    free((void *)towers->copied);
    free(towers->first_chunk);
    free(towers->is_final);
    free(towers->awaited);
    pthread_cond_destroy(&towers->changed);
    pthread_mutex_destroy(&towers->lock);
    free(towers);
}

static struct towers *create(struct belfry *belfry, const struct own_job *job, const char *platform)
{
    const struct layout *layout = job->layout;
    struct towers *towers = malloc(sizeof *towers);
    if (!towers) return NULL;
    *towers = (struct towers){
        .belfry = belfry,
        .job = job,
        .layout = layout,
        .end = &towers->first,
        .weights = buffer_create(layout->floats * sizeof(float)),
        .copied = (struct belfry_payload **)calloc(layout->chunk_count, sizeof(struct belfry_payload *)),
        .first_chunk = calloc(layout->tensor_count, sizeof(uint32_t)),
        .digits = digit_tensors_create(layout),
        .gradients = recycler_create(layout->floats * sizeof(float)),
        .is_final = calloc(layout->tensor_count, sizeof(bool)),
        .awaited = calloc(layout->chunk_count, sizeof(uint32_t))};
    pthread_mutex_init(&towers->lock, NULL);
    pthread_cond_init(&towers->changed, NULL);
    if (!towers->weights || !towers->copied || !towers->first_chunk || !towers->digits ||
        !towers->gradients || !towers->is_final || !towers->awaited) {
        destroy(towers);
        return NULL;
    }
    snprintf(towers->description, sizeof towers->description, "%s%s%s", platform ? platform : "",
             platform ? ", " : "", host_cpu_model());
    for (uint32_t i = layout->chunk_count; i-- > 0;)
        for (uint32_t k = 0; k < layout->chunks[i].tensor_count; k++)
            towers->first_chunk[layout->chunks[i].first_tensor + k] = i;
    return towers;
}

struct belfry *belfry_open(const struct belfry_model *model, int option_count, const char *const *options)
{
    struct belfry *belfry = client_create(model ? model : &(struct belfry_model){0}, option_count, options);
    if (!belfry || belfry_error(belfry)) return belfry;
    struct towers *towers = create(belfry, client_own_job(belfry), model ? model->platform : NULL);
    if (!towers) client_fail(belfry, &out_of_memory);
    client_start(
        belfry,
        &(struct belfry_driver){.context = towers, .prepare = prepare, .start = enqueue, .cancel = cancel},
        towers ? (struct driver_hooks){on_end, destroy} : (struct driver_hooks){0});
    return belfry;
}
