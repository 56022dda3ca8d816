#include "worker/engine/shared_weights.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

struct shared_weights {
    const struct backend *backend;
    const struct plan *plan;
    float *flat, *own_flat; /* The second is NULL if the first is borrowed. */
    void *packed;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t set_id;
    uint32_t users;
    /* Of the current load's tasks, which are one for each chunk and then one for each layer. */
    uint32_t started, finished;
};

struct shared_weights *shared_weights_create(const struct backend *backend, const struct plan *plan,
                                             struct device *device, size_t packed_bytes, void *idle,
                                             struct error *err)
{
    struct shared_weights *weights = malloc(sizeof *weights);
    if (!weights) {
        error_fail(err, "no memory for the weights; free some and try again");
        return NULL;
    }
    *weights = (struct shared_weights){.backend = backend,
                                       .plan = plan,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .changed = PTHREAD_COND_INITIALIZER};
    if (!idle) weights->own_flat = backend->allocate(device, plan->model->floats * sizeof(float), err);
    weights->flat = idle ? idle : weights->own_flat;
    if (weights->flat) weights->packed = backend->allocate(device, packed_bytes, err);
    if (weights->packed) return weights;
    shared_weights_destroy(weights, device);
    return NULL;
}

void shared_weights_destroy(struct shared_weights *weights, struct device *device)
{
    if (!weights) return;
    if (weights->own_flat) weights->backend->deallocate(device, weights->own_flat);
    if (weights->packed) weights->backend->deallocate(device, weights->packed);
    pthread_cond_destroy(&weights->changed);
    pthread_mutex_destroy(&weights->lock);
    free(weights);
}

void shared_weights_acquire(struct shared_weights *weights, const struct weight_set *set,
                            struct executor *executor, struct pass *pass)
{
    const struct plan *plan = weights->plan;
    uint32_t chunks = plan->layout->chunk_count;
    uint32_t tasks = chunks + (uint32_t)plan->model->layer_count;
    pass->packed = weights->packed;

    pthread_mutex_lock(&weights->lock);
    while (weights->set_id != set->id && weights->users > 0)
        pthread_cond_wait(&weights->changed, &weights->lock);
    if (weights->set_id != set->id) {
        weights->set_id = set->id;
        weights->started = weights->finished = 0;
        pthread_cond_broadcast(&weights->changed);
    }
    weights->users++;
    while (weights->finished < tasks) {
        if (weights->started == tasks || (weights->started == chunks && weights->finished < chunks)) {
            pthread_cond_wait(&weights->changed, &weights->lock);
            continue;
        }
        uint32_t task = weights->started++;
        assert(weights->set_id == set->id && (task < chunks || weights->finished >= chunks));
        pthread_mutex_unlock(&weights->lock);
        if (task < chunks)
            chunk_decode(plan->layout, &plan->layout->chunks[task], set->chunks[task]->data, weights->flat);
        else
            executor_load(executor, pass, (int)(task - chunks), weights->flat);
        pthread_mutex_lock(&weights->lock);
        weights->finished++;
        if (weights->finished == chunks || weights->finished == tasks)
            pthread_cond_broadcast(&weights->changed);
    }
    pthread_mutex_unlock(&weights->lock);
}

void shared_weights_release(struct shared_weights *weights)
{
    pthread_mutex_lock(&weights->lock);
    assert(weights->users > 0);
    if (--weights->users == 0) pthread_cond_broadcast(&weights->changed);
    pthread_mutex_unlock(&weights->lock);
}
