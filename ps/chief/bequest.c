#include "ps/chief/bequest.h"

#include <stdlib.h>

#include "common/json_text.h"

char *bequest_format(const struct settings *settings, const struct run_folder *folder)
{
    const char *briefing = run_folder_briefing(folder);
    char *options = settings_of_chief(settings);
    json_t *object = options ? json_pack("{ss so so}", "options", options, "defaults",
                                         json_from_text(run_folder_defaults(folder)), "briefing",
                                         briefing ? json_from_text(briefing) : json_null())
                             : NULL;
    char *text = object ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    free(options);
    return text;
}

bool bequest_take(struct bequest *bequest, struct settings *settings, const struct joined_job *joined,
                  const char *text, struct error *err)
{
    json_t *object = json_loads(text, 0, NULL);
    bequest->defaults = json_to_text(json_object_get(object, "defaults"));
    bequest->briefing = json_to_text(json_object_get(object, "briefing"));
    bool taken =
        (bequest->defaults ||
         error_fail(err, "the chief has not said how it runs the job; run the same build everywhere")) &&
        job_from_json(&settings->job, joined->requested_text, err) &&
        job_from_json(&bequest->settled, joined->settled_text, err) &&
        settings_inherit(settings, json_string_at(object, "options"), err);
    json_decref(object);
    /* These two were meant for the folder as the server first found it, and not for the run it now leads. */
    settings->run.overwrite = settings->run.allow_changes = false;
    return taken;
}

void bequest_free(struct bequest *bequest)
{
    free(bequest->defaults);
    free(bequest->briefing);
}
