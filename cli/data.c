#include <string.h>

#include "cli/commands.h"
#include "cli/data/inspection.h"
#include "cli/local/inputs.h"
#include "common/log.h"
#include "common/util.h"

enum { USUAL_IMAGE_SIZE = 224 };

static const struct action {
    const char *name, *extension;
    bool (*run)(const struct inspection *inspection, struct error *err);
} actions[] = {{"check", NULL, data_check}, {"preview", "png", data_preview}, {"dump", "npz", data_dump}};

static bool find_action(const struct settings *settings, const struct action **action, struct error *err)
{
    for (size_t i = 0; settings->argument_count > 0 && i < COUNT_OF(actions); i++)
        if (strcmp(settings->arguments[0], actions[i].name) == 0) *action = &actions[i];
    if (!*action)
        return error_usage(err, "say what to do: `belfry data check`, `preview` or `dump`, with --data PATH");
    if (settings->argument_count > 1)
        return error_usage(err, "\"%s\" is not an option; name the data with --data", settings->arguments[1]);
    const char *split = vision_local(settings)->feeder.split;
    if (split[0] && strcmp(split, "train") != 0 && strcmp(split, "val") != 0)
        return error_usage(err,
                           "--split cannot be '%s' here; give train or val, and name the data's splits with "
                           "--train-name or --val-name",
                           split);
    if ((*action)->extension && !settings->tool.out[0])
        return error_usage(err, "`data %s` writes a file; give --out FILE.%s", (*action)->name,
                           (*action)->extension);
    return true;
}

int data_main(const struct settings *settings)
{
    struct error err;
    const struct action *action = NULL;
    if (!find_action(settings, &action, &err)) return log_failure(&err);
    struct settings resolved = *settings;
    /* A preview or a dump shows the whole of a split, with any copies of training images. */
    vision_of(&resolved.job)->data.score_trained |= action->extension != NULL;
    struct dataset *dataset = dataset_open(&resolved.job, &err);
    struct inspection inspection = {dataset, &resolved, device_threads(&settings->device),
                                    strcmp(vision_local(settings)->feeder.split, "val") == 0 ? SPLIT_VAL
                                                                                             : SPLIT_TRAIN};
    vision_local(&resolved)->feeder.retry_seconds = 0;
    bool ok = dataset && output_spare_dataset(settings, dataset, &err) &&
              data_settings_resolve(&vision_of(&resolved.job)->data, dataset_describe(dataset),
                                    USUAL_IMAGE_SIZE, &err) &&
              action->run(&inspection, &err);
    dataset_close(dataset);
    return ok ? 0 : log_failure(&err);
}
