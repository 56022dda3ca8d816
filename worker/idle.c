#include "worker/idle.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/net/member.h"
#include "common/util.h"
#include "worker/protocol/protocol.h"

struct idle_worker {
    struct member *member;
    struct thread_pool *mailbox;
    const struct plan *plan;
    struct protocol *protocol;
    float *gradient; /* A whole one, so that its bytes come from memory and not from a cache. */
};

struct idle_tower {
    struct work work;
    struct idle_worker *worker;
    struct device_task given;
};

static void keep_memory(void *context)
{
    (void)context;
}

static void finish_tower(struct work *work)
{
    struct idle_tower *tower = (struct idle_tower *)work;
    const struct idle_worker *worker = tower->worker;
    const struct device_task *given = &tower->given;
    bool ends_node = given->key.split == SPLIT_TRAIN && given->key.unit + 1 == span_end(given->node);
    for (uint32_t i = ends_node ? worker->plan->layout->chunk_count : 0; i-- > 0;) {
        const struct chunk *chunk = &worker->plan->layout->chunks[i];
        struct device_event event = {
            .kind = DEVICE_SUM, .ticket = given->ticket, .node = given->node, .chunk = i};
        if (chunk_is_pushed(chunk))
            event.sum = buffer_wrap(worker->gradient + chunk->offset,
                                    chunk_gradient_bytes(worker->plan->layout, i), keep_memory, NULL);
        if (event.sum) protocol_on_device(worker->protocol, &event, monotonic_seconds());
    }
    struct device_event done = {.kind = DEVICE_DONE, .ticket = given->ticket, .unit = given->key.unit};
    protocol_on_device(worker->protocol, &done, monotonic_seconds());
    free(tower);
}

static void fail(void *context, const struct error *err)
{
    member_fail(((struct idle_worker *)context)->member, err);
}

static void run(void *context, const struct device_task *task)
{
    struct idle_worker *worker = context;
    struct idle_tower *tower = malloc(sizeof *tower);
    if (!tower) {
        fail(worker, &(struct error){ERROR_FAILED, "no memory for a tower; free some"});
        return;
    }
    *tower = (struct idle_tower){{.done = finish_tower}, worker, *task};
    thread_pool_post(worker->mailbox, &tower->work);
}

static void on_chief(void *context, const struct link_event *event)
{
    protocol_on_chief(((struct idle_worker *)context)->protocol, event, monotonic_seconds());
}

static void on_peer(void *context, const struct link_event *event)
{
    protocol_on_peer(((struct idle_worker *)context)->protocol, event, monotonic_seconds());
}

static bool start(void *context, const struct plan *plan, struct error *err)
{
    struct idle_worker *worker = context;
    struct net *net = member_net(worker->member);
    if (strcmp(plan->job.data.path, "synthetic") != 0)
        return error_usage(
            err, "this worker computes nothing, and would spoil a job on real data; start `belfry worker`");
    worker->plan = plan;
    worker->gradient = malloc(plan->model->floats * sizeof(float));
    for (size_t i = 0; worker->gradient && i < plan->model->floats; i++) worker->gradient[i] = 1e-3F;
    worker->protocol = protocol_create(
        &(struct protocol_config){plan->layout,
                                  net_identity(net),
                                  1,
                                  "nothing",
                                  {.out = net_outbox(net), .context = worker, .run = run, .fail = fail}});
    net_route_dialled(net, member_chief(worker->member), (struct link_handler){on_peer, worker});
    return (worker->gradient && worker->protocol) ||
           error_fail(err, "no memory for a gradient; start fewer --workers");
}

int idle_worker_main(const struct settings *settings)
{
    struct error err;
    struct idle_worker worker = {.mailbox = thread_pool_create(uv_default_loop(), 0, &err)};
    struct member_role role = {
        .role = WIRE__ROLE__ROLE_WORKER, .context = &worker, .start = start, .on_chief = on_chief};
    if (worker.mailbox) worker.member = member_create(settings, &role, &err);
    if (!worker.member) return log_failure(&err);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
