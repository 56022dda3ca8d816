/* inherit.c: the options that a chief passes on to the server that may take its place. */
#include <stdlib.h>

#include "common/json_text.h"
#include "common/settings/table.h"
#include "common/util.h"

static bool is_inherited(const struct option *option)
{
    static const char *const of_folder[] = {"dir", "recipe", "overwrite", "allow-changes"};
    for (size_t i = 0; i < COUNT_OF(of_folder); i++)
        if (strcmp(option->name, of_folder[i]) == 0) return false;
    bool is_of_any_process = option->commands & (COMMAND_WORKER | COMMAND_FEEDER);
    return option->role == OPTION_LOCAL && option->commands & COMMAND_PS &&
           (!is_of_any_process || strcmp(option->name, "autotune") == 0);
}

char *settings_of_chief(const struct settings *settings)
{
    json_t *object = json_object();
    bool complete = object != NULL;
    const struct option *option = NULL;
    for (size_t row = 0; complete && (option = table_row(row)); row++) {
        if (!is_inherited(option) || !setting_source(settings, option)) continue;
        char value[OPTION_TEXT_BYTES];
        setting_format(settings, option, value);
        complete = json_object_set_new(object, option->name, json_from_text(value)) == 0;
    }
    char *text = complete ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    return text;
}

bool settings_inherit(struct settings *settings, const char *text, struct error *err)
{
    json_t *object = json_loads(text, 0, NULL);
    bool valid = true;
    const struct option *option = NULL;
    for (size_t row = 0; valid && (option = table_row(row)); row++) {
        char *value = is_inherited(option) ? json_to_text(json_object_get(object, option->name)) : NULL;
        valid = !value || setting_assign(settings, option, value, SOURCE_RECIPE, err);
        free(value);
    }
    json_decref(object);
    return valid;
}
