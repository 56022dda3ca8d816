/* string_map.h: a hash table from strings, which it copies, to numbers. A zeroed one is empty. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

struct string_map {
    struct string_slot *slots;
    size_t count, capacity;
};

/* Where the key's value is kept, until the next insertion; NULL if the key is absent. */
int64_t *string_map_find(const struct string_map *map, const char *key);

/* Leaves the value of a key that is present as it is. */
bool string_map_add(struct string_map *map, const char *key, int64_t value, struct error *err);

void string_map_free(struct string_map *map);

/* Finds out whether two kinds of strings pair off one to one. A zeroed one is empty. */
struct pairing {
    struct string_map sides[2];
};

/* False if either string has been paired with another, or memory is short. */
bool pairing_add(struct pairing *pairing, const char *left, const char *right);
void pairing_free(struct pairing *pairing);
