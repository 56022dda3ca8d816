#include "feeder/data/names.h"

#include <stdlib.h>
#include <string.h>

#include "common/util.h"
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

bool text_block_add(char **block, size_t *bytes, size_t *capacity, const char *text, uint32_t *place,
                    struct error *err)
{
    size_t size = strlen(text) + 1;
    if (*bytes + size > UINT32_MAX)
        return error_usage(err,
                           "the data's names take more than 4 GiB; pack the images into TFRecord shards");
    if (!array_reserve(block, capacity, *bytes + size, 1, err)) return false;
    memcpy(*block + *bytes, text, size);
    *place = (uint32_t)*bytes;
    *bytes += size;
    return true;
}

struct excerpt names_excerpt(const struct names *names, const char *between)
{
    enum { SHOWN = 6 };
    struct excerpt excerpt = {""};
    for (size_t i = 0; i < MIN_OF(names->count, SHOWN + 1); i++)
        append_text(excerpt.text, sizeof excerpt.text, "%s%s", i ? between : "",
                    i < SHOWN ? names->items[i] : "...");
    return excerpt;
}
