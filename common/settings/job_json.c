/* job_json.c: a job as text, for the wire, for files, and to tell a user what has changed. */
#include "common/settings/job_json.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/json_text.h"
#include "common/settings/table.h"
#include "common/util.h"

static size_t offset_in_job(const struct option *option)
{
    return option->offset - SETTING(job);
}

static const char *field_in(const struct job *job, const struct option *option)
{
    return (const char *)job + offset_in_job(option);
}

/* Values are strings, as flags spell them, so that numbers are both short and exact. */
char *job_to_json(const struct job *job)
{
    json_t *object = json_object();
    bool complete =
        object && (!job->brought || json_object_set_new(object, "task", json_string("program")) == 0);
    const struct option *option = NULL;
    for (size_t row = 0; complete && (option = table_row(row)); row++) {
        if (!option_is_of_job(option, job)) continue;
        char value[OPTION_TEXT_BYTES];
        value_format(option, field_in(job, option), value);
        complete = json_object_set_new(object, option->name, json_from_text(value)) == 0;
    }
    char *text = complete ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    return text;
}

static bool read_member(struct job *job, const char *name, const json_t *value, struct error *err)
{
    const struct option *option = table_find(name);
    if (!option || option->role == OPTION_LOCAL)
        return error_fail(err, "the job has an option '%s' that this build lacks; use the build that made it",
                          name);
    char *text = json_to_text(value);
    if (!text) return error_fail(err, "the job's '%s' is not a string; use the build that made it", name);
    char initial[OPTION_TEXT_BYTES];
    value_format_initial(option, initial);
    bool valid = strcmp(text, initial) == 0 ||
                 value_parse(option, text, (char *)job + offset_in_job(option), err) ||
                 error_fail(err, "the job's %s %s", name, err->message);
    free(text);
    return valid;
}

json_t *job_record_parse(const char *record, const char *recipe)
{
    json_t *values = json_loads(record, JSON_REJECT_DUPLICATES, NULL),
           *first = json_loads(table_in_use()->first_defaults(recipe), 0, NULL);
    bool complete = json_object_update_missing(values, first) == 0;
    json_decref(first);
    if (complete) return values;
    json_decref(values);
    return NULL;
}

bool job_from_json(struct job *job, const char *text, struct error *err)
{
    memset(job, 0, sizeof *job);
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++)
        if (option->role != OPTION_LOCAL) value_reset(option, (char *)job + offset_in_job(option));

    json_t *object = job_record_parse(text, "");
    job->brought = json_object_del(object, "task") == 0;
    bool valid =
        json_is_object(object) || error_fail(err, "the job is not a JSON object; its source is damaged");
    for (void *it = json_object_iter(object); valid && it; it = json_object_iter_next(object, it))
        valid = read_member(job, json_object_iter_key(it), json_object_iter_value(it), err);
    json_decref(object);
    return valid;
}

void job_list_changes(const struct job *old, const struct job *new, char *list, size_t capacity)
{
    if (old->brought != new->brought) {
        append_text(list, capacity, "%s%s", *list ? ", " : "",
                    old->brought ? "a program's model -> a built-in one" : "a built-in model -> a program's");
        return;
    }
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++) {
        if (option->role != OPTION_JOB || !option_is_of_job(option, new)) continue;
        char before[OPTION_TEXT_BYTES];
        char after[OPTION_TEXT_BYTES];
        value_format(option, field_in(old, option), before);
        value_format(option, field_in(new, option), after);
        if (strcmp(before, after) != 0)
            append_text(list, capacity, "%s%s %.80s -> %.80s", *list ? ", " : "", option->name,
                        before[0] ? before : "none", after[0] ? after : "none");
    }
}

bool job_has_same_data_paths(const struct job *a, const struct job *b)
{
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++)
        if (option->locates_data && strcmp(field_in(a, option), field_in(b, option)) != 0) return false;
    return !a->brought && !b->brought;
}

char *settings_data_paths(const struct settings *settings)
{
    json_t *paths = json_object();
    bool complete = paths != NULL;
    const struct option *option = NULL;
    for (size_t row = 0; complete && (option = table_row(row)); row++)
        if (option->locates_data && *field_in(&settings->job, option))
            complete = json_object_set_new(paths, option->name,
                                           json_from_text(field_in(&settings->job, option))) == 0;
    char *text = complete ? json_dumps(paths, JSON_COMPACT) : NULL;
    json_decref(paths);
    return text;
}

bool job_has_data_paths(const struct job *job, const char *paths)
{
    json_t *given = json_loads(paths, 0, NULL);
    bool agrees = true;
    const struct option *option = NULL;
    for (size_t row = 0; agrees && (option = table_row(row)); row++) {
        char *path = option->locates_data ? json_to_text(json_object_get(given, option->name)) : NULL;
        agrees = !path || strcmp(path, field_in(job, option)) == 0;
        free(path);
    }
    json_decref(given);
    return agrees;
}

uint64_t job_digest(const struct job *job)
{
    uint64_t digest = 0;
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++) {
        if (option->role != OPTION_JOB || !option_is_of_job(option, job)) continue;
        char value[OPTION_TEXT_BYTES];
        value_format(option, field_in(job, option), value);
        if (option->added) {
            char initial[OPTION_TEXT_BYTES];
            value_format_initial(option, initial);
            if (strcmp(value, initial) == 0) continue;
            digest = XXH3_64bits_withSeed(option->name, strlen(option->name) + 1, digest);
        }
        digest = XXH3_64bits_withSeed(value, strlen(value) + 1, digest);
    }
    return digest;
}
