/* A sweep's few options are columns beside the results. Many get a table of their own, with a row for each.
 */
#include "cli/runs/comparison_table.h"

#include <math.h>

#include "cli/local/text_table.h"
#include "cli/runs/summary.h"
#include "common/json_text.h"
#include "common/util.h"
#include "feeder/data/words.h"
#include "ps/report/display.h"

enum { MAX_OPTION_COLUMNS = 4 };

/* The built-in task's metrics, but for the loss. A program's may be anything. */
static bool is_fraction(const char *metric)
{
    return is_one_of(metric, "top1 top5 accuracy balanced_accuracy mean_average_precision");
}

static bool agree(const json_t *rows, const char *key)
{
    const json_t *first = NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *value = json_object_get(json_array_get(rows, i), key);
        if (json_is_null(value)) continue;
        if (first && !json_equal(first, value)) return false;
        first = value;
    }
    return true;
}

/* An object whose keys are the options of any row. */
static json_t *all_options(const json_t *rows)
{
    json_t *names = json_object();
    for (size_t i = 0; names && i < json_array_size(rows); i++)
        json_object_update_missing(names, json_object_get(json_array_get(rows, i), "options"));
    return names;
}

static void add_option(struct text_table *table, const json_t *row, const char *name)
{
    const char *value = json_string_value(json_object_get(json_object_get(row, "options"), name));
    text_table_add(table, "%s", !value ? "-" : value[0] ? value : "none");
}

static void add_score(struct text_table *table, const json_t *row, const char *which)
{
    double value = number_at(json_object_get(row, which), "value");
    if (isnan(value))
        text_table_add(table, "-");
    else if (is_fraction(json_string_at(row, "metric")))
        text_table_add(table, "%.2f%%", 100 * value);
    else
        text_table_add(table, "%#.4g", value);
}

static void add_results(struct text_table *table, const json_t *row)
{
    const char *metric = json_string_at(row, "metric"), *state = json_string_at(row, "state");
    text_table_add(table, "%s", metric[0] ? metric : "-");
    add_score(table, row, "best");
    double epoch = number_at(json_object_get(row, "best"), "epoch");
    text_table_add(table, isnan(epoch) ? "-" : "%g", rounded_epoch(epoch));
    add_score(table, row, "last");
    text_table_add(table, "%g", rounded_epoch(number_at(row, "epoch")));
    char time[DURATION_BYTES];
    format_duration(time, number_at(row, "seconds"));
    text_table_add(table, "%s", time);
    double part = number_at(row, "step") / number_at(row, "total_steps");
    if (strcmp(state, "done") == 0 || !isfinite(part))
        text_table_add(table, "%s", state);
    else
        text_table_add(table, "%s at %.0f%%", state, floor(100 * part));
}

/* `options` may be NULL. */
static bool print_results(const json_t *rows, json_t *options)
{
    static const char *const headings[] = {"metric", "best", "at epoch", "last", "epochs", "time", "state"};
    struct text_table table = {.columns = 1 + json_object_size(options) + COUNT_OF(headings)};
    text_table_add(&table, "run");
    for (void *at = json_object_iter(options); at; at = json_object_iter_next(options, at))
        text_table_add(&table, "%s", json_object_iter_key(at));
    for (size_t i = 0; i < COUNT_OF(headings); i++) text_table_add(&table, "%s", headings[i]);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        text_table_add(&table, "%s", json_string_at(row, "run"));
        for (void *at = json_object_iter(options); at; at = json_object_iter_next(options, at))
            add_option(&table, row, json_object_iter_key(at));
        add_results(&table, row);
    }
    return text_table_print(&table);
}

static bool print_options(const json_t *rows, json_t *options)
{
    size_t count = json_array_size(rows);
    struct text_table table = {.columns = 1 + count};
    text_table_add(&table, "option");
    for (size_t i = 0; i < count; i++)
        text_table_add(&table, "%s", json_string_at(json_array_get(rows, i), "run"));
    for (void *at = json_object_iter(options); at; at = json_object_iter_next(options, at)) {
        text_table_add(&table, "%s", json_object_iter_key(at));
        for (size_t i = 0; i < count; i++)
            add_option(&table, json_array_get(rows, i), json_object_iter_key(at));
    }
    putchar('\n');
    return text_table_print(&table);
}

bool comparison_print(const json_t *rows)
{
    json_t *options = all_options(rows);
    bool fit = json_object_size(options) <= MAX_OPTION_COLUMNS;
    bool printed =
        options && print_results(rows, fit ? options : NULL) && (fit || print_options(rows, options));
    json_decref(options);
    if (printed && (!agree(rows, "data_fingerprint") || !agree(rows, "samples")))
        puts("\nThese runs may have been evaluated on different images, so compare their figures with care.");
    return printed;
}
