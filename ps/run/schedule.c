#include "ps/run/schedule.h"

#include <math.h>

#include "common/util.h"
#include "ps/run/best_metric.h"

enum { STEPS_BEFORE_DOUBLING = 2000, MAX_DYNAMIC_LOSS_SCALE = 1 << 24 };

struct progress schedule_start(const struct layout *layout)
{
    return (struct progress){.loss_scale = layout->loss_scale};
}

void schedule_close_step(const struct layout *layout, struct progress *progress, bool committed)
{
    progress->step++;
    progress->updates += committed;
    /* While a dynamic scale can still fall, an overflow is its way of searching and no sign of trouble. */
    bool searching = layout->dynamic_loss_scale && progress->loss_scale > 1;
    progress->skipped_in_a_row = committed ? 0 : progress->skipped_in_a_row + !searching;
    if (!layout->dynamic_loss_scale) return;
    if (committed && ++progress->steps_at_loss_scale < STEPS_BEFORE_DOUBLING) return;
    progress->loss_scale = committed ? fmin(progress->loss_scale * 2, MAX_DYNAMIC_LOSS_SCALE)
                                     : fmax(progress->loss_scale / 2, 1);
    progress->steps_at_loss_scale = 0;
}

bool schedule_diverged(const struct layout *layout, const struct run_settings *run,
                       const struct progress *progress)
{
    /* A short job that never took a step must not end as if it had trained. */
    return progress->skipped_in_a_row >= MIN_OF((uint64_t)run->max_skipped_steps, layout->total_steps);
}

static bool at_interval(uint64_t step, double offset, double interval)
{
    return (double)step >= offset && fmod((double)step - offset, fmax(interval, 1)) == 0;
}

bool schedule_eval_due(const struct layout *layout, const struct run_settings *run,
                       const struct progress *progress)
{
    uint64_t step = progress->step;
    if (step <= progress->evaluated_step) return false;
    if (layout->eval_slices == 0) return layout->recomputed_batches > 0 && step >= layout->total_steps;
    if (step >= layout->total_steps) return true;
    if (run->eval_steps > 0) return step % (uint64_t)run->eval_steps == 0;
    return run->eval_epochs > 0 && at_interval(step, steps_in_epochs(layout, run->eval_offset),
                                               steps_in_epochs(layout, run->eval_epochs));
}

bool schedule_meets_target(const struct run_settings *run, double accuracy)
{
    /* The slack covers the rounding of a percentage, and is far below one sample's worth. */
    double target = run->target_accuracy > 1 ? run->target_accuracy / 100 : run->target_accuracy;
    return target > 0 && accuracy >= target - 1e-13;
}

bool schedule_exhausts_patience(const struct run_settings *run, const struct progress *progress)
{
    return run->patience > 0 && progress->evals_since_best >= (uint64_t)run->patience;
}

void schedule_close_eval(const struct layout *layout, const struct run_settings *run,
                         struct progress *progress, const struct metric_sums *sums)
{
    double score = metric_score(best_metric(layout, run), sums);
    progress->trained = (struct metric_sums){0};
    progress->evaluated_step = progress->step;
    /* A run that already has a best keeps it up to date. Without one, best_score is the latest score. */
    bool picks_best = !run->picks_no_best || progress->best_step > 0;
    if (progress->best_step == 0 || score > progress->best_score) {
        if (picks_best) progress->best_step = progress->step;
        progress->best_score = score;
        progress->evals_since_best = 0;
    } else {
        progress->evals_since_best++;
    }
    progress->out_of_patience = schedule_exhausts_patience(run, progress);
    progress->target_reached = schedule_meets_target(run, score);
}

bool schedule_checkpoint_due(const struct layout *layout, const struct run_settings *run,
                             const struct progress *progress)
{
    uint64_t step = progress->step;
    /* Checkpoints of a job that is diverging would push out those from before. */
    if (step == 0 || progress->skipped_in_a_row > 1) return false;
    return (run->checkpoint_steps > 0 && step % (uint64_t)run->checkpoint_steps == 0) ||
           (run->checkpoint_epochs > 0 &&
            at_interval(step, 0, steps_in_epochs(layout, run->checkpoint_epochs))) ||
           (run->keep_best && progress_is_best(progress));
}

bool schedule_finished(const struct layout *layout, const struct progress *progress)
{
    return progress->step >= layout->total_steps || progress_ends_early(progress);
}
