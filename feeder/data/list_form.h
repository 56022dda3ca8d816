/* list_form.h: how a list file is written, found by trying its first lines until one names an image that
 * exists. */
#pragma once
#include "feeder/data/paths.h"
#include "feeder/data/row.h"

struct list_form {
    bool found;
    enum separator separator;
    int path_column, label_column; /* The second is negative where a header leaves it in doubt. */
    bool has_third_column;         /* Just one more, after the label. */
    struct path base;              /* What the paths start from. */
    const char *extension;         /* What they leave out; or empty. */
    size_t first_line;             /* The first that names an image that exists. */
    char path_heading[64];
};

/* `folder` holds the images; with NULL they are sought around the list. Fails only if the file is no text. */
bool list_form_find(struct list_form *form, const char *list, const char *folder, struct error *err);

/* The name of the file that a field means, from the base. */
struct path list_form_file_name(const struct list_form *form, const char *field);

/* Whether a path field looks like a file's name or number rather than a heading. */
bool list_form_names_file(const struct list_form *form, const char *field);
