/* classes.h: from the labels that the data states to one list of classes. */
#pragma once
#include "feeder/data/samples.h"
#include "vision/options/data.h"

struct class_rules {
    enum first_label first_label;
    uint32_t outputs;   /* How many classes the network has, if that is settled; else 0. */
    bool may_rename;    /* If none of the given names is in the data, labels are matched by number. */
    const char *origin; /* Of the names, if they are given: a file, or "the weights". */
};

/* Turns every sample's label into its class. Either set may be empty. If `classes` is, it is filled from the
 * training set or, without one, from the validation set, which must then fit the network's outputs. */
bool classes_assign(struct names *classes, struct sample_set *train, struct sample_set *val,
                    const struct class_rules *rules, struct error *err);
