#include "cli/runs/status_file.h"

#include "common/json_text.h"
#include "common/util.h"
#include "feeder/data/paths.h"
#include "ps/run/lineage.h"
#include "ps/run/side_files.h"

#define STALE_SECONDS 15.0

bool status_has_ended(const json_t *status)
{
    const char *const ended[] = {"done", "stopped", "failed"};
    for (size_t i = 0; i < COUNT_OF(ended); i++)
        if (strcmp(json_string_at(status, "state"), ended[i]) == 0) return true;
    return false;
}

bool status_is_live(const json_t *status)
{
    return !status_has_ended(status) && strcmp(json_string_at(status, "state"), "gone") != 0;
}

bool status_name_heir(const char *run, struct error *err)
{
    struct lineage lineage = {0};
    bool has_heir = lineage_read(&lineage, run, &(struct error){0}) && lineage.heirs.count;
    if (has_heir) {
        const struct heir *heir = lineage.heirs.items;
        error_fail(err,
                   "no chief is at work in %s, but %s may have taken the job over, in %s; name that folder, "
                   "or the address %s",
                   run, heir->name, heir->place, heir->address);
    }
    lineage_free(&lineage);
    return has_heir;
}

/* The file has the chief's name for its folder, which may since have been moved or copied. */
static void name_folder(json_t *status, const char *run)
{
    json_object_set_new(status, "run", json_from_text(run));
    json_t *best = json_object_get(status, "best");
    if (json_is_object(best))
        json_object_set_new(best, "path",
                            json_from_text(path_join(run, path_name(json_string_at(best, "path"))).text));
}

json_t *status_file_read(const char *run, struct error *err)
{
    json_t *status;
    if (!side_file_read_json(run, STATUS_FILE, &status, err)) return NULL;
    if (!*json_string_at(status, "state")) {
        json_decref(status);
        error_fail(err, "no job has begun to train in %s; name a run's folder, or its chief's HOST:PORT",
                   run);
        status_name_heir(run, err);
        return NULL;
    }
    if (status_is_live(status) &&
        unix_seconds() - json_number_value(json_object_get(status, "time")) > STALE_SECONDS)
        json_object_set_new(status, "state", json_string("gone"));
    name_folder(status, run);
    return status;
}
