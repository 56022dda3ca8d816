/* trace.h: records what a member did during the steps of --trace-steps, and sends the records to the chief.
 * Each net has one trace; see net_trace. Call these from the loop's thread. */
#pragma once
#include "common/net/link.h"
#include "common/vector.h"

enum { MAX_TRACE_MARKS = 16384 }; /* Between two flushes; more are dropped. */

/* A zeroed trace is valid, and records nothing. */
struct trace {
    uint64_t first_step, last_step;
    VECTOR(Wire__Mark) marks;
};

void trace_free(struct trace *trace);

void trace_choose_steps(struct trace *trace, uint64_t first, uint64_t last);

/* Records one interval, if `step` is among the chosen ones. `track` and `name` must be string literals.
 * `item` numbers the chunk or tower concerned, and is negative if there is none. Times are in
 * monotonic_seconds; `begin` equals `end` for an event without a duration. */
void trace_mark(struct trace *trace, uint64_t step, const char *track, const char *name, int64_t item,
                double begin, double end);

/* Sends the marks made since the last flush, under the name `process`. */
void trace_flush(struct trace *trace, const struct outbox *out, link_id chief, const char *process);
