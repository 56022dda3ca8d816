/* progress.h: how far a job has come. */
#pragma once
#include <math.h>

#include "ps/run/records.h"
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
    double best_score;       /* As metric_score gives it. */
    uint64_t evals_since_best;
    struct metric_sums trained; /* Of the steps committed since the last evaluation. */
    bool target_reached, out_of_patience;
};

/* For counters that come from a file or a peer. */
static inline bool progress_is_valid(const struct progress *progress)
{
    return progress->loss_scale > 0 && isfinite(progress->loss_scale) &&
           progress->updates <= progress->step && progress->evaluated_step <= progress->step &&
           progress->best_step <= progress->step;
}

/* Whether the present step has had the best evaluation so far. */
static inline bool progress_is_best(const struct progress *progress)
{
    return progress->step > 0 && progress->best_step == progress->step;
}

/* Whether an evaluation has ended the run before its last step. */
static inline bool progress_ends_early(const struct progress *progress)
{
    return progress->target_reached || progress->out_of_patience;
}

static inline uint64_t progress_position(const struct progress *progress)
{
    return log_position(progress->step, progress->step && progress->evaluated_step == progress->step);
}

/* A run that is under way, as a new chief learns it from the shards. */
struct inherited_run {
    const char *notes; /* From the earlier chief's run_folder_notes. */
    struct progress progress;
    /* The end of the log, which follows this position and may be empty. */
    uint64_t records_follow;
    const struct log_record *records;
    size_t record_count;
};
