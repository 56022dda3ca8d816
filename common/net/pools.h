/* pools.h: two pools of shared memory, one each way, that carry a link's payloads within one host.
 * The sender copies a payload in, and the receiver uses it where it lies. Pools are the link's own, and
 * nobody writes to a closed link's, so a payload outlives its link and its sender. */
#pragma once
#include "common/buffer.h"
#include "common/net/wire.h"

/* Room for two versions of the largest model. Only the pages that have been used cost memory. */
enum { POOL_BYTES = 512 << 20 };

struct pools;

/* The caller's side: makes the memory, and names it in the greeting. NULL where the system has none to give.
 */
struct pools *pools_offer(Wire__Hello *hello);
/* The listener's side. NULL unless the greeting names this very link's memory, and that can be reached. */
struct pools *pools_accept(const Wire__Hello *hello);
void pools_close(struct pools *pools); /* Accepts NULL. Payloads that were taken stay valid. */

/* Copies the payload in, and notes where in `message`. False if it should go by socket. Accepts NULL. */
bool pools_put(struct pools *pools, const struct buffer *payload, Wire__Envelope *message);
/* What a message names. The sender gets the room back with the last reference, from any thread.
 * NULL if it names nothing in the pool, or memory is short. */
struct buffer *pools_take(struct pools *pools, const Wire__Envelope *message);
