#include "feeder/scratch.h"

#include <stdlib.h>

#include "common/vector.h"

static void *no_memory(size_t bytes, struct error *err)
{
    error_fail(err, "no memory for %zu more bytes of data; lower --cache or --threads", bytes);
    return NULL;
}

void *scratch_reserve(struct scratch *scratch, size_t size, struct error *err)
{
    if (scratch->data && size <= scratch->capacity) return scratch->data;
    scratch_free(scratch);
    size_t capacity = size + size / 8;
    scratch->data = malloc(capacity + SLACK_BYTES);
    if (!scratch->data) return no_memory(size, err);
    scratch->capacity = capacity;
    return scratch->data;
}

void scratch_free(struct scratch *scratch)
{
    free(scratch->data);
    *scratch = (struct scratch){0};
}

bool array_reserve(void *items, size_t *capacity, size_t needed, size_t item_bytes, struct error *err)
{
    return vector_reserve(items, capacity, needed, item_bytes) || no_memory(needed * item_bytes, err);
}
