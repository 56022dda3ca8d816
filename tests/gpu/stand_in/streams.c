/* streams.c: streams, events and graphs. Work waits until something synchronises with it. Each piece carries
 * a vector clock: how far every stream is known to have come when it starts. */
#include <stdio.h>
#include <string.h>

#include "common/util.h"
#include "tests/gpu/stand_in/stand_in.h"

struct clock {
    uint32_t at[MAX_STREAMS];
};

struct work {
    struct work *next;
    const char *name;
    void (*run)(void *state);
    struct clock clock;
    _Alignas(16) char state[];
};

struct work_list {
    struct work *first, *last;
};

struct CUstream_st {
    bool live, capturing;
    int gpu;
    struct clock clock; /* Of the newest work. */
    uint32_t finished;
    struct work_list waiting, captured;
};

/* Queued work may outlive the handles of events and graphs, so both count their users. */
struct CUevent_st {
    int users, gpu;
    bool timed, polled;
    struct clock clock;
    double milliseconds;
};

struct CUgraph_st {
    int users, gpu;
    struct work_list nodes;
};

struct running running;
static struct CUstream_st streams[MAX_STREAMS];
static struct clock host_clock; /* What some thread has waited for. */
static double now_milliseconds;
static bool gpu_lost[MAX_GPUS];
static _Thread_local cudaStream_t thread_capture;

static void merge(struct clock *into, const struct clock *other)
{
    for (int i = 0; i < MAX_STREAMS; i++) into->at[i] = MAX_OF(into->at[i], other->at[i]);
}

static void append(struct work_list *list, struct work *work)
{
    *(list->first ? &list->last->next : &list->first) = work;
    list->last = work;
}

static void run_work(struct work *work)
{
    running.name = work->name;
    running.bytes = 0;
    work->run(work->state);
    running.name = NULL;
}

static void run_stream(uint32_t number, uint32_t until)
{
    struct CUstream_st *stream = &streams[number];
    while (stream->finished < until) {
        struct work *work = stream->waiting.first;
        for (uint32_t other = 0; other < MAX_STREAMS; other++)
            if (other != number) run_stream(other, work->clock.at[other]);
        stream->waiting.first = work->next;
        running.gpu = stream->gpu;
        running.stream = number;
        memcpy(running.clock, work->clock.at, sizeof running.clock);
        run_work(work);
        stream->finished++;
        free(work);
    }
}

static cudaError_t wait_for(const struct clock *clock, int gpu)
{
    for (uint32_t number = 0; number < MAX_STREAMS; number++) run_stream(number, clock->at[number]);
    merge(&host_clock, clock);
    return gpu_lost[gpu] ? remember_error(cudaErrorLaunchFailure) : cudaSuccess;
}

void run_all_streams(void)
{
    for (uint32_t number = 0; number < MAX_STREAMS; number++)
        run_stream(number, streams[number].clock.at[number]);
}

void spend(float milliseconds)
{
    now_milliseconds += milliseconds;
}

void require_stream(cudaStream_t stream, const char *call)
{
    REQUIRE((uintptr_t)stream - (uintptr_t)streams < sizeof streams, "%s uses a default stream", call);
    REQUIRE(stream->live, "%s uses a destroyed stream", call);
    REQUIRE(stream->gpu == current_gpu(), "%s uses a stream of GPU %d while GPU %d is current", call,
            stream->gpu, current_gpu());
}

bool is_capturing(cudaStream_t stream)
{
    return stream->capturing;
}

void forbid_in_capture(const char *call)
{
    REQUIRE(!thread_capture, "a capture forbids %s", call);
}

static void require_plain_stream(cudaStream_t stream, const char *call)
{
    require_stream(stream, call);
    REQUIRE(!stream->capturing, "a capture forbids %s", call);
}

void submit(cudaStream_t stream, const char *name, void (*run)(void *state), const void *state, size_t bytes)
{
    struct work *work = new_bytes(sizeof *work + bytes);
    work->name = name;
    work->run = run;
    memcpy(work->state, state, bytes);
    if (stream->capturing) {
        append(&stream->captured, work);
        return;
    }
    merge(&stream->clock, &host_clock);
    const uint32_t position = ++stream->clock.at[stream - streams];
    REQUIRE(position < 1 << 24, "a stream has had more work than the stand-in can count");
    work->clock = stream->clock;
    append(&stream->waiting, work);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    current_gpu();
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    LOCKED;
    REQUIRE(flags == cudaStreamNonBlocking, "a blocking stream would wait for the default one");
    REQUIRE(priority <= 0 && priority >= -5, "priority %d is out of range", priority);
    struct CUstream_st *stream = streams;
    while (stream < streams + MAX_STREAMS && stream->live) stream++;
    REQUIRE(stream < streams + MAX_STREAMS, "too many streams");
    stream->live = true;
    stream->gpu = current_gpu();
    *pStream = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    LOCKED;
    forbid_in_capture("cudaStreamSynchronize");
    require_plain_stream(stream, "cudaStreamSynchronize");
    tally("stream synchronisations", 1);
    return wait_for(&stream->clock, stream->gpu);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    LOCKED;
    require_plain_stream(stream, "cudaStreamDestroy");
    wait_for(&stream->clock, stream->gpu);
    stream->live = false;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    *event = new_bytes(sizeof **event);
    **event =
        (struct CUevent_st){.users = 1, .gpu = current_gpu(), .timed = !(flags & cudaEventDisableTiming)};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    LOCKED;
    if (--event->users == 0) free(event);
    return cudaSuccess;
}

static void note_time(void *state)
{
    cudaEvent_t event = *(cudaEvent_t *)state;
    event->milliseconds = now_milliseconds;
    cudaEventDestroy(event);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    LOCKED;
    require_plain_stream(stream, "cudaEventRecord");
    REQUIRE(event->gpu == stream->gpu, "an event of GPU %d is recorded on GPU %d", event->gpu, stream->gpu);
    event->users++;
    event->polled = false;
    submit(stream, "an event", note_time, &event, sizeof(cudaEvent_t));
    event->clock = stream->clock;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    LOCKED;
    require_plain_stream(stream, "cudaStreamWaitEvent");
    REQUIRE(flags == cudaEventWaitDefault, "cudaStreamWaitEvent: flags %u are not imitated", flags);
    merge(&stream->clock, &event->clock);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    LOCKED;
    forbid_in_capture("cudaEventSynchronize");
    current_gpu();
    return wait_for(&event->clock, event->gpu);
}

/* Work is never found done at the first look, and always at the second. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    LOCKED;
    if (event->users == 1 || event->polled) return cudaEventSynchronize(event);
    event->polled = true;
    return remember_error(cudaErrorNotReady);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    LOCKED;
    REQUIRE(start->timed && end->timed, "an event without timing is timed");
    REQUIRE(start->users == 1 && end->users == 1, "an event is timed before it has passed");
    *ms = (float)(end->milliseconds - start->milliseconds);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    LOCKED;
    forbid_in_capture("cudaStreamBeginCapture");
    require_plain_stream(stream, "cudaStreamBeginCapture");
    REQUIRE(mode == cudaStreamCaptureModeThreadLocal,
            "this capture mode would bind other threads, or check nothing");
    stream->capturing = true;
    thread_capture = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    LOCKED;
    require_stream(stream, "cudaStreamEndCapture");
    REQUIRE(thread_capture == stream, "a capture must end on the thread and stream where it began");
    *pGraph = new_bytes(sizeof **pGraph);
    **pGraph = (struct CUgraph_st){.users = 1, .gpu = stream->gpu, .nodes = stream->captured};
    stream->captured = (struct work_list){0};
    stream->capturing = false;
    thread_capture = NULL;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    LOCKED;
    if (--graph->users > 0) return cudaSuccess;
    for (struct work *work = graph->nodes.first, *next; work; work = next) {
        next = work->next;
        free(work);
    }
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    LOCKED;
    forbid_in_capture("cudaGraphInstantiate");
    REQUIRE(flags == 0, "cudaGraphInstantiate: flags are not imitated");
    graph->users++;
    tally("graphs made", 1);
    *pGraphExec = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    return cudaGraphDestroy((cudaGraph_t)graphExec);
}

static void run_graph(void *state)
{
    cudaGraph_t graph = *(cudaGraph_t *)state;
    for (struct work *work = graph->nodes.first; work; work = work->next) run_work(work);
    cudaGraphDestroy(graph);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    static long launches;
    LOCKED;
    require_plain_stream(stream, "cudaGraphLaunch");
    cudaGraph_t graph = (cudaGraph_t)graphExec;
    REQUIRE(graph->gpu == stream->gpu, "a graph of GPU %d is launched on GPU %d", graph->gpu, stream->gpu);
    if (++launches == setting("STAND_IN_FAILING_GRAPH", 0)) gpu_lost[stream->gpu] = true;
    graph->users++;
    char counter[48];
    snprintf(counter, sizeof counter, "graphs on stream %td", stream - streams);
    tally(counter, 1);
    tally("graph launches", 1);
    submit(stream, "a graph", run_graph, &graph, sizeof(cudaGraph_t));
    return cudaSuccess;
}
