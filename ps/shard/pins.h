/* pins.h: keeps a committed state for a checkpoint, and sends the chief its chunks and their digests. Private
 * to the shard. */
#pragma once
#include "ps/shard/state.h"

/* Sends the chief the pinned chunks, for its checkpoint, until the link is full. LINK_ROOM continues it. */
void pins_send(struct shard *shard);

/* Keeps the committed state for the checkpoint with this number; 0 lets it go. A state is never overwritten,
 * so a reference is enough while training goes on. */
void pins_set(struct shard *shard, uint64_t pin);
void pins_on_digested(struct shard *shard, const struct update *update);
