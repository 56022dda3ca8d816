/* schedule.h: what is due at which step. Pure. Steps count from 1. */
#pragma once
#include "ps/progress.h"

double schedule_learning_rate(const struct plan *plan, uint64_t step);

/* The steps that the rate climbs for, and those that a cosine, poly or linear curve spans. */
double schedule_warmup_steps(const struct plan *plan);
double schedule_decay_steps(const struct plan *plan);
/* Whether a longer job would have other rates at the same steps. */
bool schedule_depends_on_length(const struct plan *plan);

/* The progress of a job that has not begun. */
struct progress schedule_start(const struct plan *plan);

/* Closes one step: advances the counters and adapts a dynamic loss scale. */
void schedule_close_step(const struct plan *plan, struct progress *progress, bool committed);

/* Whether so many steps in a row were skipped that the job must stop. */
bool schedule_diverged(const struct plan *plan, const struct run_settings *run,
                       const struct progress *progress);

/* Whether the weights after progress->step still await an evaluation. The last step's always get one. */
bool schedule_eval_due(const struct plan *plan, const struct run_settings *run,
                       const struct progress *progress);
bool schedule_meets_target(const struct run_settings *run, double accuracy);
void schedule_close_eval(const struct run_settings *run, struct progress *progress,
                         const struct eval_counts *counts);

/* Whether the state after progress->step is wanted by steps, by epochs or as the best; the clock is not
 * asked. */
bool schedule_checkpoint_due(const struct plan *plan, const struct run_settings *run,
                             const struct progress *progress);

/* Whether no step is left to take. */
bool schedule_finished(const struct plan *plan, const struct progress *progress);
