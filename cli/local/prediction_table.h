/* prediction_table.h: the CSV file that `eval` and `predict` write to --out, with a row for each image.
 * Without --out, and while zeroed, every call does nothing. */
#pragma once
#include "cli/local/trained.h"
#include "common/durable_file.h"
#include "common/vector.h"

struct prediction_table {
    struct durable_file file;
    bool labelled, overwrite;
    size_t rows;
    VECTOR(char) cell; /* The one that is being put together, before it is quoted. */
    bool short_of_memory;
};

/* Only a `labelled` table has the column `label`. */
bool prediction_table_begin(struct prediction_table *table, const struct settings *settings, bool labelled,
                            struct error *err);
/* `prediction` is NULL for an image that could not be read; its last two cells stay empty. */
void prediction_table_add(struct prediction_table *table, const char *file, const char *label,
                          const char *prediction, double probability);
/* For several labels: lists the classes that the model finds, and their probabilities, with bars between
 * them. `logits` begin at class 0, and are NULL for an image that could not be read. */
void prediction_table_add_several(struct prediction_table *table, const char *file, const char *label,
                                  const struct trained *trained, const float *logits);
bool prediction_table_finish(struct prediction_table *table, struct error *err);
/* Call it once, last. It removes the file unless that is finished. */
void prediction_table_close(struct prediction_table *table);
