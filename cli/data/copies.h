/* copies.h: the copies of one image that contradict each other, for `data check`. */
#pragma once
#include "feeder/dataset.h"

struct listed_image {
    uint64_t key; /* A hash of all its bytes; 0 if it is damaged. */
    enum split split;
    const struct sample_set *set;
    const struct sample *sample;
};

/* Appends to the two arrays an entry for each such image: an array of its copies, each with "file", "split"
 * and "label". Warns of how many there are. */
bool copies_find(const struct listed_image *images, size_t count, const struct image_data_info *data_info,
                 json_t *in_both_splits, json_t *with_two_labels, struct error *err);

/* One line for each entry of such an array. */
void copies_print(const char *heading, const json_t *entries);
