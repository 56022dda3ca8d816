#include "cli/runs/comparison.h"

#include <math.h>

#include "cli/runs/status_file.h"
#include "cli/runs/summary.h"
#include "common/json_text.h"
#include "common/util.h"

static const char *state_of(const struct run_summary *run)
{
    const char *said = json_string_at(run->status, "state");
    if (run->finished) return "done";
    if (strcmp(said, "failed") == 0) return "failed";
    return run->status && status_is_live(run->status) ? "running" : "stopped";
}

static json_t *describe_evaluation(const struct run_summary *run, const json_t *record)
{
    if (!record) return json_null();
    return json_pack("{so sO? so}", "value", json_from_real(number_at(record, run->score)), "step",
                     json_object_get(record, "step"), "epoch", json_from_real(number_at(record, "epoch")));
}

/* A program brings its rates as a table, which only the log shows. */
static json_t *describe_options(const struct run_summary *run)
{
    json_t *options = job_options_in(run->metadata);
    if (!options) return json_object();
    if (json_object_del(options, "task") != 0) return options;
    json_object_del(options, "program-code"); /* A hash, which any argument of the script changes. */
    json_object_set_new(options, "model", json_string("program"));
    json_object_set_new(options, "lr", json_sprintf("%.6g", run->peak_rate));
    return options;
}

static json_t *describe_run(const struct run_summary *run, const char *folder)
{
    struct training_step last = {.epoch = 0};
    if (run->steps.count) last = run->steps.items[run->steps.count - 1];
    const json_t *evaluation = run_last_evaluation(run);
    double total_steps = number_at(run->status, "total_steps");
    if (isnan(total_steps)) total_steps = number_at(run->metadata, "total-steps");
    return json_pack(
        "{so ss sI so sf so ss? so so sO? sO? so}", "run", json_from_text(folder), "state", state_of(run),
        "step", (json_int_t)last.step, "total_steps",
        total_steps >= 0 && total_steps < 0x1p63 ? json_integer((json_int_t)total_steps) : json_null(),
        "epoch", last.epoch, "seconds", json_from_real(run->seconds), "metric",
        evaluation ? run->score : NULL, "best", describe_evaluation(run, run_best_evaluation(run)), "last",
        describe_evaluation(run, evaluation), "samples", json_object_get(evaluation, "samples"),
        "data_fingerprint", json_object_get(run->metadata, "data-fingerprint"), "options",
        describe_options(run));
}

bool comparison_add(json_t *rows, const char *folder, struct error *err)
{
    struct run_summary run;
    bool read = run_summary_read(&run, folder, err);
    if (read) run_keep_comparable(&run, INFINITY);
    bool added = read && (json_array_append_new(rows, describe_run(&run, folder)) == 0 ||
                          error_fail(err, "no memory to compare %s; name fewer runs", folder));
    run_summary_free(&run);
    return added;
}

static json_t *options_at(const json_t *rows, size_t index)
{
    return json_object_get(json_array_get(rows, index), "options");
}

/* Returns an object whose keys are the options that differ. NULL when memory is short. */
static json_t *find_differences(const json_t *rows)
{
    json_t *first = json_object(), *differing = json_object();
    int failed = !first || !differing;
    for (size_t i = 0; !failed && i < json_array_size(rows); i++) {
        const char *name = NULL;
        json_t *value = NULL;
        json_object_foreach(options_at(rows, i), name, value)
        {
            const json_t *earlier = json_object_get(first, name);
            if (!earlier || !json_equal(earlier, value))
                failed |= json_object_set(earlier ? differing : first, name, value);
        }
    }
    json_decref(first);
    if (!failed) return differing;
    json_decref(differing);
    return NULL;
}

bool comparison_keep_differences(json_t *rows)
{
    json_t *differing = find_differences(rows);
    if (!differing) return false;
    /* The digest says nothing more where the paths or the networks differ. */
    if (json_object_get(differing, "weights") || json_object_get(differing, "model"))
        json_object_del(differing, "weights-digest");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = NULL;
        json_t *options = options_at(rows, i), *value = NULL;
        void *next = NULL;
        json_object_foreach_safe(options, next, name, value)
        {
            if (!json_object_get(differing, name)) json_object_del(options, name);
        }
    }
    json_decref(differing);
    return true;
}
