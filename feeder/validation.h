/* validation.h: keeps the images that weights are trained on out of their validation split. */
#pragma once
#include "feeder/dataset.h"

/* Fills in the splits and the fingerprints of a data set whose sets are indexed. A positive `fraction` is the
 * share of the training set to hold out. If `tolerant`, a file that cannot be read counts as damaged.
 * `record` is that of the starting weights, and gains the job's images. */
bool validation_split(struct dataset *dataset, const struct job *job, double fraction, bool tolerant,
                      struct image_record *record, struct error *err);

enum eval_choice {
    EVAL_HELD_OUT, /* All but what was trained on; in a run's training data, that run's hold-out. */
    EVAL_TRAINING, /* All but the run's hold-out. */
    EVAL_EVERYTHING
};

/* Chooses among sets[SPLIT_VAL], the only set. Where every image was trained on, all stay. */
bool validation_choose(struct dataset *dataset, const struct data_settings *data, enum eval_choice choice,
                       struct image_record *record, struct error *err);
