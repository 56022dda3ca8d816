/* update.h: the arithmetic of a step for some chunks, as a piece of work that any thread can do.
 *
 * The shard makes an update once the pushed parts of its chunks cover all towers. update_run sums the parts,
 * applies the optimizer, computes the chunks that follow these, and encodes all new weights for the workers.
 * The shard's other work that grows with the bytes is done in the same way; see enum update_kind.
 * An update holds its own references to what it reads and writes only new buffers, so it needs no lock. */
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

/* Whether a step measures its decay_term. That costs a pass over the weights and changes slowly, so only
 * every tenth step does. */
static inline bool update_measures_decay(uint64_t step)
{
    return step % 10 == 1;
}

struct follower_update {
    uint32_t chunk;
    struct buffer *before; /* The follower's state. */
    struct chunk_value after;
};

enum update_kind {
    UPDATE_APPLY, /* Needs `parts` and `before`, and makes `after`. */
    /* For a job that clips or weights its gradient: makes `squares` and the metrics, and leaves only their
     * sum in `parts`, unless that may overflow. If `hyper` has a divisor, it then goes on as UPDATE_APPLY. */
    UPDATE_MEASURE,
    UPDATE_MERGE,           /* Only parts_merge. */
    UPDATE_ENCODE,          /* Makes `after` of the same state as `before`. */
    UPDATE_ENCODE_AVERAGES, /* Makes `after` of the averaged weights in `before`. */
    UPDATE_DIGEST,          /* Hashes `before`. */
};

/* Owns all that it points to, except the layout. */
struct update {
    const struct layout *layout;
    enum update_kind kind;
    struct version round; /* For encoding, the version of the weights. */
    struct step_hyper hyper;
    struct span chunks;
    bool keeps_sums; /* Also make each item's `sum`, for a replica. */
    uint64_t pin;    /* Of the checkpoint that a digest is for. */

    /* Results. */
    bool out_of_memory, finite;
    struct span culprit;        /* Towers whose sum is not finite, if any is not. */
    uint64_t suspect;           /* If not finite: the worker that pushed the value of largest magnitude. */
    double decay_term;          /* The sum of decay / 2 * weight^2, before the step; 0 unless measured. */
    double seconds;             /* Set by whoever runs it: from start_update until it is back. */
    uint64_t digest;            /* Never 0. */
    struct metric_sums metrics; /* Set only if the layout's last chunk is among the chunks. */

    /* Those followers of the chunks that change in this step. */
    VECTOR(struct follower_update) followers;

    struct update_chunk {
        struct parts parts;
        struct buffer *before;   /* The chunk's state. */
        struct buffer *sum_room; /* Memory for the summed gradient, where that is kept. */
        struct buffer *sum;      /* That gradient, encoded as a push is. */
        struct chunk_value after;
        double squares;
    } items[];
};

/* The caller fills in each item's `parts` and `before`, and adds the followers. NULL when memory is short. */
struct update *update_create(const struct layout *layout, enum update_kind kind, struct version round,
                             struct step_hyper hyper, struct span chunks);
void update_run(struct update *update);
void update_destroy(struct update *update);
