#include "common/settings/settings.h"
#include "common/util.h"

#define RUN(member) .offset = SETTING(run.member), .commands = COMMANDS_WITH_JOB

/* clang-format off */
static const struct option recipe[] = {
    {.name = "recipe", .type = OPTION_TEXT, .offset = SETTING(run.recipe), .value_name = "NAME|FILE",
     .commands = COMMANDS_WITH_JOB | COMMAND_EVAL | COMMAND_PREDICT | COMMAND_INSPECT | COMMAND_DATA | COMMAND_BENCH,
     .help = "options from a YAML file, or from one that `belfry recipes` lists; flags and variables override it"},
};

static const struct option run[] = {
    {.name = "dir", .type = OPTION_TEXT, RUN(dir), .initial_help = "runs/MODEL-DATA", .value_name = "RUN",
     .help = "the folder for checkpoints, metrics and the model; a further server keeps copies of checkpoints there"},
    {.name = "allow-changes", .type = OPTION_BOOL, RUN(allow_changes), .rival = "overwrite",
     .help = "resume although the job or its data has changed"},
    {.name = "overwrite", .type = OPTION_BOOL, .offset = SETTING(run.overwrite),
     .commands = COMMANDS_WITH_JOB | COMMAND_EXPORT | COMMAND_EVAL | COMMAND_PREDICT | COMMAND_DATA,
     .help = "replace what is at --out, or the run in --dir; an unfinished run of the very same job goes on instead"},
    {.name = "checkpoint-minutes", .type = OPTION_REAL, RUN(checkpoint_minutes), .initial = "5", .max = 1e6,
     .value_name = "N", .help = "write a checkpoint this often; 0 for never by the clock"},
    {.name = "checkpoint-steps", .type = OPTION_INTEGER, RUN(checkpoint_steps), .max = 1e12, .value_name = "N",
     .help = "also write one every N steps"},
    {.name = "checkpoint-epochs", .type = OPTION_REAL, RUN(checkpoint_epochs), .max = 1e6, .value_name = "N",
     .help = "also write one every N epochs"},
    {.name = "keep-last", .type = OPTION_INTEGER, RUN(keep_last), .initial = "5", .max = 1e9, .value_name = "N",
     .help = "how many of the newest checkpoints to keep; 0 keeps all"},
    {.name = "keep-every-hours", .type = OPTION_REAL, RUN(keep_every_hours), .max = 1e6, .value_name = "H",
     .help = "also keep one checkpoint for every H hours"},
    {.name = "keep-best", .type = OPTION_BOOL, RUN(keep_best), .initial = "true",
     .help = "also write and keep the checkpoint with the best evaluation; on a test split, only if this is given"},
    {.name = "best-metric", .type = OPTION_TEXT, RUN(best_metric), .value_name = "NAME", .evaluates = true,
     .initial_help = "top1; mean_average_precision with several labels",
     .help = "what picks the best evaluation, such as balanced_accuracy, top5 or loss"},
    {.name = "patience", .type = OPTION_INTEGER, RUN(patience), .max = 1e9, .value_name = "N", .evaluates = true,
     .help = "end the run after N evaluations in a row that are no better than the best; 0 for never"},
    {.name = "max-skipped-steps", .type = OPTION_INTEGER, RUN(max_skipped_steps), .initial = "10", .min = 1,
     .max = 1e12, .value_name = "N", .help = "fail after this many steps in a row whose gradients are not finite"},
    {.name = "audit-steps", .type = OPTION_INTEGER, RUN(audit_steps), .initial = "-1", .max = 1e12,
     .initial_help = "as often as takes under 1% of the time", .value_name = "N",
     .help = "every N steps, workers repeat each other's towers, to catch one that computes wrongly; 0 for never"},
    {.name = "eval-epochs", .type = OPTION_REAL, RUN(eval_epochs), .initial = "1",
     .initial_help = "1, times what --min-steps multiplies --epochs by", .max = 1e6, .rival = "eval-steps",
     .value_name = "N",
     .evaluates = true, .help = "evaluate every N epochs, and after the last step; 0 for only then"},
    {.name = "eval-offset", .type = OPTION_REAL, RUN(eval_offset), .initial = "0", .max = 1e6, .rival = "eval-steps",
     .value_name = "N",
     .evaluates = true, .help = "the epoch after which --eval-epochs starts counting, with an evaluation"},
    {.name = "eval-steps", .type = OPTION_INTEGER, RUN(eval_steps), .min = 1, .max = 1e12, .value_name = "N",
     .evaluates = true, .help = "evaluate every N steps instead"},
    {.name = "target-accuracy", .type = OPTION_REAL, RUN(target_accuracy), .max = 100, .value_name = "X",
     .evaluates = true, .help = "end the run at the first evaluation whose top-1, or --best-metric, reaches this: 0.759, or 75.9 in percent"},
    {.name = "log-steps", .type = OPTION_INTEGER, RUN(log_steps), .min = 1, .max = 1e12, .initial_help = "by the clock",
     .value_name = "N", .help = "steps between lines of progress in a pipe; metrics.jsonl has every step"},
    {.name = "mllog", .type = OPTION_BOOL, RUN(mllog), .help = "write MLPerf's :::MLLOG lines to RUN/mlperf.log"},
};
/* clang-format on */

const struct option_group recipe_options = {"Recipe", recipe, COUNT_OF(recipe)};
const struct option_group run_options = {"Run", run, COUNT_OF(run)};
