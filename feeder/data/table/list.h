/* list.h: a *list* is a table that names images, with each row's file found and its split known. */
#pragma once
#include "feeder/data/table/columns.h"
#include "feeder/data/table/finder.h"

enum { NO_SPLIT = -1 };

struct list_entry {
    uint32_t name, size; /* The file's name from the base, as a place in the table's text. */
    int32_t image;       /* In the stock; or NO_IMAGE. */
    int16_t split;       /* Among the list's; NO_SPLIT if the row is about another folder. */
    int16_t cause;       /* The errno of a file that cannot be found. */
};

struct list {
    struct path path;
    struct finder finder;
    struct table table; /* Its rows of data alone. */
    struct columns columns;
    struct list_entry *entries; /* One for each row. */
    /* From the split column; else, unless the file is named after a split, from the images' split folders.
     * Rows that have neither belong to a split called "". */
    struct names splits;
    const struct stock *stock;
};

/* Succeeds with finder.found unset if the file names no images. Call list_free in any case. */
bool list_open(struct list *list, const struct table_place *place, struct error *err);
void list_free(struct list *list);

/* The folder of a row's image, as the stock knows it; else NULL. */
const struct stock_folder *list_folder_of(const struct list *list, size_t row);
