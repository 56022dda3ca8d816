/* update.h: the arithmetic of a step for some chunks, as a piece of work that any thread can do. */
#pragma once
#include "common/net/wire.h"
#include "ps/optimizer.h"
#include "ps/shard/parts.h"

/* One version of one chunk. Zeros mean that it is absent. */
struct chunk_value {
    struct buffer *state; /* Weights, then the optimizer's slots. */
    struct buffer *wire;  /* The weights as workers get them. */
};

/* Takes its own reference to `state`. False when memory is short. */
bool chunk_value_make(struct chunk_value *value, const struct plan *plan, uint32_t chunk,
                      struct buffer *state);
struct chunk_value chunk_value_share(struct chunk_value value);
void chunk_value_drop(struct chunk_value *value);

/* The consecutive chunks that are updated together with `chunk`, and so live on one shard. */
struct span update_group(const struct plan *plan, uint32_t chunk);

/* It costs a pass over the weights, and changes slowly. */
static inline bool update_measures_decay(uint64_t step)
{
    return step % 10 == 1;
}

/* Owns all that it points to, except the plan. */
struct update {
    const struct plan *plan;
    struct version round;
    struct step_hyper hyper;
    struct span chunks;

    bool out_of_memory, finite;
    struct span culprit;
    double decay_term; /* Half the decay times the sum of the decayed weights' squares, before the step. */
    double seconds;    /* Set by whoever runs it: from start_update until it is back. */
    float metrics[METRIC_COUNT]; /* If the last chunk is among them. */

    struct update_chunk {
        struct parts parts;
        struct buffer *before, *room;
        struct chunk_value after;
        uint32_t follower; /* As chunk_follower gives it. */
        struct buffer *follower_before;
        struct chunk_value follower_after;
    } items[];
};

/* The caller fills in each item's `parts`, `before`, `follower` and `follower_before`.
 * NULL when memory is short. */
struct update *update_create(const struct plan *plan, struct version round, struct step_hyper hyper,
                             struct span chunks);
void update_run(struct update *update);
void update_destroy(struct update *update);
