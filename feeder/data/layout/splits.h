/* splits.h: chooses the training and validation splits among a layout's subsets, and indexes them. */
#pragma once
#include "feeder/data/layout/layout.h"
#include "vision/data_info.h"

#define UNLABELLED_CLASS "unlabelled"

/* What was understood, in words for the user. A zeroed one is empty. */
struct reading {
    char sources[SPLIT_VAL + 1][800]; /* Of each split's images and labels. */
    char val_name[NAME_MAX + 1];      /* What the data calls the validation split; may be empty. */
    char label_heading[NAME_MAX + 1]; /* Of the training table; may be empty. */
    struct names left_out;            /* Splits and tables that are not used. */
    struct names stray;               /* Images that belong to no split. */
};

/* Either set may be NULL. Without `train`, `val` gets all the data if that has no validation split. */
bool splits_index(const struct layout_request *request, struct sample_set *train, struct sample_set *val,
                  struct reading *reading, struct error *err);

void reading_free(struct reading *reading);
