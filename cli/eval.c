/* belfry eval: a model's accuracy on labelled images, computed in this process. */
#include <inttypes.h>
#include <math.h>
#include <semaphore.h>

#include "cli/commands.h"
#include "cli/local/inference.h"
#include "common/log.h"
#include "common/util.h"
#include "feeder/loader.h"

enum { PROGRESS_SECONDS = 15 };

struct evaluation {
    const struct plan *plan;
    struct loader *loader;
    struct eval_counts total;
    double reported; /* When. */
};

struct request {
    sem_t answered;
    struct buffer *batch;
    struct error *err;
};

static void on_batch(void *context, struct buffer *batch, const struct error *err)
{
    struct request *request = context;
    request->batch = batch;
    if (!batch) *request->err = *err;
    sem_post(&request->answered);
}

static struct buffer *load_slice(void *context, uint32_t slice, struct error *err)
{
    const struct evaluation *evaluation = context;
    struct request request = {.err = err};
    sem_init(&request.answered, 0, 0);
    if (loader_request(evaluation->loader, (struct batch_key){SPLIT_VAL, 0, slice}, NULL, &request, err))
        while (sem_wait(&request.answered) != 0) continue;
    sem_destroy(&request.answered);
    return request.batch;
}

static bool add_slice(void *context, const struct slice_result *result, struct error *err)
{
    struct evaluation *evaluation = context;
    struct eval_counts *total = &evaluation->total;
    total->samples += result->counts.samples;
    total->correct1 += result->counts.correct1;
    total->correct5 += result->counts.correct5;
    total->damaged += result->counts.damaged;
    total->loss_sum += result->counts.loss_sum;
    if (monotonic_seconds() >= evaluation->reported + PROGRESS_SECONDS) {
        evaluation->reported = monotonic_seconds();
        log_info("%" PRIu64 " of %" PRIu64 " images", total->samples + total->damaged,
                 evaluation->plan->eval_samples);
    }
    return isfinite(total->loss_sum) ||
           error_fail(err,
                      "the model's outputs are not finite; check the weights, --mean, --std and --precision");
}

/* A checkpoint says after which step it was written. */
static uint64_t step_of(const struct weights *weights)
{
    const char *step = json_string_value(json_object_get(weights->file->metadata, "step"));
    return step ? strtoull(step, NULL, 10) : 0;
}

static bool print_result(const struct trained *trained, const struct eval_counts *total, struct error *err)
{
    if (total->samples == 0)
        return error_fail(err, "no image could be read; `belfry data` checks a data set");
    struct eval_means means = eval_means(total);
    if (trained->settings.tool.json)
        printf("{\"event\":\"eval\",\"step\":%" PRIu64 ",\"samples\":%" PRIu64 ",\"correct1\":%" PRIu64
               ",\"correct5\":%" PRIu64 ",\"loss\":%.9g,\"top1\":%.9g,\"top5\":%.9g,\"damaged\":%" PRIu64
               "}\n",
               step_of(trained->weights), total->samples, total->correct1, total->correct5, means.loss,
               means.top1, means.top5, total->damaged);
    else
        printf("top-1 %.2f%%, top-5 %.2f%%, loss %.4f on %" PRIu64 " images\n", 100 * means.top1,
               100 * means.top5, means.loss, total->samples);
    if (total->damaged) log_warning("damaged images that were left out: %" PRIu64, total->damaged);
    return true;
}

static bool evaluate(struct trained *trained, struct dataset *dataset, struct error *err)
{
    const struct data_facts *facts = dataset_facts(dataset);
    uint64_t limit = (uint64_t)trained->settings.job.training.eval_samples;
    if (!trained_build(trained, facts, err) ||
        !inference_plan(trained, limit ? MIN_OF(limit, facts->val_samples) : facts->val_samples, err))
        return false;
    struct evaluation evaluation = {.plan = &trained->plan, .reported = monotonic_seconds()};
    evaluation.loader = loader_create(dataset, &trained->plan, &trained->settings, on_batch, err);
    if (!evaluation.loader) return false;
    struct inference inference = {.produce = load_slice, .consume = add_slice, .context = &evaluation};
    bool ran = inference_run(trained, &inference, err);
    loader_destroy(evaluation.loader);
    return ran && print_result(trained, &evaluation.total, err);
}

int eval_main(const struct settings *settings)
{
    struct error err;
    if (!settings->job.data.path[0]) {
        error_usage(&err, "no data is chosen; give --data PATH");
        return log_failure(&err);
    }
    struct trained *trained = trained_open(settings, settings->job.model.weights, &err);
    if (!trained) return log_failure(&err);
    const struct job *job = &trained->settings.job;
    struct dataset *dataset =
        trained_require_head(trained, &err)
            ? dataset_open_for_eval(job, NULL, trained->classes.items, (uint32_t)job->model.num_classes, &err)
            : NULL;
    if (dataset) dataset_explain(dataset, NULL);
    bool evaluated = dataset && evaluate(trained, dataset, &err);
    dataset_close(dataset);
    trained_close(trained);
    return evaluated ? 0 : log_failure(&err);
}
