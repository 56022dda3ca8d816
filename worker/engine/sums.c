#include "worker/engine/sums.h"

#include <pthread.h>
#include <stdlib.h>

struct waiting_sum {
    struct slab *slab; /* NULL if there is none. */
    uint32_t towers;
};

struct sums {
    const struct backend *backend;
    const struct stretch *stretches;
    uint32_t towers, stretch_count;
    pthread_mutex_t lock;
    atomic_uint_fast64_t round;
    size_t waiting_count;
    struct waiting_sum waiting[]; /* By stretch, then by the node's first tower. */
};

uint32_t sums_levels(uint32_t towers)
{
    uint32_t levels = 0;
    while ((uint64_t)1 << levels < towers) levels++;
    return levels;
}

struct sums *sums_create(const struct backend *backend, uint32_t towers, const struct stretch *stretches,
                         uint32_t stretch_count)
{
    struct sums *sums = calloc(1, sizeof *sums + (size_t)towers * stretch_count * sizeof *sums->waiting);
    if (!sums) return NULL;
    sums->backend = backend;
    sums->stretches = stretches;
    sums->towers = towers;
    sums->stretch_count = stretch_count;
    pthread_mutex_init(&sums->lock, NULL);
    return sums;
}

void sums_destroy(struct sums *sums)
{
    if (!sums) return;
    pthread_mutex_destroy(&sums->lock);
    free(sums);
}

static struct slab *take(struct sums *sums, struct waiting_sum *slot)
{
    struct slab *slab = slot->slab;
    slot->slab = NULL;
    sums->waiting_count -= slab != NULL;
    return slab;
}

void sums_next_round(struct sums *sums)
{
    pthread_mutex_lock(&sums->lock);
    atomic_fetch_add(&sums->round, 1);
    for (struct waiting_sum *slot = sums->waiting; sums->waiting_count > 0; slot++)
        slab_unref(take(sums, slot));
    pthread_mutex_unlock(&sums->lock);
}

uint64_t sums_round(const struct sums *sums)
{
    return atomic_load(&sums->round);
}

static void leave(struct sums *sums, const struct climber *climber, uint32_t index, struct span node)
{
    const struct stretch *stretch = &sums->stretches[index];
    struct slab *own = climber->own;
    if (!sums->backend->host_memory) {
        sums->backend->copy(climber->device, QUEUE_OUT, own->values + stretch->offset, climber->device,
                            climber->gradient + stretch->offset, stretch->count * sizeof(float));
        sums->backend->fence_record(climber->device, QUEUE_OUT, own->filled[index]);
    }
    struct waiting_sum *slot = &sums->waiting[(size_t)index * sums->towers + node.first];
    slab_unref(take(sums, slot));
    *slot = (struct waiting_sum){slab_ref(own), node.count};
    sums->waiting_count++;
}

/* Returns the sibling's sum if it waits; otherwise leaves the climber's. */
static struct slab *meet(struct sums *sums, const struct climber *climber, uint32_t index, struct span node)
{
    struct span sibling = tree_sibling(node, sums->towers);
    struct waiting_sum *slot = &sums->waiting[(size_t)index * sums->towers + sibling.first];
    struct slab *other = NULL;
    pthread_mutex_lock(&sums->lock);
    if (climber->round == sums_round(sums)) {
        if (slot->towers == sibling.count) other = take(sums, slot);
        if (!other) leave(sums, climber, index, node);
    }
    pthread_mutex_unlock(&sums->lock);
    return other;
}

static void add(const struct sums *sums, const struct climber *climber, uint32_t index,
                const struct slab *other)
{
    const struct backend *backend = sums->backend;
    const struct stretch *stretch = &sums->stretches[index];
    const float *addend = other->values + stretch->offset;
    if (!backend->host_memory && other->owner != climber->device)
        backend->fence_await(climber->device, QUEUE_OUT, other->filled[index]);
    if (!backend->host_memory && other->gpu != climber->own->gpu) {
        float *near = climber->own->values + stretch->offset;
        backend->copy(climber->device, QUEUE_OUT, near, other->owner, addend, stretch->count * sizeof(float));
        addend = near;
    }
    backend->add(climber->device, QUEUE_OUT, climber->gradient + stretch->offset, addend, stretch->count);
}

bool sums_climb(struct sums *sums, struct climber *climber, uint32_t stretch)
{
    struct span node = {climber->tower, 1};
    while (!span_equal(node, climber->goal)) {
        struct slab *other = meet(sums, climber, stretch, node);
        if (!other) return false;
        climber->borrowed[climber->borrowed_count++] = other;
        add(sums, climber, stretch, other);
        node = tree_parent(node, tree_sibling(node, sums->towers));
    }
    return true;
}
