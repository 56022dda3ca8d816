/* rings.h: two rings in shared memory, one each way, that carry a link's payloads within one host.
 * A Unix socket copies twice too, but through pages that the kernel must find and clear, at twice the cost.
 * Each side copies, so neither ever holds the other's memory. A message says where its payload lies. */
#pragma once
#include "common/buffer.h"
#include "common/net/wire.h"

enum { RING_BYTES = 8 << 20 };

struct rings;

/* The caller's side: makes the memory, and names it in the greeting. NULL where the system has none to give.
 */
struct rings *rings_offer(Wire__Hello *hello);
/* The listener's side. NULL unless the greeting names this very link's memory, and that can be reached. */
struct rings *rings_accept(const Wire__Hello *hello);
void rings_close(struct rings *rings); /* Accepts NULL. */

/* Whether a usual payload would fit, or none goes this way at all. Accepts NULL. */
bool rings_have_room(const struct rings *rings);

/* Copies the payload in, and notes where in `message`. False if it should go by socket. Accepts NULL. */
bool rings_put(struct rings *rings, const struct buffer *payload, Wire__Envelope *message);
/* Copies out what a message names; call it in their order. NULL if that cannot be, or memory is short. */
struct buffer *rings_take(struct rings *rings, const Wire__Envelope *message);
