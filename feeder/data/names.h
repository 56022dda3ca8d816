/* names.h: a growing list of strings. A zeroed one is empty. */
#pragma once
#include <stddef.h>

#include "common/error.h"

struct names {
    char **items;
    size_t count, capacity;
};

bool names_add(struct names *names, const char *name, struct error *err);
/* By bytes, which for UTF-8 is how Python sorts. */
void names_sort(struct names *names);
void names_free(struct names *names);

/* Appends the lines of a text file, such as that of --classes. It is an error if there are none. */
bool names_read(const char *path, struct names *names, struct error *err);
