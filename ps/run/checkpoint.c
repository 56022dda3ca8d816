/* What a checkpoint says about its job: the metadata, written and read back. */
#include "ps/run/checkpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/durable_file.h"
#include "common/json_text.h"
#include "common/util.h"
#include "ps/optimizer/learning_rate.h"
#include "ps/run/schedule.h"
#include "ps/run/state_source.h"

struct counter {
    const char *key;
    enum { COUNT, REAL } type;
    size_t offset; /* In struct checkpoint. */
};

#define AT(member) offsetof(struct checkpoint, member)
static const struct counter counters[] = {
    {"step", COUNT, AT(progress.step)},
    {"total-steps", COUNT, AT(total_steps)},
    {"updates", COUNT, AT(progress.updates)},
    {"skipped-in-a-row", COUNT, AT(progress.skipped_in_a_row)},
    {"loss-scale", REAL, AT(progress.loss_scale)},
    {"steps-at-loss-scale", COUNT, AT(progress.steps_at_loss_scale)},
    {"evaluated-step", COUNT, AT(progress.evaluated_step)},
    {"best-step", COUNT, AT(progress.best_step)},
    {"best-accuracy", REAL, AT(progress.best_score)},
    {"train-samples", COUNT, AT(data.train_samples)},
    {"val-samples", COUNT, AT(data.val_samples)},
    {"data-fingerprint", COUNT, AT(data.fingerprint)},
};

static json_t *format_sums(const struct metric_sums *sums)
{
    char text[METRIC_SLOTS * 32] = "";
    for (size_t i = 0; i < METRIC_SLOTS; i++)
        append_text(text, sizeof text, "%s%.17g", i ? " " : "", sums->slots[i]);
    return json_string(text);
}

/* Those that the text lacks are 0. */
static struct metric_sums parse_sums(const char *text)
{
    struct metric_sums sums;
    char *end = NULL;
    for (size_t i = 0; i < METRIC_SLOTS; i++, text = end) sums.slots[i] = strtod(text, &end);
    return sums;
}

/* Checkpoints of 0.1.0 lack these keys, so readers must not require them. Nonzero when memory is short. */
static int describe_evaluations(json_t *metadata, const struct settled_job *settled,
                                const struct progress *progress)
{
    int failed = json_object_set_new(metadata, "training-sums", format_sums(&progress->trained));
    failed |= json_object_set_new(metadata, "evals-since-best",
                                  json_sprintf("%" PRIu64, progress->evals_since_best));
    if (settled->layout->recomputed_batches > 0 && progress->evaluated_step < progress->step)
        failed |= json_object_set_new(metadata, NOT_RECOMPUTED_KEY, json_string("1"));
    if (progress->out_of_patience)
        failed |= json_object_set_new(metadata, "out-of-patience", json_string("1"));
    if (settled->best_metric && settled->best_metric != layout_score_metric(settled->layout))
        failed |= json_object_set_new(metadata, "best-metric", json_string(settled->best_metric->name));
    return failed;
}

static json_t *describe(const struct settled_job *settled, const char *defaults, struct run_history history,
                        const struct snapshot *snapshot)
{
    const struct progress *progress = &snapshot->progress;
    const struct checkpoint values = {
        .data = settled->data, .progress = *progress, .total_steps = settled->layout->total_steps};
    json_t *metadata = settled->task->describe(settled);
    char *job = job_to_json(&settled->job);
    int failed = json_object_set_new(metadata, "checkpoint-format", json_sprintf("%d", CHECKPOINT_FORMAT));
    failed |= json_object_set_new(metadata, "job", json_string(job));
    failed |= json_object_set_new(metadata, "target-reached", json_sprintf("%d", progress->target_reached));
    failed |= describe_evaluations(metadata, settled, progress);
    failed |= json_object_set_new(metadata, "defaults", json_string(defaults));
    failed |= json_object_set_new(metadata, "origin", json_sprintf("%" PRIu64, history.origin));
    if (history.changed_step)
        failed |=
            json_object_set_new(metadata, "changed-step", json_sprintf("%" PRIu64, history.changed_step));
    char turns[TURNS_TEXT_BYTES];
    history_format_turns(&history, turns);
    if (*turns) failed |= json_object_set_new(metadata, "turns", json_string(turns));
    if (history.steering)
        failed |= json_object_set_new(metadata, "steering", json_sprintf("%" PRIu64, history.steering));
    uint64_t tables = tables_digest(settled->layout, progress->step);
    if (tables) failed |= json_object_set_new(metadata, "tables", json_sprintf("%" PRIu64, tables));
    if (snapshot->engines[0])
        failed |= json_object_set_new(metadata, "engines", json_string(snapshot->engines));
    free(job);
    for (const struct counter *counter = counters; counter < counters + COUNT_OF(counters); counter++) {
        const void *field = (const char *)&values + counter->offset;
        json_t *text = counter->type == REAL ? json_sprintf("%.17g", *(const double *)field)
                                             : json_sprintf("%" PRIu64, *(const uint64_t *)field);
        failed |= json_object_set_new(metadata, counter->key, text);
    }
    if (!failed) return metadata;
    json_decref(metadata);
    return NULL;
}

struct state_writer *checkpoint_begin(const struct durable_file *file, const struct settled_job *settled,
                                      const char *defaults, struct run_history history,
                                      const struct snapshot *snapshot, enum checkpoint_content content,
                                      struct error *err)
{
    return state_writer_create(file, settled, snapshot->progress.updates, content,
                               describe(settled, defaults, history, snapshot), err);
}

static uint64_t count_of(const json_t *metadata, const char *key)
{
    return strtoull(json_string_at(metadata, key), NULL, 10);
}

/* A file that states no origin counts as the beginning of its run. */
static uint64_t origin_of(const json_t *metadata)
{
    if (json_object_get(metadata, "origin")) return count_of(metadata, "origin");
    const char *job = json_string_at(metadata, "job");
    return XXH3_64bits_withSeed(job, strlen(job), count_of(metadata, "data-fingerprint"));
}

static struct run_history history_of(const json_t *metadata)
{
    struct run_history history = {.origin = origin_of(metadata),
                                  .changed_step = count_of(metadata, "changed-step"),
                                  .steering = count_of(metadata, "steering")};
    history_parse_turns(&history, json_string_at(metadata, "turns"));
    return history;
}

static bool read_counters(struct checkpoint *checkpoint)
{
    const json_t *metadata = checkpoint->file->metadata;
    for (const struct counter *counter = counters; counter < counters + COUNT_OF(counters); counter++) {
        void *field = (char *)checkpoint + counter->offset;
        if (!json_string_at(metadata, counter->key)[0]) return false;
        if (counter->type == REAL)
            *(double *)field = strtod(json_string_at(metadata, counter->key), NULL);
        else
            *(uint64_t *)field = count_of(metadata, counter->key);
    }
    checkpoint->history = history_of(metadata);
    checkpoint->tables = count_of(metadata, "tables");
    checkpoint->data.details = checkpoint->file->metadata;
    struct progress *progress = &checkpoint->progress;
    progress->target_reached = count_of(metadata, "target-reached") != 0;
    progress->out_of_patience = count_of(metadata, "out-of-patience") != 0;
    progress->evals_since_best = count_of(metadata, "evals-since-best");
    progress->trained = parse_sums(json_string_at(metadata, "training-sums"));
    return progress_is_valid(progress);
}

static bool read_metadata(struct checkpoint *checkpoint, bool *damaged, struct error *err)
{
    const json_t *metadata = checkpoint->file->metadata;
    uint64_t format = count_of(metadata, "checkpoint-format");
    *damaged = format <= CHECKPOINT_FORMAT;
    if (!*damaged)
        return error_usage(err, "it has format %" PRIu64 ", and this build reads %d; use the newer build",
                           format, CHECKPOINT_FORMAT);
    if (!safetensors_checksum_holds(checkpoint->file)) return error_fail(err, "its checksum does not match");
    if (format == 0 || !read_counters(checkpoint)) return error_fail(err, "it lacks a checkpoint's metadata");
    *damaged = false;
    return job_from_json(&checkpoint->job, json_string_at(metadata, "job"), err);
}

struct checkpoint *checkpoint_from_file(struct tensor_file *file, bool *damaged, struct error *err)
{
    *damaged = false;
    struct checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) {
        tensor_file_close(file);
        error_fail(err, "no memory to read it; free some");
        return NULL;
    }
    checkpoint->file = file;
    if (read_metadata(checkpoint, damaged, err)) return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

enum file_state checkpoint_peek(const char *path, struct checkpoint_header *header, struct error *err)
{
    struct stat status;
    *header = (struct checkpoint_header){0};
    if (stat(path, &status) != 0) {
        bool absent = errno == ENOENT;
        error_reading(err, path, errno);
        return absent ? FILE_ABSENT : FILE_UNREADABLE;
    }
    json_t *metadata = S_ISREG(status.st_mode) ? safetensors_peek_metadata(path) : json_object();
    if (!metadata && errno) {
        error_reading(err, path, errno);
        return FILE_UNREADABLE;
    }
    if (!metadata) {
        error_fail(err, "%s: it has no safetensors header", path);
        return FILE_DAMAGED;
    }
    /* Either key will do, since damage may have hit the other. */
    bool ours =
        json_object_get(metadata, "checkpoint-format") || json_object_get(metadata, "data-fingerprint");
    if (ours)
        *header = (struct checkpoint_header){
            history_of(metadata), count_of(metadata, "step"), count_of(metadata, "best-step"),
            count_of(metadata, "step") >= count_of(metadata, "total-steps") ||
                count_of(metadata, "target-reached") || count_of(metadata, "out-of-patience"),
            (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec * 1e-9};
    else
        error_usage(err, "%s was not written by a run", path);
    json_decref(metadata);
    return ours ? FILE_VALID : FILE_FOREIGN;
}

enum file_state checkpoint_open(const char *path, struct checkpoint **checkpoint, struct error *err)
{
    *checkpoint = NULL;
    enum file_state state = checkpoint_peek(path, &(struct checkpoint_header){0}, err);
    if (state != FILE_VALID) return state;
    struct tensor_file *file = safetensors_scan(path, err);
    if (!file) return errno == 0 ? FILE_DAMAGED : FILE_UNREADABLE;
    bool damaged = false;
    *checkpoint = checkpoint_from_file(file, &damaged, err);
    if (*checkpoint) return FILE_VALID;
    error_prefix(err, "%s", path);
    return damaged ? FILE_DAMAGED : FILE_UNREADABLE;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    if (!checkpoint) return;
    tensor_file_close(checkpoint->file);
    free(checkpoint);
}

const char *checkpoint_defaults(const struct checkpoint *checkpoint)
{
    const char *recorded = json_string_at(checkpoint->file->metadata, "defaults");
    return *recorded ? recorded : "{}";
}

/* A finished job's model can stand in for its checkpoint, though it lacks the tensors that only training
 * needs. */
static bool has_needed_tensors(const struct checkpoint *checkpoint, const struct settled_job *settled)
{
    bool finished = schedule_finished(settled->layout, &checkpoint->progress);
    for (const struct layout_tensor *tensor = settled->layout->tensors; tensor->rule != RULE_REPORT;
         tensor++) {
        bool left_out =
            finished && tensor->checkpoint_only && !tensor_file_find(checkpoint->file, tensor->name);
        if (!left_out && !file_has_weights(checkpoint->file, tensor)) return false;
    }
    return true;
}

static bool check_tensors(const struct checkpoint *checkpoint, const struct settled_job *settled,
                          struct error *err)
{
    const struct task *task = settled->task;
    bool same_task = checkpoint->job.brought == settled->job.brought;
    if (same_task && strcmp(task->model_name(&checkpoint->job), task->model_name(&settled->job)) == 0 &&
        has_needed_tensors(checkpoint, settled))
        return true;
    char old[TASK_LINE_BYTES] = "of another kind of job", new[TASK_LINE_BYTES];
    if (same_task) task->describe_tensors(&checkpoint->job, old);
    task->describe_tensors(&settled->job, new);
    return error_usage(
        err,
        "its tensors (%.200s) do not fit the job's (%.200s); choose another --dir, or start again with "
        "--overwrite",
        old, new);
}

struct snapshot *checkpoint_restore(const struct checkpoint *checkpoint, const struct settled_job *settled,
                                    struct error *err)
{
    return check_tensors(checkpoint, settled, err)
               ? snapshot_of_file(checkpoint->file, settled, checkpoint->progress, err)
               : NULL;
}
