/* pools.h: shared memory that carries a link's payloads within one host. There is one pool each way.
 *
 * How it works
 *   The caller creates an anonymous file and names it in its Hello. The listener opens that file through
 *   /proc and marks it accepted. A pool is an array of 64 KiB granules, each with two flags: "the
 *   sender holds it" and "the receiver holds it". The sender reserves a run of free granules, fills it, sets
 *   the receiver's flags, and sends only the run's position. The receiver reads the payload in place. Each
 *   side clears its flags when it drops its buffer, so no message is needed to give memory back.
 *
 * What always holds
 *   - Only the sender sets flags, and it reserves only granules that have neither.
 *   - Every buffer lies wholly inside its pool. The peer can write any byte of the memory, so sizes are read
 *     once and checked, and the file is sealed against shrinking.
 *   - The memory stays mapped while any buffer lies in it, so a payload outlives its link and its sender.
 *
 * Call these from one thread. Any thread may fill or drop a buffer. */
#pragma once
#include "common/net/link.h"

/* Only the pages that have been used cost memory. */
enum { LEAST_POOL_BYTES = 64 << 20 };

struct pools;

/* The caller's side: makes memory for `load`, and names it in `hello`. NULL where the system has none to
 * give. */
struct pools *pools_offer(Wire__Hello *hello, struct link_load load);
/* The listener's side. NULL unless `hello` names memory that can be opened and was made for this link. */
struct pools *pools_accept(const Wire__Hello *hello);
void pools_close(struct pools *pools); /* Accepts NULL. Buffers in the pools stay valid. */

/* Uninitialised room in the outgoing pool. It is used again once both sides have dropped it.
 * NULL if the payload should go by socket: it is small, or there is no room. Accepts NULL. */
struct buffer *pools_reserve(struct pools *pools, size_t bytes);
/* Hands reserved room to the peer, by writing its position into `message`. False if `payload` is not reserved
 * room of these pools, or the peer holds it already. Accepts NULL. */
bool pools_lend(struct pools *pools, const struct buffer *payload, Wire__Envelope *message);
/* The payload that a message names. NULL if it names nothing in the pool, or memory is short. */
struct buffer *pools_take(struct pools *pools, const Wire__Envelope *message);
