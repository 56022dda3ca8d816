/* summary.h: what a run's folder says about the run, finished or not. It reads the log and the header of the
 * newest weights, and no tensors. */
#pragma once
#include <jansson.h>

#include "common/layout/metrics.h"
#include "common/vector.h"

/* A figure that the record lacks is NAN. */
struct training_step {
    uint64_t step;
    double epoch, loss, accuracy;
};

struct run_summary {
    json_t *metadata; /* Of the model or the newest checkpoint. NULL before the first. */
    uint64_t origin;  /* Tells runs apart. 0 without metadata. */
    json_t *status;   /* status.json. NULL if there is none. */
    bool finished;
    VECTOR(struct training_step) steps;
    json_t *evaluations;           /* The `eval` records, oldest first. */
    size_t left_out;               /* Of those, by run_keep_comparable. */
    char score[METRIC_NAME_BYTES]; /* The key in those by which the run picks its best. */
    bool score_falls;              /* The lowest is the best. */
    double peak_rate;              /* The highest learning rate so far. */
    double seconds;                /* Spent on steps and evaluations, without the pauses between starts. */
};

/* Free the summary also after a failure. */
bool run_summary_read(struct run_summary *summary, const char *folder, struct error *err);
void run_summary_free(struct run_summary *summary); /* Accepts a zeroed one. */

/* Where the run's data has changed, keeps only the evaluations on the data that it had at `step`. */
void run_keep_comparable(struct run_summary *summary, double step);

/* Borrowed records; NULL without an evaluation. The best is the one that the run has picked, or else the
 * earliest with the highest score, unless that is on a test split. */
const json_t *run_best_evaluation(const struct run_summary *summary);
const json_t *run_last_evaluation(const struct run_summary *summary);

/* Whether the job in a checkpoint's metadata has --loss bce. */
bool has_binary_loss(const json_t *metadata);

/* The options of the job in a checkpoint's metadata, as an object of strings that the caller owns. Those that
 * are newer than the checkpoint have the values that its run computes with. NULL if it names no job. */
json_t *job_options_in(const json_t *metadata);

/* The number in a record, or in the text of metadata. NAN if there is none. */
double number_at(const json_t *object, const char *key);
