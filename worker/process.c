#include "worker/process.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/net/member.h"
#include "common/net/trace.h"
#include "common/process.h"
#include "common/util.h"
#include "worker/protocol/protocol.h"

struct worker_process {
    const struct settings *settings;
    struct member *member;
    struct thread_pool *mailbox;
    struct devices *devices; /* NULL while they are being opened. */
    struct protocol *protocol;
    char description[256];
    char engines[ENGINES_BYTES]; /* Those of the devices. */
    /* What `prepare` has to itself while it runs. */
    struct {
        struct devices *devices; /* The ones to close, and then the new ones. */
        char engines[ENGINES_BYTES];
        bool autotune;
    } opening;
    uint64_t ticket, step; /* Of the latest task, for the trace. */
};

/* A device's event on its way to the loop. */
struct letter {
    struct work work;
    struct worker_process *process;
    struct device_event event;
    double time;
    struct error error[]; /* One, with a failure. */
};

static void open_letter(struct work *work)
{
    struct letter *letter = (struct letter *)work;
    const struct device_event *event = &letter->event;
    uint64_t step = event->ticket == letter->process->ticket ? letter->process->step : 0;
    if (event->kind == DEVICE_DONE)
        trace_mark(net_trace(member_net(letter->process->member)), step, "devices", "tower", event->unit,
                   event->started, letter->time);
    if (event->kind == DEVICE_SUM)
        trace_mark(net_trace(member_net(letter->process->member)), step, "gradients out", "chunk",
                   event->chunk, letter->time, letter->time);
    protocol_on_device(letter->process->protocol, event, monotonic_seconds());
    free(letter);
}

static void on_device(void *context, const struct device_event *event)
{
    struct worker_process *process = context;
    bool failed = event->kind == DEVICE_FAILED;
    struct letter *letter = malloc(sizeof *letter + (failed ? sizeof(struct error) : 0));
    if (!letter) {
        log_line(LOG_ERROR, "this worker has run out of memory; free some, or give the job more --towers");
        process_exit(member_net(process->member), ERROR_FAILED);
    }
    letter->work = (struct work){.done = open_letter};
    letter->process = process;
    letter->event = *event;
    letter->time = monotonic_seconds();
    if (failed) {
        letter->error[0] = *event->error;
        letter->event.error = letter->error;
    }
    thread_pool_post(process->mailbox, &letter->work);
}

static void run(void *context, const struct device_task *task)
{
    struct worker_process *process = context;
    process->ticket = task->ticket;
    process->step = task->key.step;
    if (process->devices) devices_run(process->devices, task);
}

static void cancel(void *context)
{
    const struct worker_process *process = context;
    if (process->devices) devices_cancel(process->devices);
}

static void preload_weights(void *context, uint64_t set_id, uint32_t chunk, struct buffer *values)
{
    const struct worker_process *process = context;
    if (process->devices) devices_preload_weights(process->devices, set_id, chunk, values);
}

static void preload_batch(void *context, struct buffer *batch)
{
    const struct worker_process *process = context;
    if (process->devices) devices_preload_batch(process->devices, batch);
}

static void fail(void *context, const struct error *err)
{
    member_fail(((struct worker_process *)context)->member, err);
}

static void on_chief(void *context, const struct link_event *event)
{
    protocol_on_chief(((struct worker_process *)context)->protocol, event, monotonic_seconds());
}

static void on_peer(void *context, const struct link_event *event)
{
    struct worker_process *process = context;
    double now = monotonic_seconds();
    if (event_is(event, WIRE__ENVELOPE__BODY_WEIGHTS)) {
        const Wire__Piece *piece = event->message->weights;
        trace_mark(net_trace(member_net(process->member)), version_from_wire(piece->version).step,
                   "weights in", "chunk", piece->chunk, now, now);
    }
    protocol_on_peer(process->protocol, event, now);
}

static void on_tick(void *context)
{
    protocol_on_tick(((struct worker_process *)context)->protocol, monotonic_seconds());
}

static bool has_right_engines(const struct worker_process *process, const struct joined_job *job)
{
    if (!*process->engines) return true; /* CPUs have none. */
    if (*job->engines) return strcmp(process->engines, job->engines) == 0;
    bool tuned = !has_prefix(process->engines, UNTUNED_ENGINES);
    return tuned == (job->autotune || process->settings->device.autotune);
}

/* GPUs are opened again when the run has settled on other engines than theirs. */
static bool needs_preparing(void *context, const struct joined_job *job)
{
    struct worker_process *process = context;
    if (process->devices && has_right_engines(process, job)) return false;
    process->opening.devices = process->devices;
    process->devices = NULL;
    memcpy(process->opening.engines, job->engines, sizeof job->engines);
    process->opening.autotune = job->autotune || process->settings->device.autotune;
    return true;
}

static bool prepare(void *context, const struct plan *plan, struct error *err)
{
    struct worker_process *process = context;
    struct devices_config config = {.plan = plan,
                                    .settings = &process->settings->device,
                                    .callback = on_device,
                                    .context = process,
                                    .engines = process->opening.engines,
                                    .autotune = process->opening.autotune};
    if (process->opening.devices) log_info("opening the GPUs again, with the run's engines");
    devices_destroy(process->opening.devices);
    process->opening.devices = devices_open(&config, err);
    return process->opening.devices != NULL;
}

static void take_devices(struct worker_process *process)
{
    process->devices = process->opening.devices;
    copy_text(process->engines, sizeof process->engines, devices_engines(process->devices));
    if (process->opening.autotune && has_prefix(process->engines, UNTUNED_ENGINES))
        log_warning("--autotune has no effect, since this run began without it; to tune it from here on, "
                    "restart the chief with --autotune --allow-changes");
}

static bool start(void *context, const struct plan *plan, struct error *err)
{
    struct worker_process *process = context;
    take_devices(process);
    if (process->protocol) return true;
    struct net *net = member_net(process->member);
    snprintf(process->description, sizeof process->description, "%s", devices_describe(process->devices));
    process->protocol = protocol_create(&(struct protocol_config){
        .layout = plan->layout,
        .identity = net_identity(net),
        .devices = devices_count(process->devices),
        .description = process->description,
        .io = {net_outbox(net), process, run, cancel, preload_weights, preload_batch, fail},
    });
    net_route_dialled(net, member_chief(process->member), (struct link_handler){on_peer, process});
    if (process->protocol) protocol_set_engines(process->protocol, process->engines);
    return process->protocol || error_fail(err, "no memory to start; free some memory");
}

int worker_main(const struct settings *settings)
{
    struct error err;
    if (!devices_check(&settings->device, &err)) return log_failure(&err);
    struct worker_process process = {.settings = settings,
                                     .mailbox = thread_pool_create(uv_default_loop(), 0, &err)};
    struct member_role role = {.role = WIRE__ROLE__ROLE_WORKER,
                               .context = &process,
                               .prepare = prepare,
                               .needs_preparing = needs_preparing,
                               .start = start,
                               .on_chief = on_chief,
                               .on_tick = on_tick};
    if (process.mailbox) process.member = member_create(settings, &role, &err);
    if (!process.member) return log_failure(&err);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
