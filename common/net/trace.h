/* trace.h: what this process did during the steps of --trace-steps, on its way to the chief.
 * Call from the loop's thread. */
#pragma once
#include "common/net/link.h"

enum { MAX_TRACE_MARKS = 16384 }; /* Between two flushes; more are dropped. */

void trace_choose_steps(uint64_t first, uint64_t last);

/* Does nothing outside the chosen steps. `track` and `name` are literals; a negative `item` is left out.
 * Times are monotonic_seconds, and equal for a mere moment. */
void trace_mark(uint64_t step, const char *track, const char *name, int64_t item, double begin, double end);

void trace_flush(const struct outbox *out, link_id chief, const char *process);
