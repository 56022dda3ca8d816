#include "common/weight_set.h"

#include <stdlib.h>

struct weight_set *weight_set_create(uint32_t chunk_count)
{
    static atomic_uint_fast64_t created;
    struct weight_set *set = calloc(1, sizeof *set + chunk_count * sizeof(struct buffer *));
    if (!set) return NULL;
    set->id = atomic_fetch_add(&created, 1) + 1;
    set->chunk_count = set->missing = chunk_count;
    atomic_init(&set->references, 1);
    return set;
}

struct weight_set *weight_set_ref(struct weight_set *set)
{
    atomic_fetch_add(&set->references, 1);
    return set;
}

void weight_set_unref(struct weight_set *set)
{
    if (!set || atomic_fetch_sub(&set->references, 1) != 1) return;
    for (uint32_t chunk = 0; chunk < set->chunk_count; chunk++) buffer_unref(set->chunks[chunk]);
    free(set);
}

void weight_set_put(struct weight_set *set, uint32_t chunk, struct buffer *values)
{
    if (set->chunks[chunk]) return;
    set->chunks[chunk] = buffer_ref(values);
    set->missing--;
}
