#include "common/settings/settings.h"
#include "common/util.h"

/* clang-format off */
static const struct option options[] = {
    {.name = "tensorboard", .type = OPTION_BOOL, .offset = SETTING(watch.tensorboard), .commands = COMMANDS_WITH_JOB,
     .initial = "true", .help = "write TensorBoard event files into the run folder"},
    {.name = "http", .type = OPTION_TEXT, .offset = SETTING(watch.http), .commands = COMMANDS_IN_CLUSTER | COMMAND_LIBRARY,
     .value_name = "HOST:PORT", .help = "serve /metrics for Prometheus, /healthz and /readyz"},
    {.name = "trace-steps", .type = OPTION_REALS, .offset = SETTING(watch.trace_steps), .commands = COMMANDS_WITH_JOB,
     .count = 2, .min = 1, .max = 1e15, .initial_help = "none", .value_name = "A,B",
     .help = "write steps A to B of all processes to trace.json in the run folder, for Perfetto"},
    {.name = "watch", .type = OPTION_BOOL, .offset = SETTING(watch.watch), .commands = COMMAND_STATUS,
     .help = "print the status every second until the job ends"},
    {.name = "probe", .type = OPTION_TEXT, .offset = SETTING(watch.probe), .commands = COMMAND_STATUS,
     .value_name = "HOST:PORT", .help = "only check /healthz of a process with --http, and exit 0 if it answers"},
};
/* clang-format on */

const struct option_group watch_options = {"Watching", options, COUNT_OF(options)};
