/* dataset.h: a data set, opened and indexed. Immutable, so any thread may read it. */
#pragma once
#include "common/settings/settings.h"
#include "feeder/data/layout/splits.h"

enum { SPLIT_COUNT = 2 };

struct split_index {
    const struct sample_set *set; /* NULL where the images are synthetic. */
    uint32_t *picks;              /* Under --val-split, which of the set's samples; else NULL. */
    size_t count;
};

struct dataset {
    struct data_facts facts;
    struct split_index splits[SPLIT_COUNT];
    struct sample_set sets[SPLIT_COUNT];
    /* What the data calls the split in sets[SPLIT_VAL], such as "valid" or "test". Empty if it has no name,
     * as with a hold-out or a folder that has no splits. */
    char val_name[NAME_MAX + 1];
    bool val_is_test; /* The name marks it as a test split. */
    struct reading reading;
};

static inline const struct sample *split_sample(const struct split_index *split, size_t index)
{
    return &split->set->samples[split->picks ? split->picks[index] : index];
}

/* Indexes the data that `job` names; its defaults need not be settled. Blocks, and may be slow. */
struct dataset *dataset_open(const struct job *job, struct error *err);

/* Opens job->data.path as a validation split alone. That is the one called `split`; if that is NULL or empty,
 * the data's own validation split, or else all of it. Labels are matched by name to --classes, or else to
 * `class_names`. Where the weights carry no names that is NULL, and the data must then number its classes or
 * have all `class_count` of them. */
struct dataset *dataset_open_for_eval(const struct job *job, const char *split, char *const *class_names,
                                      uint32_t class_count, struct error *err);

const struct data_facts *dataset_facts(const struct dataset *dataset);
void dataset_close(struct dataset *dataset);

/* Logs what was understood: the source of each split, the first classes, and what was left out.
 * Also appends the lines to `lines`, unless that is NULL. */
void dataset_explain(const struct dataset *dataset, struct names *lines);

/* Fails if labelled training images are all of one class, from which nothing can be learned. */
bool dataset_check_classes(const struct dataset *dataset, struct error *err);

/* The rest are steps of opening one. */

/* Moves `fraction` of each class of the training set into the validation split, as the seed decides. */
bool dataset_hold_out(struct dataset *dataset, size_t class_count, double fraction, const struct job *job,
                      struct error *err);

/* Fills in the fingerprint and the image size, from the index and a few of the images. */
bool dataset_survey(struct dataset *dataset, const struct data_settings *data, struct error *err);
