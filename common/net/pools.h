/* pools.h: two pools of shared memory, one each way, that carry a link's payloads within one host.
 * The sender reserves room, fills it and lends it; the receiver uses the payload where it lies. Pools are the
 * link's own, and stay mapped while a buffer lies in them, so a payload outlives its link and its sender.
 * Call these from one thread. Any thread may fill or drop a buffer. */
#pragma once
#include "common/net/link.h"

/* Only the pages that have been used cost memory. */
enum { LEAST_POOL_BYTES = 64 << 20 };

struct pools;

/* The caller's side: makes memory for `load`, and names it in the greeting. NULL where the system has none to
 * give. */
struct pools *pools_offer(Wire__Hello *hello, struct link_load load);
/* The listener's side. NULL unless the greeting names this very link's memory, and that can be reached. */
struct pools *pools_accept(const Wire__Hello *hello);
void pools_close(struct pools *pools); /* Accepts NULL. Buffers in the pools stay valid. */

/* Uninitialised room in the outgoing pool. It is used again once both sides have dropped it.
 * NULL if the payload should go by socket: it is small, or there is no room. Accepts NULL. */
struct buffer *pools_reserve(struct pools *pools, size_t bytes);
/* If `payload` is reserved room that the peer does not hold yet, notes its place in `message`. Accepts NULL.
 */
bool pools_lend(struct pools *pools, const struct buffer *payload, Wire__Envelope *message);
/* The payload that a message names. NULL if it names nothing in the pool, or memory is short. */
struct buffer *pools_take(struct pools *pools, const Wire__Envelope *message);
