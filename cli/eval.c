/* belfry eval: a model's accuracy on labelled images, computed in this process. */
#include <inttypes.h>
#include <math.h>
#include <semaphore.h>

#include "cli/commands.h"
#include "cli/local/guesses.h"
#include "cli/local/inference.h"
#include "cli/local/inputs.h"
#include "cli/local/output.h"
#include "cli/local/prediction_table.h"
#include "common/json_text.h"
#include "common/log.h"
#include "common/util.h"
#include "feeder/loader.h"

enum { PROGRESS_SECONDS = 15 };

struct evaluation {
    const struct plan *plan;
    const struct dataset *dataset;
    struct prediction_table *table;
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

/* A background class counts as it does in the figures: as an answer, and a wrong one. */
static void add_rows(const struct evaluation *evaluation, const struct slice_result *result)
{
    const struct plan *plan = evaluation->plan;
    const struct image_data_info *data_info = dataset_describe(evaluation->dataset);
    const struct split_index *split = &evaluation->dataset->splits[SPLIT_VAL];
    uint32_t outputs = model_head(plan->model)->out.channels, first = plan->model->first_class;
    for (size_t i = 0; i < plan->tower_images && result->labels[i] != LABEL_PADDING; i++) {
        const struct sample *sample = split_sample(split, (size_t)result->slice * plan->tower_images + i);
        struct guess top = {0};
        char number[16];
        const char *prediction = NULL;
        if (result->labels[i] >= 0 && guesses_rank(result->taps[0] + i * outputs, outputs, &top, 1)) {
            snprintf(number, sizeof number, "%u", top.index - first);
            prediction = top.index < first ? "(background)"
                         : top.index - first < data_info->class_count
                             ? data_info->class_names[top.index - first]
                             : number;
        }
        prediction_table_add(evaluation->table, sample_title(split->set, sample).text,
                             sample->label == NO_LABEL ? "" : data_info->class_names[sample->label],
                             prediction, top.probability);
    }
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
    if (evaluation->table->file.stream) add_rows(evaluation, result);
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

static bool print_result(const struct trained *trained, const struct dataset *dataset,
                         const struct eval_counts *total, struct error *err)
{
    struct eval_means means = eval_means(total);
    const struct image_data_info *data_info = dataset_describe(dataset);
    bool all_trained = dataset->trained_in_val == data_info->val_samples;
    if (trained->settings.tool.json) {
        json_t *line = json_pack(
            "{ss sI so sI sI sI sf sf sf sI sI}", "event", "eval", "step",
            (json_int_t)step_of(trained->weights), "split",
            json_from_text(all_trained ? "train" : data_info_val_name(data_info)), "samples",
            (json_int_t)total->samples, "correct1", (json_int_t)total->correct1, "correct5",
            (json_int_t)total->correct5, "loss", means.loss, "top1", means.top1, "top5", means.top5,
            "damaged", (json_int_t)total->damaged, "trained_on", (json_int_t)dataset->trained_in_val);
        if (!line) return error_fail(err, "no memory to print the result; free some");
        json_dumpf(line, stdout, JSON_COMPACT | JSON_REAL_PRECISION(9));
        json_decref(line);
    } else {
        printf("top-1 %.2f%%, top-5 %.2f%%, loss %.4f on %" PRIu64 " images", 100 * means.top1,
               100 * means.top5, means.loss, total->samples);
        if (dataset->trained_in_val > 0) {
            printf(all_trained ? " that the weights were trained on"
                               : ", some of which the weights were trained on");
        } else if (data_info->val_name[0]) {
            fputs(" of the split ", stdout);
            print_text(data_info->val_name);
        }
    }
    putchar('\n');
    if (total->damaged) log_warning("damaged images that were left out: %" PRIu64, total->damaged);
    return true;
}

static bool evaluate(struct trained *trained, struct dataset *dataset, struct prediction_table *table,
                     struct error *err)
{
    const struct image_data_info *data_info = dataset_describe(dataset);
    uint64_t limit = (uint64_t)trained->settings.job.training.eval_samples;
    if (table->file.stream && !dataset->splits[SPLIT_VAL].set)
        return error_usage(err, "synthetic data has no files to list; leave out --out");
    if (!trained_build(trained, data_info, err) ||
        !inference_plan(trained, limit ? MIN_OF(limit, data_info->val_samples) : data_info->val_samples, err))
        return false;
    struct evaluation evaluation = {
        .plan = &trained->plan, .dataset = dataset, .table = table, .reported = monotonic_seconds()};
    evaluation.loader = loader_create(dataset, &trained->plan, &trained->settings, on_batch, err);
    if (!evaluation.loader) return false;
    int head = (int)(model_head(trained->plan.model) - trained->plan.model->layers);
    struct inference inference = {&head, table->file.stream ? 1 : 0, load_slice, add_slice, &evaluation};
    bool ran = inference_run(trained, &inference, err);
    loader_destroy(evaluation.loader);
    if (ran && evaluation.total.samples == 0)
        return error_fail(err, "no image could be read; `belfry data` checks a data set");
    return ran && print_result(trained, dataset, &evaluation.total, err) &&
           prediction_table_finish(table, err);
}

static struct dataset *open_data(const struct trained *trained, struct error *err)
{
    const struct job *job = &trained->settings.job;
    struct eval_request request = {vision_local(&trained->settings)->feeder.split, trained->classes.items,
                                   (uint32_t)vision_of(job)->model.num_classes,
                                   trained->weights->file->metadata};
    struct dataset *dataset =
        trained_require_head(trained, err) ? dataset_open_for_eval(job, &request, err) : NULL;
    if (dataset) dataset_explain(dataset, NULL);
    return dataset;
}

int eval_main(const struct settings *settings)
{
    struct error err;
    if (!vision_of(&settings->job)->data.path[0]) {
        error_usage(&err, "no data is chosen; give --data PATH");
        return log_failure(&err);
    }
    struct prediction_table table = {0};
    struct trained *trained = prediction_table_begin(&table, settings, true, &err)
                                  ? trained_open(settings, vision_of(&settings->job)->model.weights, &err)
                                  : NULL;
    struct dataset *dataset = trained ? open_data(trained, &err) : NULL;
    bool evaluated =
        dataset && output_spare_dataset(settings, dataset, &err) && evaluate(trained, dataset, &table, &err);
    prediction_table_discard(&table);
    dataset_close(dataset);
    trained_close(trained);
    return evaluated ? 0 : log_failure(&err);
}
