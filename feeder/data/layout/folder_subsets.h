/* folder_subsets.h: what the folders' names and shape say about splits and classes. */
#pragma once
#include "feeder/data/layout/subset.h"

struct folder_rules {
    /* Splits that the user named, with commas between several; or empty. */
    const char *train_name, *val_name;
    enum layout_choice layout;
    bool unlabelled;      /* No classes are sought. */
    bool only_validation; /* No training split is sought, so --val-name alone can name a folder. */
};

/* Adds a subset for each split folder, or one for everything, and notes each folder's split and class in the
 * stock. */
bool folder_subsets_find(struct subsets *subsets, struct stock *stock, const struct folder_rules *rules,
                         struct error *err);
