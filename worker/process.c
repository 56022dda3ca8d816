/* process.c: `belfry worker`, a driver for libbelfry that hands its work to the engine's devices. */
#include "worker/process.h"

#include <stdlib.h>

#include "client/belfry.h"
#include "common/log.h"
#include "common/util.h"
#include "worker/driver_process.h"
#include "worker/engine/devices.h"

struct worker {
    const struct settings *settings;
    struct plan *plan;          /* Made from the first chief's job. */
    struct devices *devices;    /* Only `prepare` changes it, and no work is given meanwhile. */
    struct devices *evaluators; /* The same GPUs or threads again, if the plan evaluates at another size. */
    struct weight_set *weights; /* Those of the latest work, until the lease ends. */
};

static const struct error out_of_memory = {
    ERROR_FAILED, "this worker has run out of memory; free some, or give the job more --towers"};

static void release_payload(void *payload)
{
    belfry_payload_release(payload);
}

/* The payload as a buffer for the engine, without a copy. NULL when memory is short. */
static struct buffer *wrap(struct belfry_payload *payload)
{
    struct buffer *buffer = buffer_wrap((void *)belfry_payload_data(payload), belfry_payload_bytes(payload),
                                        release_payload, payload);
    if (buffer) belfry_payload_retain(payload);
    return buffer;
}

static bool take_weights(struct worker *worker, const struct belfry_work *work)
{
    if (worker->weights && worker->weights->id == work->weights_id) return worker->weights->missing == 0;
    weight_set_unref(worker->weights);
    worker->weights = weight_set_create(worker->plan->layout->chunk_count);
    if (!worker->weights) return false;
    worker->weights->id = work->weights_id;
    for (uint32_t i = 0; i < worker->weights->chunk_count; i++) {
        struct buffer *values = wrap(work->weights[i]);
        if (!values) return false;
        weight_set_put(worker->weights, i, values);
        buffer_unref(values);
    }
    return true;
}

static void queue_work(void *context, const struct belfry_work *work)
{
    struct worker *worker = context;
    struct batch_key key = work->evaluates ? (struct batch_key){SPLIT_VAL, 0, work->index}
                                           : (struct batch_key){SPLIT_TRAIN, work->step + 1, work->index};
    struct buffer *batch = wrap(work->batch);
    if (batch && take_weights(worker, work))
        devices_run(work->evaluates && worker->evaluators ? worker->evaluators : worker->devices,
                    &(struct device_task){.ticket = work->ticket,
                                          .key = key,
                                          .node = {work->node_first, work->node_towers},
                                          .weights = worker->weights,
                                          .batch = batch,
                                          .loss_scale = work->loss_scale});
    else
        driver_fail(&out_of_memory);
    buffer_unref(batch);
}

static void cancel(void *context)
{
    struct worker *worker = context;
    if (worker->devices) devices_cancel(worker->devices);
    if (worker->evaluators) devices_cancel(worker->evaluators);
    weight_set_unref(worker->weights);
    worker->weights = NULL;
}

/* A label is used as an index, so one from a faulty feeder must not reach a device. */
static bool check_batch(void *context, const struct belfry_payload *batch)
{
    const struct plan *plan = ((const struct worker *)context)->plan;
    const int32_t *labels = belfry_payload_data(batch);
    int64_t outputs = plan->model->layers[plan->model->layer_count - 1].in.channels;
    for (uint32_t i = 0; i < plan->tower_images; i++)
        if (labels[i] < LABEL_DAMAGED || labels[i] >= outputs) return false;
    return true;
}

static void preload_weights(void *context, uint32_t chunk, struct belfry_payload *payload)
{
    struct buffer *values = wrap(payload);
    if (values) devices_preload_weights(((struct worker *)context)->devices, chunk, values);
    buffer_unref(values);
}

static void preload_batch(void *context, struct belfry_payload *payload)
{
    struct worker *worker = context;
    struct buffer *batch = wrap(payload);
    /* Each passes over a batch that is not of its size. */
    if (batch) devices_preload_batch(worker->devices, batch);
    if (batch && worker->evaluators) devices_preload_batch(worker->evaluators, batch);
    buffer_unref(batch);
}

/* On the devices' threads. */
static void on_device_event(void *context, const struct device_event *event)
{
    (void)context;
    struct belfry *belfry = driver_process_belfry();
    if (event->kind == DEVICE_FAILED) {
        driver_fail(event->error);
    } else if (event->kind == DEVICE_SUM) {
        belfry_push(belfry, &(struct belfry_sum){event->ticket, event->node.first, event->node.count,
                                                 event->chunk, event->sum->data, buffer_release, event->sum});
    } else {
        struct belfry_result result = {.ticket = event->ticket,
                                       .index = event->unit,
                                       .started = event->started,
                                       .seconds = event->seconds,
                                       .tallies = event->tallies,
                                       .tally_count = event->tally_count};
        struct metric_sums sums = eval_counts_to_sums(&event->counts);
        memcpy(result.report, sums.slots, sizeof result.report);
        belfry_done(belfry, &result);
    }
}

static struct plan *make_plan(const struct belfry_job *job, struct error *err)
{
    struct dataset_info info = {.train_samples = job->train_samples,
                                .val_samples = job->val_samples,
                                .fingerprint = job->data_fingerprint,
                                .details = json_loads(job->data_details, 0, NULL)};
    struct plan *plan = plan_from_json(job->options, &info, err);
    json_decref(info.details);
    return plan;
}

static bool has_right_engines(const struct devices *devices, const struct belfry_job *job, bool autotune)
{
    const char *engines = devices_engines(devices);
    if (!*engines) return true; /* CPUs have none. */
    if (*job->engines) return strcmp(engines, job->engines) == 0;
    return autotune != has_prefix(engines, UNTUNED_ENGINES);
}

/* Evaluators take cuDNN's own order of engines, as `belfry eval` does. They are opened first, since the
 * devices that train compute as many towers at once as the remaining memory allows. */
static bool open_evaluators(struct worker *worker, struct error *err)
{
    if (worker->evaluators || !worker->plan->evaluation || !worker->plan->eval_slices) return true;
    worker->evaluators = devices_open(&(struct devices_config){.plan = worker->plan->evaluation,
                                                               .settings = &worker->settings->device,
                                                               .callback = on_device_event,
                                                               .tallies = true,
                                                               .only_evaluates = true,
                                                               .quiet = true},
                                      err);
    return worker->evaluators != NULL;
}

/* GPUs are opened again when the run has settled on other engines than theirs. */
static bool open_devices(struct worker *worker, const struct belfry_job *job, struct error *err)
{
    bool autotune = job->autotune || worker->settings->device.autotune;
    if (worker->devices && has_right_engines(worker->devices, job, autotune)) return true;
    if (worker->devices) log_info("opening the GPUs again, with the run's engines");
    devices_destroy(worker->devices);
    worker->devices = devices_open(&(struct devices_config){.plan = worker->plan,
                                                            .settings = &worker->settings->device,
                                                            .callback = on_device_event,
                                                            .engines = job->engines,
                                                            .autotune = autotune,
                                                            .tallies = worker->plan->eval_slices > 0},
                                   err);
    if (worker->devices && autotune && has_prefix(devices_engines(worker->devices), UNTUNED_ENGINES))
        log_warning("--autotune has no effect, since this run began without it; to tune it from here on, "
                    "restart the chief with --autotune --allow-changes");
    return worker->devices != NULL;
}

static bool prepare(void *context, const struct belfry_job *job, struct belfry_readiness *readiness)
{
    struct worker *worker = context;
    struct error err;
    if (!worker->plan) worker->plan = make_plan(job, &err);
    if (!worker->plan) return driver_refuse(readiness, &err);
    /* If this build would compute something else, the chief refuses it and says why. */
    readiness->layout_digest = worker->plan->layout->digest;
    if (readiness->layout_digest != job->layout_digest) return true;
    if (!open_evaluators(worker, &err) || !open_devices(worker, job, &err))
        return driver_refuse(readiness, &err);
    readiness->devices = devices_count(worker->devices);
    readiness->description = devices_describe(worker->devices);
    readiness->impure = devices_are_mixed(worker->devices);
    readiness->engines = devices_engines(worker->devices);
    return true;
}

int worker_main(const struct settings *settings)
{
    struct error err;
    if (!devices_check(&settings->device, &err)) return log_failure(&err);
    struct worker worker = {.settings = settings};
    driver_process_run(settings, &(struct belfry_driver){.context = &worker,
                                                         .prepare = prepare,
                                                         .start = queue_work,
                                                         .cancel = cancel,
                                                         .check_batch = check_batch,
                                                         .on_weights = preload_weights,
                                                         .on_batch = preload_batch});
}
