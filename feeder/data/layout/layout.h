/* layout.h: the subsets of the data under a path, in the one reading that explains all that is there.
 * docs/data.md states the rules. */
#pragma once
#include "feeder/data/layout/subset.h"

struct layout_request {
    const struct data_settings *data; /* For --layout, --images and the column flags. */
    const char *path;
    const char *labels, *val_labels;   /* Label files that the user gave; or empty. */
    const char *train_name, *val_name; /* Splits that the user named; or empty. */
    bool unlabelled;                   /* No labels are wanted. */
    bool only_validation;              /* `labels` is then for the validation split. */
};

struct data_layout {
    struct layout_request request;
    struct stock stock;
    struct subsets subsets;
    struct list **lists;
    size_t list_count, list_capacity;
    struct names unused; /* Tables that the reading does without. */
    struct names unread; /* Text, JSON and MATLAB files in which no table of images was found. */
};

/* Fails, with the flags for each, if there are several readings. Call layout_free in any case. */
bool layout_find(struct data_layout *layout, const struct layout_request *request, struct error *err);
void layout_free(struct data_layout *layout);
