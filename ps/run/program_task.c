/* program_task.c: the task for a job that a program brings. The program's first worker has proposed the whole
 * job, layout included, so this only checks that proposal and compares later ones with it. */
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/console.h"
#include "common/json_text.h"
#include "common/layout/steps.h"
#include "common/net/layout_wire.h"
#include "common/util.h"
#include "ps/run/checkpoint.h"
#include "ps/run/task.h"

struct program {
    struct layout *layout;
    Wire__Dataset *dataset; /* Keeps the proposal. */
};

static void release(void *state)
{
    struct program *program = state;
    layout_destroy(program->layout);
    dataset_free(program->dataset);
    free(program);
}

static bool read_job(struct job *job, const struct dataset_info *data, struct error *err)
{
    if (!data->proposal) return error_fail(err, "a worker has brought no job; run the same build everywhere");
    return job_from_json(job, data->proposal->job, err) && training_check(&job->training, err) &&
           (job->brought ||
            error_fail(err, "a worker has brought a malformed job; run the same build everywhere"));
}

static bool settle(struct settled_job *settled, const struct job *requested, const struct dataset_info *data,
                   struct error *err)
{
    (void)requested;
    if (!read_job(&settled->job, data, err)) return false;
    struct program *program = settled->state = calloc(1, sizeof *program);
    Wire__Dataset holder = WIRE__DATASET__INIT;
    holder.proposal = (Wire__Proposal *)data->proposal;
    if (!program || !(program->dataset = dataset_copy(&holder)))
        return error_fail(err, "no memory to settle the job; free some");
    settled->layout = program->layout = layout_from_wire(data->proposal->layout, err);
    settled->data = (struct dataset_info){data->train_samples, data->val_samples, data->fingerprint, NULL,
                                          program->dataset->proposal};
    const uint64_t numbers[] = {data->train_samples, data->val_samples, data->fingerprint};
    settled->digest = XXH3_64bits_withSeed(numbers, sizeof numbers, job_digest(&settled->job));
    if (settled->layout) settled->digest ^= tables_digest(settled->layout, UINT64_MAX);
    return settled->layout != NULL;
}

static bool admits(const struct settled_job *settled, const struct dataset_info *data, struct error *err)
{
    const struct dataset_info *known = &settled->data;
    struct job *job = malloc(sizeof *job);
    if (!job) return error_fail(err, "the chief has no memory to compare the jobs; free some there");
    char changes[CHANGE_LIST_BYTES] = "";
    bool read = read_job(job, data, err);
    /* Workers that differ in that digest are told of the first weights below, or else of their layout. */
    memcpy(job->training.weights_digest, settled->job.training.weights_digest, OPTION_TEXT_BYTES);
    if (read) job_list_changes(&settled->job, job, changes, sizeof changes);
    free(job);
    if (!read) return false;
    if (*changes)
        return error_fail(
            err, "this worker brings another job than the chief has (%s); give all workers the same options",
            changes);
    if (data->train_samples != known->train_samples || data->val_samples != known->val_samples ||
        data->fingerprint != known->fingerprint)
        return error_fail(err,
                          "this worker has other data than the job's: %" PRIu64 " training and %" PRIu64
                          " validation samples with fingerprint %" PRIx64 ", against %" PRIu64 ", %" PRIu64
                          " and %" PRIx64 "; give it the same",
                          data->train_samples, data->val_samples, data->fingerprint, known->train_samples,
                          known->val_samples, known->fingerprint);
    if (data->proposal->first_weights != known->proposal->first_weights)
        return error_fail(err,
                          "this worker has other first weights or tensors than the job's; build the same "
                          "model in every worker, from a fixed seed");
    struct layout *layout = layout_from_wire(data->proposal->layout, err);
    bool same = layout && (layout->digest == settled->layout->digest ||
                           error_fail(err, "this worker describes other tensors, groups or metrics than the "
                                           "job's; run the same program everywhere"));
    layout_destroy(layout);
    return same;
}

/* The metric that picks the best checkpoint, after a minus sign if its lowest value does. */
static void name_score(const struct layout *layout, char name[METRIC_NAME_BYTES + 1])
{
    const struct metric *metric = layout_score_metric(layout);
    bool falls = !metric->is_score || metric->score_falls;
    snprintf(name, METRIC_NAME_BYTES + 1, "%s%s", falls ? "-" : "", metric->name);
}

static json_t *describe(const struct settled_job *settled)
{
    char score[METRIC_NAME_BYTES + 1];
    name_score(settled->layout, score);
    return json_pack("{ssssss}", "format", "pt", "belfry", BELFRY_VERSION, "best-by", score);
}

static bool evaluates_alike(const struct checkpoint *checkpoint, const struct settled_job *settled)
{
    char score[METRIC_NAME_BYTES + 1];
    name_score(settled->layout, score);
    return strcmp(score, json_string_at(checkpoint->file->metadata, "best-by")) == 0;
}

static const char *model_name(const struct job *job)
{
    (void)job;
    return "a program's model";
}

static void describe_tensors(const struct job *job, char text[TASK_LINE_BYTES])
{
    snprintf(text, TASK_LINE_BYTES, "weights-digest %.16s", job->training.weights_digest);
}

static void introduce(const struct settled_job *settled)
{
    const struct layout *layout = settled->layout;
    size_t weights = 0;
    for (const struct layout_tensor *tensor = layout->tensors; tensor->rule != RULE_REPORT; tensor++)
        weights += tensor->bytes / tensor_type_bytes(tensor->type);
    console_print("Training a program's own model: %zu weights in %u tensors\n", weights,
                  layout->tensor_count - 1);
    if (settled->data.train_samples)
        console_print("  %" PRIu64 " training and %" PRIu64 " validation samples\n",
                      settled->data.train_samples, settled->data.val_samples);
}

static void describe_eval(const struct settled_job *settled, const struct metric_sums *sums,
                          char text[TASK_LINE_BYTES])
{
    const struct layout *layout = settled->layout;
    text[0] = '\0';
    for (const struct metric *metric = layout->metrics; metric < layout->metrics + layout->metric_count;
         metric++)
        if (metric->phase == PHASE_EVALUATION)
            append_text(text, TASK_LINE_BYTES, "%s%s %.4g", *text ? ", " : "", metric->name,
                        metric_value(metric, sums));
}

const struct task program_task = {.samples = "samples",
                                  .speed_unit = "samples/s",
                                  .settle = settle,
                                  .release = release,
                                  .admits = admits,
                                  .describe = describe,
                                  .evaluates_alike = evaluates_alike,
                                  .model_name = model_name,
                                  .describe_tensors = describe_tensors,
                                  .introduce = introduce,
                                  .describe_eval = describe_eval};
