/* index_cache.h: shards' indexes, kept under $XDG_CACHE_HOME/belfry and never beside the data.
 * It only saves time: an index that is stale, damaged or cannot be written is made again. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* The caller frees the index. */
bool index_cache_load(const char *shard, const struct stat *status, uint8_t **index, size_t *size);
void index_cache_store(const char *shard, const struct stat *status, const uint8_t *index, size_t size);
