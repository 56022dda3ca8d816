/* dataset.h: the inside of an opened data set, which loader.h opens. Immutable, so any thread may read it. */
#pragma once
#include "feeder/data/samples.h"
#include "feeder/loader.h"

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
};

static inline const struct sample *split_sample(const struct split_index *split, size_t index)
{
    return &split->set->samples[split->picks ? split->picks[index] : index];
}

/* Fills in the fingerprint and the image size, from the index and a few of the images. */
bool dataset_survey(struct dataset *dataset, const struct data_settings *data, struct error *err);
