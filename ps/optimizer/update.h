/* update.h: the arithmetic of a step for some chunks, as a piece of work that any thread can do. */
#pragma once
#include "common/net/wire.h"
#include "ps/optimizer/optimizer.h"
#include "ps/optimizer/parts.h"

/* One version of one chunk. Zeros mean that it is absent. */
struct chunk_value {
    struct buffer *state; /* Weights, then the optimizer's slots. */
    struct buffer *wire;  /* The weights as workers get them. */
};

/* Takes its own reference to `state`. False when memory is short. */
bool chunk_value_make(struct chunk_value *value, const struct layout *layout, uint32_t chunk,
                      struct buffer *state);
struct chunk_value chunk_value_share(struct chunk_value value);
void chunk_value_drop(struct chunk_value *value);

/* The consecutive chunks that are updated together with `chunk`, and so live on one shard. */
struct span update_group(const struct layout *layout, uint32_t chunk);

/* It costs a pass over the weights, and changes slowly. */
static inline bool update_measures_decay(uint64_t step)
{
    return step % 10 == 1;
}

struct follower_update {
    uint32_t chunk;
    struct buffer *before;
    struct chunk_value after;
};

/* Owns all that it points to, except the layout. */
struct update {
    const struct layout *layout;
    struct version round;
    struct step_hyper hyper;
    struct span chunks;

    bool out_of_memory, finite;
    struct span culprit; /* Towers whose sum is not finite, if any is not. */
    double decay_term;   /* Half the decay times the sum of the decayed weights' squares, before the step. */
    double seconds;      /* Set by whoever runs it: from start_update until it is back. */
    struct metric_sums metrics; /* If the last chunk is among them. */

    /* The followers of these chunks whose turn it is. */
    VECTOR(struct follower_update) followers;

    struct update_chunk {
        struct parts parts;
        struct buffer *before;
        struct buffer *sum_room;
        struct chunk_value after;
    } items[];
};

/* The caller fills in each item's `parts` and `before`, and adds the followers. NULL when memory is short. */
struct update *update_create(const struct layout *layout, struct version round, struct step_hyper hyper,
                             struct span chunks);
void update_run(struct update *update);
void update_destroy(struct update *update);
