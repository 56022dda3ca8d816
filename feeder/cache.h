/* cache.h: decoded images, kept until the cache is full and never evicted. Every pass visits each image once,
 * in a new order, so eviction would not raise the hit rate. Any thread may use it. */
#pragma once
#include "feeder/image/pixels.h"

struct cache;

struct cache *cache_create(size_t slots, uint64_t capacity_bytes, struct error *err);
void cache_destroy(struct cache *cache);

/* The rest accept NULL, a cache without room. Pixels stay valid as long as the cache. */
bool cache_find(const struct cache *cache, size_t slot, struct pixels *pixels);
bool cache_has_room(const struct cache *cache, uint32_t width, uint32_t height);
/* Copies the pixels, if there is still room. */
void cache_store(struct cache *cache, size_t slot, struct pixels pixels);
