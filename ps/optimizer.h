/* optimizer.h: from summed gradients to the next weights and running statistics. Pure, and thread-safe. */
#pragma once
#include "common/plan.h"
#include "ps/shard/parts.h"

/* Fixed by the chief when a step opens. */
struct step_hyper {
    double learning_rate;
    double loss_scale; /* Gradients are multiplied by it; statistics and metrics are not. */
    uint64_t updates;  /* Committed steps before this one. */
};

struct chunk_update {
    uint32_t chunk;
    const float *gradient; /* The tree's root: of the batch's mean loss, and statistics summed over towers. */
    const float *before;   /* The chunk's state: see chunk_state_bytes. */
    float *after;          /* Likewise; every float is written. */
    /* If `gradient` is NULL, these are summed on the way, so the sum never leaves the cache. Not for LARS. */
    const struct parts *parts;
};

/* Floats of state for each weight. All start as zeros. */
uint32_t optimizer_slots(const struct plan *plan);
/* A chunk's state is its weights and, if it is its own source, as many floats for each slot. Under Adam one
 * uint64_t follows for each of its tensors: the updates that the tensor missed while it was frozen. Adam's
 * bias correction counts only the others. */
size_t chunk_state_bytes(const struct plan *plan, uint32_t chunk);
bool optimizer_counts_updates(const struct plan *plan);
/* Where in a chunk's state that count lies, in bytes. */
size_t missed_updates_offset(const struct plan *plan, uint32_t chunk, int tensor);
/* What checkpoints call a slot. State under one name means the same to every optimizer. */
const char *optimizer_slot_name(const struct plan *plan, uint32_t slot);

/* Whether the pieces of a tensor must be given to optimizer_update together, in order. */
bool optimizer_needs_whole_tensors(const struct plan *plan);

/* Returns false if a gradient, a metric or a result is not finite. */
bool optimizer_update(const struct plan *plan, const struct step_hyper *hyper,
                      const struct chunk_update *updates, size_t count);

/* After that: the next weights of the chunk that follows `source`. They are finite if the source's are. */
void optimizer_follow(const struct plan *plan, const struct chunk_update *source, const float *before,
                      float *after);
