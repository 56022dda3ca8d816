#include "feeder/cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct entry {
    uint32_t width, height;
    uint8_t pixels[];
};

struct cache {
    _Atomic int64_t room;
    size_t slots;
    _Atomic(struct entry *) entries[];
};

static int64_t entry_bytes(uint32_t width, uint32_t height)
{
    return (int64_t)(sizeof(struct entry) + (size_t)width * height * IMAGE_CHANNELS + SLACK_BYTES);
}

struct cache *cache_create(size_t slots, uint64_t capacity_bytes, struct error *err)
{
    struct cache *cache = calloc(1, sizeof *cache + slots * sizeof cache->entries[0]);
    if (!cache) {
        error_fail(err, "no memory for a cache of %zu images; leave out --cache", slots);
        return NULL;
    }
    cache->room = (int64_t)capacity_bytes;
    cache->slots = slots;
    return cache;
}

void cache_destroy(struct cache *cache)
{
    for (size_t i = 0; cache && i < cache->slots; i++) free(cache->entries[i]);
    free(cache);
}

bool cache_find(const struct cache *cache, size_t slot, struct pixels *pixels)
{
    const struct entry *entry = cache ? cache->entries[slot] : NULL;
    if (entry) *pixels = pixels_packed(entry->pixels, entry->width, entry->height);
    return entry != NULL;
}

bool cache_has_room(const struct cache *cache, uint32_t width, uint32_t height)
{
    return cache && cache->room >= entry_bytes(width, height);
}

void cache_store(struct cache *cache, size_t slot, struct pixels pixels)
{
    if (!cache_has_room(cache, pixels.width, pixels.height)) return;
    int64_t bytes = entry_bytes(pixels.width, pixels.height);
    struct entry *entry = atomic_fetch_sub(&cache->room, bytes) >= bytes ? malloc((size_t)bytes) : NULL,
                 *none = NULL;
    if (entry) {
        *entry = (struct entry){pixels.width, pixels.height};
        size_t row_bytes = (size_t)pixels.width * IMAGE_CHANNELS;
        for (size_t y = 0; y < pixels.height; y++)
            memcpy(entry->pixels + y * row_bytes, pixels.data + y * pixels.stride, row_bytes);
        if (atomic_compare_exchange_strong(&cache->entries[slot], &none, entry)) return;
    }
    free(entry);
    cache->room += bytes;
}
