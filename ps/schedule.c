#include "ps/schedule.h"

#include <math.h>

#include "common/settings/points.h"
#include "common/util.h"

enum { STEPS_BEFORE_DOUBLING = 2000, MAX_DYNAMIC_LOSS_SCALE = 1 << 24 };

static double steps_in(const struct plan *plan, double epochs)
{
    return round(epochs * (double)plan->epoch_steps);
}

/* Of a position in the schedule's own unit. */
static double step_at(const struct plan *plan, double position)
{
    return plan->job.training.schedule.unit == UNIT_STEPS ? round(position) : steps_in(plan, position);
}

double schedule_warmup_steps(const struct plan *plan)
{
    const struct schedule_settings *schedule = &plan->job.training.schedule;
    return schedule->warmup_steps ? (double)schedule->warmup_steps : steps_in(plan, schedule->warmup_epochs);
}

double schedule_decay_steps(const struct plan *plan)
{
    const struct schedule_settings *schedule = &plan->job.training.schedule;
    double steps = (double)plan->total_steps - steps_in(plan, schedule->cooldown_epochs);
    if (!schedule->warmup_overlaps) steps -= schedule_warmup_steps(plan);
    /* MLPerf's polynomial runs one step longer. */
    return fmax(steps + (schedule->kind == SCHEDULE_POLY), 1);
}

static double rate_from_points(const struct plan *plan, const struct points *list, double done)
{
    size_t next = 0;
    while (next < list->count && step_at(plan, list->points[next].at) <= done) next++;
    const struct point *last = &list->points[next ? next - 1 : 0];
    if (next == 0 || next == list->count || !plan->job.training.schedule.interpolate) return last->rate;
    double from = step_at(plan, last->at);
    return last->rate + (last[1].rate - last->rate) * (done - from) / (step_at(plan, last[1].at) - from);
}

static double count_drops(const struct plan *plan, const struct points *list, double done)
{
    const struct schedule_settings *schedule = &plan->job.training.schedule;
    if (schedule->drop_every > 0) return floor(done / fmax(step_at(plan, schedule->drop_every), 1));
    if (!schedule->drops[0]) return floor(3 * done / (double)plan->total_steps);
    double drops = 0;
    for (size_t i = 0; i < list->count; i++) drops += step_at(plan, list->points[i].at) <= done;
    return drops;
}

static double rate_after_warmup(const struct plan *plan, double done)
{
    const struct schedule_settings *schedule = &plan->job.training.schedule;
    struct points list = {0};
    points_parse(&list, schedule, &(struct error){0}); /* The plan has checked them. */
    if (schedule->points[0]) return rate_from_points(plan, &list, done);

    double end = fmin(schedule->end_lr, schedule->lr);
    double start = schedule->warmup_overlaps ? 0 : schedule_warmup_steps(plan);
    double share = fmin((done - start) / schedule_decay_steps(plan), 1);
    switch (schedule->kind) {
    case SCHEDULE_STEP:
        return fmax(schedule->lr * pow(schedule->drop_factor, count_drops(plan, &list, done)), end);
    case SCHEDULE_COSINE: return end + (schedule->lr - end) * (1 + cos(M_PI * share)) / 2;
    case SCHEDULE_POLY: return end + (schedule->lr - end) * pow(1 - share, schedule->poly_power);
    case SCHEDULE_LINEAR: return end + (schedule->lr - end) * (1 - share);
    case SCHEDULE_CONSTANT: break;
    }
    return schedule->lr;
}

double schedule_learning_rate(const struct plan *plan, uint64_t step)
{
    const struct schedule_settings *schedule = &plan->job.training.schedule;
    uint64_t closed = step - 1;
    double done = (double)(schedule->per_epoch ? closed - closed % plan->epoch_steps : closed);
    double warmup = schedule_warmup_steps(plan);
    if (done >= warmup) return rate_after_warmup(plan, done);
    double peak = schedule->points[0] ? rate_after_warmup(plan, warmup) : schedule->lr;
    double first = fmin(schedule->warmup_lr, peak);
    return first + (peak - first) * done / warmup;
}

bool schedule_depends_on_length(const struct plan *plan)
{
    const struct schedule_settings *schedule = &plan->job.training.schedule;
    if (schedule->points[0] || schedule->kind == SCHEDULE_CONSTANT) return false;
    return schedule->kind != SCHEDULE_STEP || (!schedule->drops[0] && schedule->drop_every == 0);
}

struct progress schedule_start(const struct plan *plan)
{
    return (struct progress){.loss_scale = plan->loss_scale};
}

void schedule_close_step(const struct plan *plan, struct progress *progress, bool committed)
{
    progress->step++;
    progress->updates += committed;
    /* While a dynamic scale can still fall, an overflow is its way of searching and no sign of trouble. */
    bool searching = plan->dynamic_loss_scale && progress->loss_scale > 1;
    progress->skipped_in_a_row = committed ? 0 : progress->skipped_in_a_row + !searching;
    if (!plan->dynamic_loss_scale) return;
    if (committed && ++progress->steps_at_loss_scale < STEPS_BEFORE_DOUBLING) return;
    progress->loss_scale = committed ? fmin(progress->loss_scale * 2, MAX_DYNAMIC_LOSS_SCALE)
                                     : fmax(progress->loss_scale / 2, 1);
    progress->steps_at_loss_scale = 0;
}

bool schedule_diverged(const struct plan *plan, const struct run_settings *run,
                       const struct progress *progress)
{
    /* A short job that never took a step must not end as if it had trained. */
    return progress->skipped_in_a_row >= MIN_OF((uint64_t)run->max_skipped_steps, plan->total_steps);
}

static bool at_interval(uint64_t step, double offset, double interval)
{
    return (double)step >= offset && fmod((double)step - offset, fmax(interval, 1)) == 0;
}

bool schedule_eval_due(const struct plan *plan, const struct run_settings *run,
                       const struct progress *progress)
{
    uint64_t step = progress->step;
    if (plan->eval_slices == 0 || step <= progress->evaluated_step) return false;
    if (step >= plan->total_steps) return true;
    if (run->eval_steps > 0) return step % (uint64_t)run->eval_steps == 0;
    return run->eval_epochs > 0 &&
           at_interval(step, steps_in(plan, run->eval_offset), steps_in(plan, run->eval_epochs));
}

bool schedule_meets_target(const struct run_settings *run, double accuracy)
{
    /* The slack covers the rounding of a percentage, and is far below one sample's worth. */
    double target = run->target_accuracy > 1 ? run->target_accuracy / 100 : run->target_accuracy;
    return target > 0 && accuracy >= target - 1e-13;
}

void schedule_close_eval(const struct run_settings *run, struct progress *progress,
                         const struct eval_counts *counts)
{
    double accuracy = counts->samples ? eval_means(counts).top1 : 0;
    progress->evaluated_step = progress->step;
    if (progress->best_step == 0 || accuracy > progress->best_accuracy) {
        progress->best_step = progress->step;
        progress->best_accuracy = accuracy;
    }
    progress->target_reached = schedule_meets_target(run, accuracy);
}

bool schedule_checkpoint_due(const struct plan *plan, const struct run_settings *run,
                             const struct progress *progress)
{
    uint64_t step = progress->step;
    /* Checkpoints of a job that is diverging would push out those from before. */
    if (step == 0 || progress->skipped_in_a_row > 1) return false;
    return (run->checkpoint_steps > 0 && step % (uint64_t)run->checkpoint_steps == 0) ||
           (run->checkpoint_epochs > 0 && at_interval(step, 0, steps_in(plan, run->checkpoint_epochs))) ||
           (run->keep_best && progress->best_step == step);
}

bool schedule_finished(const struct plan *plan, const struct progress *progress)
{
    return progress->step >= plan->total_steps || progress->target_reached;
}
