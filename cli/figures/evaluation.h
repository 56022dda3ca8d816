/* evaluation.h: runs a model over a data set's validation split, and counts its answers. */
#pragma once
#include "cli/figures/figures.h"
#include "cli/local/prediction_table.h"
#include "feeder/dataset.h"

struct evaluation {
    struct trained *trained;
    struct dataset *dataset;
    struct prediction_table table; /* If it is begun, it gets a row for each image. */
    struct figures figures;        /* The result. The caller frees it, also after a failure. */

    /* Only during the call. */
    struct loader *loader;
    double reported; /* When progress was last logged. */
};

/* Builds the model first. */
bool evaluate(struct evaluation *evaluation, struct error *err);
