#include "feeder/data/names.h"

#include <stdlib.h>
#include <string.h>

#include "feeder/data/text.h"
#include "feeder/scratch.h"

bool names_add(struct names *names, const char *name, struct error *err)
{
    if (!array_reserve(&names->items, &names->capacity, names->count + 1, sizeof *names->items, err))
        return false;
    char *copy = strdup(name);
    if (!copy) return error_fail(err, "no memory for %zu names; free some memory", names->count + 1);
    names->items[names->count++] = copy;
    return true;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void names_sort(struct names *names)
{
    if (names->count > 1) qsort(names->items, names->count, sizeof *names->items, compare);
}

void names_free(struct names *names)
{
    for (size_t i = 0; i < names->count; i++) free(names->items[i]);
    free(names->items);
    *names = (struct names){0};
}

bool names_read(const char *path, struct names *names, struct error *err)
{
    struct text text;
    bool ok = text_load(&text, path, SIZE_MAX, err);
    size_t before = names->count;
    for (char *line; ok && (line = text_next_line(&text));)
        ok = names_add(names, text_unquote(text_trim(line)), err);
    text_free(&text);
    if (ok && names->count == before)
        return error_usage(err, "%s is empty; write one name on each line", path);
    return ok;
}
