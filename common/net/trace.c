#include "common/net/trace.h"

#include <stdlib.h>

#include "common/util.h"
#include "common/vector.h"

static uint64_t first_step, last_step;
static VECTOR(Wire__Mark) marks;

void trace_choose_steps(uint64_t first, uint64_t last)
{
    first_step = first;
    last_step = last;
}

void trace_mark(uint64_t step, const char *track, const char *name, int64_t item, double begin, double end)
{
    if (step == 0 || step < first_step || step > last_step || marks.count == MAX_TRACE_MARKS) return;
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.step = step;
    mark.track = (char *)track;
    mark.name = (char *)name;
    mark.item = item;
    mark.begin = begin;
    mark.end = end;
    (void)VECTOR_PUSH(&marks, mark); /* A gap in a trace is no reason to stop a job. */
}

void trace_flush(const struct outbox *out, link_id chief, const char *process)
{
    Wire__Trace trace = WIRE__TRACE__INIT;
    trace.marks = marks.count ? calloc(marks.count, sizeof(Wire__Mark *)) : NULL;
    if (!trace.marks) return;
    for (; trace.n_marks < marks.count; trace.n_marks++)
        trace.marks[trace.n_marks] = &marks.items[trace.n_marks];
    trace.process = (char *)process;
    trace.sent_at = monotonic_seconds();
    outbox_send(out, chief, ENVELOPE(TRACE, trace, &trace), NULL);
    free(trace.marks);
    marks.count = 0;
}
