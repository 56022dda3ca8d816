#include "cli/runs/summary.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "cli/runs/status_file.h"
#include "common/durable_file.h"
#include "common/json_text.h"
#include "common/util.h"
#include "feeder/data/paths.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/side_files.h"

double number_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (json_is_string(value)) return strtod(json_string_value(value), NULL);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory to read the run's log; free some");
}

/* Takes the file's metadata if it is a run's, and of a later step than `*newest`. */
static void offer_weights(struct run_summary *summary, const char *path, uint64_t *newest)
{
    struct checkpoint_header header;
    if (checkpoint_peek(path, &header, &(struct error){0}) != FILE_VALID ||
        (summary->metadata && header.step <= *newest))
        return;
    json_t *metadata = safetensors_peek_metadata(path);
    if (!metadata) return;
    json_decref(summary->metadata);
    summary->metadata = metadata;
    summary->origin = header.history.origin;
    summary->finished = header.finished;
    *newest = header.step;
}

/* A chief at work may prune a checkpoint at any moment, so one that does not open is passed over. */
static bool read_metadata(struct run_summary *summary, const char *folder, struct error *err)
{
    char path[PATH_MAX];
    uint64_t newest = 0;
    model_path_in(folder, path);
    offer_weights(summary, path, &newest);
    struct step_list list;
    if (!checkpoint_files_store(folder).list(folder, &list, err)) return false;
    for (size_t i = list.count; i-- > 0 && list.steps[i] > newest;) {
        checkpoint_path_in(folder, list.steps[i], path);
        offer_weights(summary, path, &newest);
    }
    free(list.steps);
    return true;
}

/* For `step` records, of which a run may have a million: parsing each in full would take seconds. `key` comes
 * with its quotes and its colon. */
static double scan_number(const char *line, const char *key)
{
    const char *found = strstr(line, key);
    if (!found) return NAN;
    char *end = NULL;
    double value = strtod(found + strlen(key), &end);
    return end > found + strlen(key) && isfinite(value) ? value : NAN;
}

struct log_reader {
    struct run_summary *summary;
    double last_time;
    VECTOR(double) evaluation_seconds;
};

static bool read_record(struct log_reader *reader, const char *line)
{
    struct run_summary *summary = reader->summary;
    double time = scan_number(line, "\"time\":"), since_last = time - reader->last_time;
    double step = scan_number(line, "\"step\":"), epoch = scan_number(line, "\"epoch\":");
    if (!(step >= 0 && step < 0x1p63 && epoch >= 0)) return true;
    reader->last_time = time;
    if (has_prefix(line, "{\"event\":\"eval\"")) {
        json_t *record = json_loads(line, 0, NULL);
        return !record || (json_array_append_new(summary->evaluations, record) == 0 &&
                           VECTOR_PUSH(&reader->evaluation_seconds, fmax(since_last, 0)));
    }
    if (!has_prefix(line, "{\"event\":\"step\"") && !has_prefix(line, "{\"event\":\"skip\"")) return true;
    summary->peak_rate = fmax(summary->peak_rate, scan_number(line, "\"lr\":"));
    summary->seconds += fmax(scan_number(line, "\"seconds\":"), 0);
    return VECTOR_PUSH(&summary->steps,
                       (struct training_step){(uint64_t)step, epoch, scan_number(line, "\"loss\":"),
                                              scan_number(line, "\"accuracy\":")});
}

/* The log has only the time since the record before an evaluation, which after a restart includes the pause.
 * So every evaluation counts with the median. */
static double evaluations_seconds(double *seconds, size_t count)
{
    if (count == 0) return 0;
    sort_doubles(seconds, count);
    return (double)count * seconds[(count - 1) / 2];
}

static bool read_log(struct run_summary *summary, const char *folder, struct error *err)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/" METRICS_FILE, folder);
    FILE *log = fopen(path, "rbe");
    if (!log && errno != ENOENT) return error_reading(err, path, errno);
    if (!log) return summary->metadata || error_usage(err, "%s holds no run; name a run's --dir", folder);
    struct log_reader reader = {.summary = summary, .last_time = NAN};
    char *line = NULL;
    size_t capacity = 0;
    bool read = true;
    for (ssize_t length; read && (length = getline(&line, &capacity, log)) > 0 && line[length - 1] == '\n';)
        read = read_record(&reader, line) || no_memory(err);
    if (read && ferror(log)) read = error_reading(err, path, errno);
    summary->seconds += evaluations_seconds(reader.evaluation_seconds.items, reader.evaluation_seconds.count);
    free(reader.evaluation_seconds.items);
    free(line);
    fclose(log);
    return read;
}

static void choose_score(struct run_summary *summary)
{
    static const char *const usual[] = {"top1", "mean_average_precision"};
    /* The user's choice, or else a program's, which has a minus sign if it falls. */
    const char *name = json_string_at(summary->metadata, "best-metric");
    if (!name[0]) name = json_string_at(summary->metadata, "best-by");
    for (size_t i = 0; !name[0] && i < COUNT_OF(usual); i++)
        if (json_object_get(run_last_evaluation(summary), usual[i])) name = usual[i];
    copy_text(summary->score, sizeof summary->score, name[0] ? name + (name[0] == '-') : LOSS_METRIC);
    summary->score_falls = name[0] == '-' || strcmp(summary->score, LOSS_METRIC) == 0;
}

bool run_summary_read(struct run_summary *summary, const char *folder, struct error *err)
{
    *summary = (struct run_summary){.evaluations = json_array()};
    if (!summary->evaluations) return no_memory(err);
    if (!path_is_folder(folder)) return error_usage(err, "%s is no folder; name a run's --dir", folder);
    if (!read_metadata(summary, folder, err) || !read_log(summary, folder, err)) return false;
    summary->status = status_file_read(folder, &(struct error){0});
    /* A finished run that has been made longer may have no new checkpoint yet. */
    size_t count = summary->steps.count;
    if (count && (double)summary->steps.items[count - 1].step > number_at(summary->metadata, "step"))
        summary->finished = false;
    choose_score(summary);
    return true;
}

void run_summary_free(struct run_summary *summary)
{
    json_decref(summary->metadata);
    json_decref(summary->status);
    json_decref(summary->evaluations);
    free(summary->steps.items);
    *summary = (struct run_summary){0};
}

/* Older records lack some of these keys. */
static bool are_on_same_data(const json_t *one, const json_t *other)
{
    static const char *const keys[] = {"split", "data_fingerprint"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *first = json_string_at(one, keys[i]), *second = json_string_at(other, keys[i]);
        if (first[0] && second[0] && strcmp(first, second) != 0) return false;
    }
    double images = number_at(one, "samples") + number_at(one, "damaged"),
           other_images = number_at(other, "samples") + number_at(other, "damaged");
    return isnan(images) || isnan(other_images) || images == other_images;
}

void run_keep_comparable(struct run_summary *summary, double step)
{
    json_t *all = summary->evaluations;
    size_t count = json_array_size(all), first = 0;
    if (count == 0) return;
    while (first + 1 < count && number_at(json_array_get(all, first), "step") < step) first++;
    const json_t *own = json_array_get(all, first);
    size_t end = first + 1;
    while (end < count && are_on_same_data(own, json_array_get(all, end))) end++;
    while (first > 0 && are_on_same_data(own, json_array_get(all, first - 1))) first--;
    summary->left_out = count - (end - first);
    while (count > end) json_array_remove(all, --count);
    while (first > 0) json_array_remove(all, --first);
}

const json_t *run_best_evaluation(const struct run_summary *summary)
{
    /* A run may have forgotten an earlier best, as when its data changed. */
    for (size_t i = json_array_size(summary->evaluations); i-- > 0;)
        if (json_is_true(json_object_get(json_array_get(summary->evaluations, i), "best")))
            return json_array_get(summary->evaluations, i);
    /* A test split picks none unless the run was told to. */
    if (strcmp(json_string_at(run_last_evaluation(summary), "split"), "test") == 0) return NULL;
    const json_t *best = NULL;
    double highest = -INFINITY;
    for (size_t i = 0; i < json_array_size(summary->evaluations); i++) {
        const json_t *record = json_array_get(summary->evaluations, i);
        double score = number_at(record, summary->score) * (summary->score_falls ? -1 : 1);
        if (!(score > highest)) continue;
        highest = score;
        best = record;
    }
    return best;
}

const json_t *run_last_evaluation(const struct run_summary *summary)
{
    size_t count = json_array_size(summary->evaluations);
    return count ? json_array_get(summary->evaluations, count - 1) : NULL;
}

json_t *job_options_in(const json_t *metadata)
{
    const char *recorded = json_string_at(metadata, "job");
    struct job *job = malloc(sizeof *job);
    char *text = job && job_from_json(job, recorded, &(struct error){0}) ? job_to_json(job) : NULL;
    /* A later build's job, which this one cannot complete, is taken as it stands. */
    json_t *options = json_loads(text ? text : recorded, 0, NULL);
    free(text);
    free(job);
    if (json_is_object(options)) return options;
    json_decref(options);
    return NULL;
}

bool has_binary_loss(const json_t *metadata)
{
    json_t *job = json_loads(json_string_at(metadata, "job"), 0, NULL);
    bool binary = strcmp(json_string_at(job, "loss"), "bce") == 0;
    json_decref(job);
    return binary;
}
