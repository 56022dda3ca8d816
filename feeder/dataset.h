/* dataset.h: a data set, opened and indexed. Immutable, so any thread may read it. */
#pragma once
#include "feeder/data/class_lists.h"
#include "feeder/data/layout/splits.h"
#include "vision/image_record.h"
#include "vision/options/options.h"

enum { SPLIT_COUNT = 2 };

struct split_index {
    const struct sample_set *set; /* NULL where the images are synthetic. */
    uint32_t *picks;              /* Which of the set's samples; NULL for all, in order. */
    size_t count;
};

struct dataset {
    struct image_data_info data_info;
    struct split_index splits[SPLIT_COUNT];
    struct sample_set sets[SPLIT_COUNT];
    struct reading reading;

    /* How the validation split came about. */
    size_t wanted_in_val;   /* By --val-split, had there been no copies and no earlier training. */
    size_t left_out_of_val; /* Since they are trained on. */
    const struct sample *first_left_out; /* Of those. */
    size_t trained_in_val;               /* Trained on, and still there. */
    bool is_hold_out;                    /* In eval: it is what the weights' run held out of this data. */
    bool may_be_trained;                 /* In eval: 0.1.0 drew a hold-out, and it cannot be found again. */
};

static inline size_t split_place(const struct split_index *split, size_t index)
{
    return split->picks ? split->picks[index] : index;
}

static inline const struct sample *split_sample(const struct split_index *split, size_t index)
{
    return &split->set->samples[split_place(split, index)];
}

/* Indexes the data that `job` names, for weights that have seen nothing; its defaults need not be settled.
 * Files that cannot be read are left for the caller to find. Blocks, and may be slow. */
struct dataset *dataset_open(const struct job *job, struct error *err);

/* The same for a feeder. `text` is that of the starting weights' image_record, and may be empty. The
 * data info gets the record that the job's weights will have. */
struct dataset *dataset_open_for_job(const struct job *job, const char *text, struct error *err);

struct eval_request {
    /* The split's name. If empty: the weights' hold-out, or else the data's validation split, or else all. */
    const char *split;
    /* Labels are matched by name to --classes, or else to these. Where the weights carry no names this is
     * NULL, and the data must then number its classes or have all `class_count` of them. */
    char *const *class_names;
    uint32_t class_count;
    const json_t *metadata; /* The weights'. */
};

/* Opens vision_of(job)->data.path as a validation split alone. */
struct dataset *dataset_open_for_eval(const struct job *job, const struct eval_request *request,
                                      struct error *err);

const struct image_data_info *dataset_describe(const struct dataset *dataset);
void dataset_close(struct dataset *dataset);

/* For each class, its images in a split that is not synthetic. The caller frees them. NULL when memory is
 * short. An open data set has those of its training split in data_info.class_counts. */
uint64_t *split_count_classes(const struct split_index *split, uint32_t class_count);

/* Logs what was understood: the source of each split, the first classes, and what was left out.
 * Also appends the lines to `lines`, unless that is NULL. */
void dataset_explain(const struct dataset *dataset, struct names *lines);

/* Fails if labelled training images all have the same classes, from which nothing can be learned. */
bool dataset_check_classes(const struct dataset *dataset, struct error *err);
