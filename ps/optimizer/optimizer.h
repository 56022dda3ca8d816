/* optimizer.h: applies each tensor's update rule to a chunk. Pure, and safe on any thread.
 *
 * A chunk's state is one block of memory: its weights and then, if it is a trained chunk, as many floats
 * again for each of the optimizer's slots (the velocity, or Adam's two moments). Under Adam one uint64_t
 * follows for each of its tensors: the updates that the tensor missed while it was constant, which Adam's
 * bias correction leaves out.
 *
 * An update never changes a state. It reads the old one and writes every byte of a new one, so that the old
 * one can still be sent to workers or go into a checkpoint. */
#pragma once
#include "common/layout/encoding.h"
#include "ps/optimizer/parts.h"

/* Fixed by the chief when a step opens. */
struct step_hyper {
    double learning_rate;
    double loss_scale; /* It multiplies the gradients of trained tensors, and nothing else. */
    uint64_t updates;  /* Committed steps before this one. */
};

struct chunk_update {
    uint32_t chunk;
    const float *gradient; /* The sum over all towers. */
    const float *before;   /* The chunk's state. */
    float *after;
    /* If `gradient` is NULL, these are summed on the way, so the sum never leaves the cache. Not for LARS. */
    const struct parts *parts;
};

/* Floats of state for each trained weight. All start as zeros. */
uint32_t optimizer_slots(const struct layout *layout);
/* What checkpoints call a slot. State under one name means the same to every optimizer. */
const char *optimizer_slot_name(const struct layout *layout, uint32_t slot);
bool optimizer_counts_updates(const struct layout *layout);

size_t chunk_state_bytes(const struct layout *layout, uint32_t chunk);
/* Where in a chunk's state a tensor's count of missed updates lies, in bytes. */
size_t missed_updates_offset(const struct layout *layout, uint32_t chunk, uint32_t tensor);

/* Whether the pieces of a tensor must be given to optimizer_update together, in order. */
bool optimizer_needs_whole_tensors(const struct layout *layout);

/* For pushed chunks. Returns false if a gradient, a metric or a result is not finite. */
bool optimizer_update(const struct layout *layout, const struct step_hyper *hyper,
                      const struct chunk_update *updates, size_t count);

/* After that: the next weights of a follower of `source`. They are finite if the source's are. */
void optimizer_follow(const struct layout *layout, uint32_t follower, const struct chunk_update *source,
                      const float *before, float *after);
