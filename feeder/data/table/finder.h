/* finder.h: from a table's cell to an image file. The first rows show how the table is written, which column
 * has the paths, and which folder they start from. */
#pragma once
#include "feeder/data/stock.h"
#include "feeder/data/table/table.h"
#include "vision/options/data.h"

enum { TRIED_ROWS = 24 };

/* Where a table lies, and what is known around it. */
struct table_place {
    const char *path;
    const char *folder; /* Where to look for its images first; or NULL. */
    struct stock *stock;
    const struct data_settings *data; /* For --images and the column flags. */
};

struct finder {
    bool found; /* The table names images. */
    enum dialect dialect;
    int column;
    uint32_t first_line; /* The first that names an image that exists. */
    struct path base;
    const char *extension; /* What the paths last left out; or empty. */
    struct stock *stock;   /* If the base was found by a search: where to search for images that it lacks. */
};

/* Fails if the file is no text, or, with `found` set, if several columns or folders fit equally well. */
bool finder_init(struct finder *finder, const struct table_place *place, struct error *err);

/* The name that a cell has if it is written like the last one that was found. */
void finder_likely_name(const struct finder *finder, const char *cell, struct path *name);

/* The size of the file with such a name. Returns 0, or an errno. From any thread. */
int finder_measure(const struct finder *finder, const char *name, uint64_t *size);

/* Tries every spelling. Gives the file's name, from the base or absolute, and its size. Returns 0, or an
 * errno. */
int finder_locate(struct finder *finder, const char *cell, struct path *name, uint64_t *size);

/* Whether a cell looks like a file's name or number rather than a heading. */
bool finder_looks_like_file(const struct finder *finder, const char *cell);
