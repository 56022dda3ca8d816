#include "feeder/data/string_map.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

struct string_slot {
    char *key;
    int64_t value;
};

static struct string_slot *slot_for(const struct string_map *map, const char *key)
{
    size_t at = XXH3_64bits(key, strlen(key)) % map->capacity;
    while (map->slots[at].key && strcmp(map->slots[at].key, key) != 0) at = (at + 1) % map->capacity;
    return &map->slots[at];
}

int64_t *string_map_find(const struct string_map *map, const char *key)
{
    if (map->count == 0) return NULL;
    struct string_slot *slot = slot_for(map, key);
    return slot->key ? &slot->value : NULL;
}

static bool grow(struct string_map *map)
{
    struct string_map larger = {.count = map->count, .capacity = 2 * map->capacity + 64};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots) return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key) *slot_for(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return true;
}

bool string_map_add(struct string_map *map, const char *key, int64_t value, struct error *err)
{
    if (string_map_find(map, key)) return true;
    char *copy = 2 * map->count < map->capacity || grow(map) ? strdup(key) : NULL;
    if (!copy) return error_fail(err, "no memory for %zu names; free some memory", map->count + 1);
    *slot_for(map, key) = (struct string_slot){copy, value};
    map->count++;
    return true;
}

void string_map_free(struct string_map *map)
{
    for (size_t i = 0; i < map->capacity; i++) free(map->slots[i].key);
    free(map->slots);
    *map = (struct string_map){0};
}

bool pairing_add(struct pairing *pairing, const char *left, const char *right)
{
    struct error ignored;
    struct string_map *sides = pairing->sides;
    int64_t pair = (int64_t)sides[0].count;
    return string_map_add(&sides[0], left, pair, &ignored) &&
           string_map_add(&sides[1], right, pair, &ignored) &&
           *string_map_find(&sides[0], left) == *string_map_find(&sides[1], right);
}

void pairing_free(struct pairing *pairing)
{
    string_map_free(&pairing->sides[0]);
    string_map_free(&pairing->sides[1]);
}
