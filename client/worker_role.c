#include "client/worker_role.h"

#include <stdlib.h>

#include "common/layout/encoding.h"
#include "common/util.h"

static struct belfry_payload *payload_of(struct buffer *buffer)
{
    return (struct belfry_payload *)buffer;
}

/* ---- From the protocol to the driver ---- */

static void start_work(void *context, const struct tower_work *work)
{
    struct belfry *belfry = context;
    if (!member_is_at_work(belfry->member)) return;
    belfry->ticket = work->ticket;
    belfry->step = work->key.step;
    for (uint32_t i = 0; i < belfry->layout->chunk_count; i++)
        belfry->weights[i] = payload_of(work->weights->chunks[i]);
    bool evaluates = work->key.split == SPLIT_VAL;
    belfry->driver.start(belfry->driver.context, &(struct belfry_work){.ticket = work->ticket,
                                                                       .evaluates = evaluates,
                                                                       .step = work->steps_done,
                                                                       .index = work->key.unit,
                                                                       .node_first = work->node.first,
                                                                       .node_towers = work->node.count,
                                                                       .following = work->following,
                                                                       .next_first = work->ahead.first,
                                                                       .next_towers = work->ahead.count,
                                                                       .loss_scale = work->loss_scale,
                                                                       .weights_id = work->weights->id,
                                                                       .weights = belfry->weights,
                                                                       .batch = payload_of(work->batch)});
}

static void cancel_work(void *context)
{
    const struct belfry *belfry = context;
    if (belfry->driver.cancel && !member_is_preparing(belfry->member))
        belfry->driver.cancel(belfry->driver.context);
}

static bool check_batch(void *context, struct buffer *batch)
{
    const struct belfry *belfry = context;
    return !belfry->driver.check_batch ||
           belfry->driver.check_batch(belfry->driver.context, payload_of(batch));
}

static void announce_weights(void *context, uint32_t chunk, struct buffer *values)
{
    const struct belfry *belfry = context;
    if (belfry->driver.on_weights && member_is_at_work(belfry->member))
        belfry->driver.on_weights(belfry->driver.context, chunk, payload_of(values));
}

static void announce_batch(void *context, struct buffer *batch)
{
    const struct belfry *belfry = context;
    if (belfry->driver.on_batch && member_is_at_work(belfry->member))
        belfry->driver.on_batch(belfry->driver.context, payload_of(batch));
}

static void on_protocol_failure(void *context, const struct error *err)
{
    member_fail(((struct belfry *)context)->member, err);
}

/* ---- The worker as a member ---- */

static const Wire__Dataset *describe_own_job(void *context, const struct joined_job *job, struct error *err)
{
    (void)job, (void)err;
    return &((const struct belfry *)context)->own_job->dataset;
}

static bool list_chunks(struct belfry *belfry, const struct layout *layout)
{
    belfry->layout = layout;
    belfry->chunks = calloc(layout->chunk_count, sizeof *belfry->chunks);
    belfry->weights = (struct belfry_payload **)calloc(layout->chunk_count, sizeof(struct belfry_payload *));
    for (uint32_t i = 0; belfry->chunks && i < layout->chunk_count; i++) {
        const struct chunk *chunk = &layout->chunks[i];
        belfry->chunks[i] = (struct belfry_chunk){
            chunk->offset, chunk->count, chunk_is_pushed(chunk) ? chunk_gradient_bytes(layout, i) : 0};
    }
    return belfry->chunks && belfry->weights;
}

static bool prepare(void *context, const struct joined_job *joined, struct error *err)
{
    struct belfry *belfry = context;
    if (!belfry->layout && !list_chunks(belfry, joined->layout)) {
        *err = worker_out_of_memory;
        return false;
    }
    const struct belfry_job job = {.options = joined->settled_text,
                                   .train_samples = joined->dataset->train_samples,
                                   .val_samples = joined->dataset->val_samples,
                                   .data_fingerprint = joined->dataset->fingerprint,
                                   .data_details = joined->dataset->details,
                                   .layout_digest = joined->layout->digest,
                                   .chunks = belfry->chunks,
                                   .chunk_count = joined->layout->chunk_count,
                                   .engines = joined->engines,
                                   .autotune = joined->autotune};
    struct belfry_readiness *readiness = &belfry->readiness;
    *readiness = (struct belfry_readiness){.layout_digest = job.layout_digest,
                                           .devices = 1,
                                           .failure = BELFRY_FAILED,
                                           .impure = belfry->settings.device.impure};
    if (belfry->driver.prepare(belfry->driver.context, &job, readiness)) return true;
    error_format(err, readiness->failure == BELFRY_MISUSED ? ERROR_USAGE : ERROR_FAILED, "%.*s",
                 BELFRY_ERROR_BYTES - 1, readiness->error);
    return false;
}

static void on_peer(void *context, const struct link_event *event)
{
    struct belfry *belfry = context;
    double now = monotonic_seconds();
    if (event_is(event, WIRE__ENVELOPE__BODY_WEIGHTS)) {
        const Wire__Piece *piece = event->message->weights;
        trace_mark(net_trace(member_net(belfry->member)), version_from_wire(piece->version).step,
                   "weights in", "chunk", piece->chunk, now, now);
    }
    protocol_on_peer(belfry->protocol, event, now);
}

static bool start_protocol(void *context, const struct joined_job *job, struct error *err)
{
    struct belfry *belfry = context;
    const struct belfry_readiness *readiness = &belfry->readiness;
    if (readiness->devices < 1 || readiness->devices > MAX_DEVICES)
        return error_usage(err, "the driver says that it has %u devices; it must have 1 to %d",
                           readiness->devices, MAX_DEVICES);
    if (!belfry->protocol) {
        struct net *net = member_net(belfry->member);
        belfry->protocol = protocol_create(&(struct protocol_config){
            .layout = job->layout,
            .identity = net_identity(net),
            .devices = readiness->devices,
            .first_weights = belfry->own_job ? belfry->own_job->first_weights : NULL,
            .io = {.out = net_outbox(net),
                   .context = belfry,
                   .run = start_work,
                   .cancel = cancel_work,
                   .check_batch = check_batch,
                   .on_weights = announce_weights,
                   .on_batch = announce_batch,
                   .fail = on_protocol_failure},
            .impure = readiness->impure,
        });
    }
    net_route_dialled(member_net(belfry->member), member_chief(belfry->member),
                      (struct link_handler){on_peer, belfry});
    if (belfry->protocol)
        protocol_set_readiness(
            belfry->protocol,
            (struct readiness){readiness->layout_digest, readiness->description, readiness->engines});
    else
        *err = worker_out_of_memory;
    return belfry->protocol != NULL;
}

static void on_chief(void *context, const struct link_event *event)
{
    protocol_on_chief(((struct belfry *)context)->protocol, event, monotonic_seconds());
}

static void on_tick(void *context)
{
    protocol_on_tick(((struct belfry *)context)->protocol, monotonic_seconds());
}

struct member_role worker_role(struct belfry *belfry)
{
    return (struct member_role){.role = WIRE__ROLE__ROLE_WORKER,
                                .brings_job = belfry->own_job != NULL,
                                .fetch = belfry->settings.device.fetch,
                                .context = belfry,
                                .describe_data = belfry->own_job ? describe_own_job : NULL,
                                .prepare = prepare,
                                .start = start_protocol,
                                .on_chief = on_chief,
                                .on_tick = on_tick};
}
