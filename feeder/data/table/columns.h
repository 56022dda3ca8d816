/* columns.h: which columns of a table hold the labels and the splits. */
#pragma once
#include "feeder/data/table/table.h"
#include "vision/options/data.h"

enum { NO_COLUMN = -1, MAX_COLUMNS = 4096, MAX_SPLITS = 64 };

enum label_source {
    LABELS_BY_FOLDER, /* No column has any. */
    LABELS_IN_COLUMN,
    LABELS_ONE_HOT,  /* In the candidates. */
    LABELS_IN_DOUBT, /* In any one of the candidates. */
    LABELS_ABSENT,   /* The table lacks the column that --label-column names. */
};

struct columns {
    struct table_row header; /* Of width 0 if there is none. */
    int path, label, split;
    int label_number; /* May number the names in `label`. */
    enum label_source labels;
    bool by_elimination; /* No heading or flag points to the labels. */
    int candidates[MAX_COLUMNS], candidate_count;
};

/* `header` and `path` are filled in, and the table has only rows of data. */
bool columns_find(struct columns *columns, const struct table *table, const char *file,
                  const struct data_settings *data, struct error *err);

/* Its heading, or else its number from 1. */
struct path column_name(const struct columns *columns, const struct table *table, int column);

/* What the split column calls a row's split. */
const char *columns_split_name(const struct columns *columns, const struct table *table,
                               const struct table_row *row);

/* Whether a flag's value means this column. */
bool column_is_called(const char *name, int column, const char *heading);

bool heading_is_of_labels(const char *heading);
bool heading_is_of_paths(const char *heading);
bool heading_is_of_index(const char *heading);

/* 1 or 0 for a cell that says yes or no; else -1. */
int cell_truth(const char *cell);
