/* location.h: from a split's place to its index, with the files around it that label it. */
#pragma once
#include "feeder/data/layout.h"

#define UNLABELLED_CLASS "unlabelled"

/* The label file in or beside a flat folder; empty if there is none. */
struct path location_label_file(const struct location *location);

/* Takes every image, and gives each label 0. Call samples_free whether or not this succeeds. */
bool location_index_unlabelled(struct sample_set *set, const struct location *location, struct error *err);

/* `labels` is the label file that the user gave, or empty. Call samples_free whether or not this succeeds. */
bool location_index(struct sample_set *set, const struct location *location, const char *labels,
                    struct error *err);
