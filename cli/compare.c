/* belfry compare: several runs side by side, with the options that tell them apart. */
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/local/output.h"
#include "cli/runs/comparison.h"
#include "cli/runs/comparison_table.h"
#include "common/log.h"

/* A folder that holds no run is reported and passed over, since a shell's pattern may well match one. */
static bool add_runs(json_t *rows, const struct settings *settings)
{
    bool added_all = true;
    for (int i = 0; i < settings->argument_count; i++) {
        struct error err;
        if (comparison_add(rows, settings->arguments[i], &err)) continue;
        log_failure(&err);
        added_all = false;
    }
    return added_all;
}

static bool print_rows(const json_t *rows, bool as_json)
{
    if (!as_json) return json_array_size(rows) == 0 || comparison_print(rows);
    for (size_t i = 0; i < json_array_size(rows); i++) print_json_line(json_array_get(rows, i), 9);
    return true;
}

int compare_main(const struct settings *settings)
{
    struct error err;
    if (settings->argument_count == 0) {
        error_usage(&err, "no run is named; give their folders, as in `belfry compare runs/*`");
        return log_failure(&err);
    }
    json_t *rows = json_array();
    bool added_all = add_runs(rows, settings);
    bool printed = comparison_keep_differences(rows) && print_rows(rows, settings->tool.json);
    json_decref(rows);
    if (printed) return added_all ? 0 : ERROR_FAILED;
    error_fail(&err, "no memory to compare the runs; name fewer");
    return log_failure(&err);
}
