/* placement.h: which shard owns which chunk. */
#pragma once
#include "common/layout/encoding.h"

/* Fills one owner for each chunk, with about equal bytes on every shard. False when memory is short. */
bool place_chunks(const struct layout *layout, uint32_t shards, uint32_t *owners);
