/* optimizer.h: applies each tensor's update rule to a chunk. Pure, and safe on any thread.
 *
 * A chunk's state is one block of memory. Only a trained chunk has more than the first line:
 *   float    weights[count]
 *   float    slots[optimizer_slots][count]  such as Adam's moments; last, the averaged weights
 *   uint64_t missed_updates[tensor_count]   only if the optimizer counts updates
 *
 * missed_updates counts the updates in which a tensor was frozen or unused. Adam's bias correction leaves
 * them out, and SGD knows a tensor's first update by them.
 *
 * An update never changes a state. It reads the old one and writes every byte of a new one, so that the old
 * one can still be sent to workers or go into a checkpoint. */
#pragma once
#include "common/layout/encoding.h"
#include "ps/optimizer/parts.h"

/* A step's hyperparameters, which the chief fixes when the step opens. */
struct step_hyper {
    double learning_rate;
    double divisor;   /* Of the gradients of trained tensors: the loss scale, and see clipping.h. */
    uint64_t updates; /* Committed steps before this one. */
    uint64_t step;
    double table_rate; /* If tables give the rates: the largest, which learning_rate stands in for. */
    /* If not 0, this is no step. Only the averaged tensors that evaluation reads move, and by this share. */
    double recomputed_share;
};

struct step_hyper step_hyper_make(const struct layout *layout, uint64_t step, uint64_t updates,
                                  double learning_rate, double divisor);

/* One chunk's inputs and output, all borrowed. */
struct chunk_update {
    uint32_t chunk;
    const float *gradient; /* The sum over all towers. */
    const float *before;   /* The chunk's state. */
    float *after;
    /* If `gradient` is NULL, these are summed block by block, so that the sum never leaves the cache. LARS
     * needs `gradient`. */
    const struct parts *parts;
};

/* Floats of state for each trained weight. All start as zeros. */
uint32_t optimizer_slots(const struct layout *layout);
/* What checkpoints call a slot. State under one name means the same to every optimizer. */
const char *optimizer_slot_name(const struct layout *layout, uint32_t slot);
bool optimizer_counts_updates(const struct layout *layout);

/* With --ema, the last slot holds the averaged weights, of trained and of averaged tensors. The first update
 * sets it to the new weights, so it means nothing before that. */
static inline bool optimizer_has_averages(const struct layout *layout)
{
    return layout->optimizer.ema > 0;
}

/* Whether a tensor has values in a slot. If not, zeros lie there. */
bool optimizer_slot_is_of(const struct layout *layout, uint32_t slot, const struct layout_tensor *tensor);
/* From the state of a trained chunk, writes its weights as the averages have them. */
void optimizer_read_averages(const struct layout *layout, uint32_t chunk, const float *state, float *weights);

size_t chunk_state_bytes(const struct layout *layout, uint32_t chunk);
/* Where in a chunk's state a tensor's count of missed updates lies, in bytes. */
size_t missed_updates_offset(const struct layout *layout, uint32_t chunk, uint32_t tensor);

/* Whether the pieces of a tensor must be given to optimizer_update together, in order. */
bool optimizer_needs_whole_tensors(const struct layout *layout);

/* For pushed chunks. Returns false if a gradient, a metric or a result is not finite. */
bool optimizer_update(const struct layout *layout, const struct step_hyper *hyper,
                      const struct chunk_update *updates, size_t count);

/* Computes a follower's next weights, once its source is updated. They are finite if the source's are. */
void optimizer_follow(const struct layout *layout, uint32_t follower, const struct chunk_update *source,
                      const float *before, float *after);
