/* progress.h: how far a job has come, and the state that a checkpoint keeps of it. */
#pragma once
#include "common/buffer.h"
#include "ps/run/task.h"

/* Every counter that affects later steps or later checkpoints. */
struct progress {
    uint64_t step;    /* Steps closed, whether committed or skipped. */
    uint64_t updates; /* Steps committed: Adam's count. */
    uint64_t skipped_in_a_row;
    double loss_scale;
    uint64_t steps_at_loss_scale;
    uint64_t evaluated_step; /* The newest step whose evaluation is logged; 0 if none. */
    uint64_t best_step;      /* That of the best evaluation; 0 if none. */
    double best_score;       /* As layout_score gives it. */
    bool target_reached;
};

/* The whole state after one step. */
struct snapshot {
    struct progress progress;
    char engines[ENGINES_BYTES]; /* Empty if no GPU has worked on the run. */
    uint32_t chunk_count;
    /* Each holds a chunk's weights, then its optimizer state: see chunk_state_bytes. */
    struct buffer *chunks[];
};

/* With every chunk NULL. NULL when memory is short. */
struct snapshot *snapshot_create(uint32_t chunk_count);
/* A copy that holds its own references to the same chunks. NULL when memory is short. */
struct snapshot *snapshot_share(const struct snapshot *snapshot);
void snapshot_destroy(struct snapshot *snapshot); /* Accepts NULL. */
