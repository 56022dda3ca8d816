/* roster.h: tells workers where the shards and the feeders are, and which shard owns which chunk.
 * Between generations a Roster names no shards, and workers drop all the weights that they hold. */
#pragma once
#include "ps/coordinator/shard_slots.h"

/* To one ready worker, or with NULL to all of them. */
void roster_send(const struct member_list *members, const struct shard_slots *slots,
                 const struct member_entry *only);
