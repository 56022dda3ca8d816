#include "common/net/trace.h"

#include <stdlib.h>

#include "common/util.h"

void trace_free(struct trace *trace)
{
    free(trace->marks.items);
    *trace = (struct trace){0};
}

void trace_choose_steps(struct trace *trace, uint64_t first, uint64_t last)
{
    trace->first_step = first;
    trace->last_step = last;
}

void trace_mark(struct trace *trace, uint64_t step, const char *track, const char *name, int64_t item,
                double begin, double end)
{
    if (step == 0 || step < trace->first_step || step > trace->last_step ||
        trace->marks.count == MAX_TRACE_MARKS)
        return;
    Wire__Mark mark = WIRE__MARK__INIT;
    mark.step = step;
    mark.track = (char *)track;
    mark.name = (char *)name;
    mark.item = item;
    mark.begin = begin;
    mark.end = end;
    (void)VECTOR_PUSH(&trace->marks, mark); /* A gap in a trace is no reason to stop a job. */
}

void trace_flush(struct trace *trace, const struct outbox *out, link_id chief, const char *process)
{
    Wire__Trace message = WIRE__TRACE__INIT;
    message.marks = trace->marks.count ? calloc(trace->marks.count, sizeof(Wire__Mark *)) : NULL;
    if (!message.marks) return;
    for (; message.n_marks < trace->marks.count; message.n_marks++)
        message.marks[message.n_marks] = &trace->marks.items[message.n_marks];
    message.process = (char *)process;
    message.sent_at = monotonic_seconds();
    outbox_send(out, chief, ENVELOPE(TRACE, trace, &message), NULL);
    free(message.marks);
    trace->marks.count = 0;
}
