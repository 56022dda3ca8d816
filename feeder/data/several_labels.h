/* several_labels.h: recognises data that gives an image more than one label, which Belfry cannot train on. */
#pragma once
#include "feeder/data/samples.h"

/* Takes the words that say where and how. Evaluates to false. */
#define refuse_several_labels(err, format, ...)                                                              \
    error_usage(err, format ", which is several labels for an image; Belfry trains on one, so keep one",     \
                __VA_ARGS__)

/* Refuses labels like "2 7", "[2, 7]" and, unless `trust_names`, "rust scab" beside "rust" and "scab". */
bool check_single_labels(const struct sample_set *set, const char *heading, bool trust_names,
                         struct error *err);

/* Refuses a file that the samples from `first` on name twice with different labels. */
bool check_one_label_each(const struct sample_set *set, size_t first, const char *table, struct error *err);
