/* records.h: what the coordinator says of each step and evaluation, for the logs and the display. */
#pragma once
#include "common/layout/metrics.h"

/* Where a step's seconds went, as its devices saw it. */
struct time_split {
    double data_wait, compute, exchange, update;
};

struct step_record {
    uint64_t step;
    double time; /* Unix seconds. */
    bool skipped;
    struct metric_sums metrics; /* Over the step's batch. */
    double loss;                /* The one among them that every job has. */
    double learning_rate, loss_scale;
    double seconds; /* From opening to closing. */
    struct time_split time_split;
    uint32_t workers;
    double decay_term;    /* The loss that weight decay stands for; NAN where it was not measured. */
    double gradient_norm; /* Before clipping; NAN in a job that does not measure it. */
    bool disturbed;       /* A process came or went meanwhile. */
    bool changed;         /* `belfry set` takes effect with it. */
};

struct eval_record {
    uint64_t step;
    double time; /* Unix seconds. */
    double seconds;
    struct metric_sums metrics; /* Over all slices. */
    struct metric_sums trained; /* Training's metrics, over the steps since the last evaluation. */
    bool is_best;               /* So far. */
};

/* One entry of the log. */
struct log_record {
    bool is_eval;
    union {
        struct step_record step;
        struct eval_record eval;
    };
};

/* A position in the log counts two for each step, and one more after that step's evaluation. */
static inline uint64_t log_position(uint64_t step, bool is_evaluated)
{
    return 2 * step + is_evaluated;
}

static inline uint64_t position_step(uint64_t position)
{
    return position / 2;
}

static inline uint64_t record_position(const struct log_record *record)
{
    return log_position(record->is_eval ? record->eval.step : record->step.step, record->is_eval);
}
