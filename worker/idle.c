/* idle.c: a driver for libbelfry that answers every tower at once, with a gradient that never changes. */
#include "worker/idle.h"

#include <jansson.h>
#include <stdlib.h>

#include "client/belfry.h"
#include "common/json_text.h"
#include "common/util.h"
#include "worker/driver_process.h"

struct idle_worker {
    struct belfry_chunk *chunks;
    uint32_t chunk_count;
    float *gradient; /* A whole one, so that its bytes come from memory and not from a cache. */
};

static bool has_synthetic_data(const struct belfry_job *job)
{
    json_t *options = json_loads(job->options, 0, NULL);
    bool synthetic = strcmp(json_string_at(options, "data"), "synthetic") == 0;
    json_decref(options);
    return synthetic;
}

static bool prepare(void *context, const struct belfry_job *job, struct belfry_readiness *readiness)
{
    static const struct error real_data = {
        ERROR_USAGE,
        "this worker computes nothing, and would spoil a job on real data; start `belfry worker`"};
    static const struct error no_memory = {ERROR_FAILED, "no memory for a gradient; start fewer --workers"};
    struct idle_worker *worker = context;
    readiness->description = "nothing";
    if (worker->gradient) return true;
    if (!has_synthetic_data(job)) return driver_refuse(readiness, &real_data);
    const struct belfry_chunk *last = &job->chunks[job->chunk_count - 1];
    size_t floats = last->offset + last->count;
    worker->gradient = malloc(floats * sizeof(float));
    worker->chunks = malloc(job->chunk_count * sizeof *job->chunks);
    if (!worker->gradient || !worker->chunks) return driver_refuse(readiness, &no_memory);
    for (size_t i = 0; i < floats; i++) worker->gradient[i] = 1e-3F;
    memcpy(worker->chunks, job->chunks, job->chunk_count * sizeof *job->chunks);
    worker->chunk_count = job->chunk_count;
    return true;
}

static void start(void *context, const struct belfry_work *work)
{
    const struct idle_worker *worker = context;
    struct belfry *belfry = driver_process_belfry();
    bool ends_node = !work->evaluates && work->index + 1 == work->node_first + work->node_towers;
    for (uint32_t i = ends_node ? worker->chunk_count : 0; i-- > 0;)
        if (worker->chunks[i].gradient_bytes)
            belfry_push(belfry, &(struct belfry_sum){.ticket = work->ticket,
                                                     .node_first = work->node_first,
                                                     .node_towers = work->node_towers,
                                                     .chunk = i,
                                                     .data = worker->gradient + worker->chunks[i].offset});
    belfry_done(belfry, &(struct belfry_result){
                            .ticket = work->ticket, .index = work->index, .started = monotonic_seconds()});
}

int idle_worker_main(const struct settings *settings)
{
    struct idle_worker worker = {0};
    driver_process_run(settings,
                       &(struct belfry_driver){.context = &worker, .prepare = prepare, .start = start});
}
