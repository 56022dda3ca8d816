/* survey.h: a quick look at a data set: its index, and a few of its images. */
#pragma once
#include "feeder/dataset.h"

struct survey_result {
    uint64_t fingerprint; /* Of names, sizes, labels and those images. It was all that 0.1.0 compared. */
    uint32_t image_size;  /* The side, where they are all one small square; else 0. */
};

/* `counts` are the sizes of the splits, which the fingerprint includes. */
bool survey_sets(const struct sample_set sets[SPLIT_COUNT], const size_t counts[SPLIT_COUNT],
                 const struct data_settings *data, struct survey_result *result, struct error *err);
