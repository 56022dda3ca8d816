/* subset.h: a piece of a data set that could serve as a split. */
#pragma once
#include "feeder/data/table/list.h"

enum format {
    FORMAT_NONE,
    FORMAT_CLASS_FOLDERS,
    FORMAT_FLAT_FOLDER,
    FORMAT_LIST,
    FORMAT_TFRECORD,
    FORMAT_TAR,
    FORMAT_IDX,
    FORMAT_CIFAR,
    FORMAT_COUNT,
};

enum subset_use { UNUSED, USED_FOR_TRAINING, USED_FOR_VALIDATION };

struct subset {
    enum format format;      /* FORMAT_NONE once another subset has taken its place. */
    char name[NAME_MAX + 1]; /* As the data has it: "seg_train". May be empty. */
    enum split_hint hint;
    struct path path; /* The folder, the table or the first shard. */
    enum subset_use use;
    bool labelled;
    bool stated; /* --labels or --val-labels named its label file. */

    /* Of folders. `top` holds it all, and the folders in `classes` are the classes. */
    size_t top, classes;
    bool inside_classes; /* Each class has a folder called `name`, and those make up the subset. */
    bool inner_classes; /* The classes are the first folders below `classes` that have images of their own. */
    bool inner_names;   /* Such folders are one class if they have the same name. */
    struct error doubt; /* Why those folders may be no classes; the code is ERROR_NONE if nothing says so. */
    struct path label_file; /* For a flat folder: one label a line. */

    struct list *list;
    int split; /* Among the list's. */

    struct names shards;
};

/* A zeroed one is empty. */
struct subsets {
    struct subset *items;
    size_t count, capacity;
};

#define FOR_EACH_SUBSET(subsets, at)                                                                         \
    for (struct subset * (at) = (subsets)->items; (at) && (at) < (subsets)->items + (subsets)->count;        \
         (at)++)                                                                                             \
        if ((at)->format)

/* Makes pointers to earlier subsets invalid. */
struct subset *subsets_add(struct subsets *subsets, enum format format, const char *name, const char *path,
                           struct error *err);
bool subsets_have_labels(const struct subsets *subsets); /* Any of them. */
void subsets_free(struct subsets *subsets);

/* Marks its images as accounted for. Returns how many it has in the stock, and how many were marked before.
 */
size_t subset_account(const struct subset *subset, struct stock *stock, size_t *marked_before);

/* Adds its samples to the set, and appends to `source` where they come from. */
bool subset_index(const struct subset *subset, const struct stock *stock, const struct data_settings *data,
                  struct sample_set *set, char *source, size_t capacity, struct error *err);
