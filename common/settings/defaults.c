#include "common/settings/defaults.h"

#include <stdlib.h>
#include <string.h>

#include "common/json_text.h"
#include "common/log.h"
#include "common/settings/job_json.h"
#include "common/settings/recipe.h"
#include "common/settings/table.h"

static json_t *todays_defaults(const struct settings *settings)
{
    const struct recipe *recipe = settings_builtin_recipe(settings);
    struct settings *plain = malloc(sizeof *plain);
    if (!plain) return NULL;
    struct error err;
    settings_init(plain);
    plain->job.brought = settings->job.brought;
    bool parsed = !recipe || recipe_parse(plain, COMMAND_PS, recipe->text, strlen(recipe->text), &err);
    char *text = parsed ? job_to_json(&plain->job) : NULL;
    json_t *defaults = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    free(plain);
    if (json_object_set_new(defaults, "recipe", json_string(recipe ? recipe->name : "")) == 0)
        return defaults;
    json_decref(defaults);
    return NULL;
}

static bool given_by_user(const struct settings *settings, const struct option *option)
{
    return setting_source(settings, option) >
           (settings_builtin_recipe(settings) ? SOURCE_RECIPE : SOURCE_DEFAULT);
}

static bool user_gave_rival(const struct settings *settings, const struct option *option)
{
    const struct option *other = NULL;
    for (size_t row = 0; (other = table_row(row)); row++)
        if (options_are_rivals(option, other) && given_by_user(settings, other)) return true;
    return false;
}

static bool has_value(const struct settings *settings, const struct option *option, const json_t *value)
{
    char text[OPTION_TEXT_BYTES];
    setting_format(settings, option, text);
    return strcmp(text, json_string_value(value)) == 0;
}

static bool keep_default(struct settings *settings, const struct option *option, const char *recorded)
{
    char text[OPTION_TEXT_BYTES];
    struct error err;
    value_format_initial(option, text);
    if (strcmp(text, recorded) == 0)
        setting_reset(settings, option);
    else if (!value_parse(option, recorded, (char *)settings + option->offset, &err))
        return false;
    return true;
}

static char *keep_defaults(struct settings *settings, const char *recorded, bool logs)
{
    json_t *defaults = todays_defaults(settings);
    json_t *old = recorded ? job_record_parse(recorded, json_string_at(defaults, "recipe")) : NULL;
    const json_t *old_recipe = json_object_get(old, "recipe");
    bool applies = defaults && (!old_recipe || json_equal(old_recipe, json_object_get(defaults, "recipe")));

    bool kept[MAX_OPTIONS] = {0};
    const struct option *option = NULL;
    for (size_t row = 0; applies && (option = table_row(row)); row++) {
        json_t *value = json_object_get(old, option->name);
        const json_t *today = json_object_get(defaults, option->name);
        if (!today || !json_is_string(value) || json_equal(value, today)) continue;
        bool as_today = has_value(settings, option, today);
        /* A user who asks for today's value moves the run to it for good. */
        if (as_today && given_by_user(settings, option)) continue;
        kept[row] = as_today && !user_gave_rival(settings, option) &&
                    keep_default(settings, option, json_string_value(value));
        json_object_set(defaults, option->name, value);
    }
    /* With the kept defaults an option may mean nothing, as --loss-scale does in a run that began in fp32. */
    for (size_t row = 0; (option = table_row(row)); row++) {
        if ((kept[row] || setting_source(settings, option)) && !settings_has_effect(settings, option->name))
            setting_reset(settings, option);
        else if (kept[row] && logs)
            log_info("this run keeps --%s %s, the default that it began with", option->name,
                     json_string_at(old, option->name));
    }

    char *record = json_dumps(defaults, JSON_COMPACT);
    json_decref(old);
    json_decref(defaults);
    return record;
}

char *defaults_keep(struct settings *settings, const char *recorded)
{
    return keep_defaults(settings, recorded, true);
}

bool defaults_try(struct settings *settings, const char *recorded)
{
    char *record = keep_defaults(settings, recorded, false);
    bool tried = record != NULL;
    free(record);
    return tried;
}
