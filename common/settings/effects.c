#include "common/settings/effects.h"

#include "common/log.h"
#include "common/settings/table.h"
#include "common/util.h"

/* `words` is like "=adam|adamw". */
static bool lists_word(const char *words, const char *word)
{
    for (const char *at = words; at; at = strchr(at + 1, '|'))
        if (strcspn(at + 1, "|") == strlen(word) && has_prefix(at + 1, word)) return true;
    return false;
}

/* Takes the first option off a list like "mixup|cutmix". NULL at its end. */
static const struct option *take_option(const char **list)
{
    if (!*list || !**list) return NULL;
    char name[OPTION_NAME_BYTES];
    size_t length = strcspn(*list, "|&=");
    copy_text(name, MIN_OF(sizeof name, length + 1), *list);
    *list += length + ((*list)[length] != '\0');
    return table_find(name);
}

/* The option that `only_with` names, such as --schedule in "schedule=step". */
static const struct option *decider_of(const struct option *option)
{
    const char *condition = option_only_with(option);
    return take_option(&condition);
}

bool settings_has_effect(const struct settings *settings, const char *name)
{
    const struct option *option = table_find(name);
    if (!option || !option_only_with(option)) return true;
    char actual[OPTION_TEXT_BYTES];
    setting_format(settings, decider_of(option), actual);
    return lists_word(strchr(option_only_with(option), '='), actual);
}

/* Resets an option whose `only_with` does not hold. Warns, unless a stronger source has set the decider. */
static void drop_idle(struct settings *settings, const struct option *option)
{
    const struct option *decider = decider_of(option);
    char actual[OPTION_TEXT_BYTES];
    setting_format(settings, decider, actual);
    enum source source = setting_source(settings, option);
    if (setting_source(settings, decider) <= source)
        log_warning("%s has no effect with --%s %s; drop it, or choose --%s %s",
                    option_spelling(option->name, source).text, decider->name, actual, decider->name,
                    strchr(option_only_with(option), '=') + 1);
    setting_reset(settings, option);
}

static bool has_stronger_source(const struct settings *settings, const char *list, enum source source)
{
    for (const struct option *other = NULL; (other = take_option(&list));)
        if (setting_source(settings, other) > source) return true;
    return false;
}

/* The same for an option whose `needs` are 0. */
static void drop_if_unneeded(struct settings *settings, const struct option *option)
{
    bool needs_all = strchr(option->needs, '&') != NULL;
    const char *list = option->needs;
    char lacking[2 * OPTION_NAME_BYTES] = "";
    for (const struct option *other = NULL; (other = take_option(&list));) {
        char value[OPTION_TEXT_BYTES];
        setting_format(settings, other, value);
        if (strcmp(value, "0") == 0)
            append_text(lacking, sizeof lacking, "%s--%s",
                        !*lacking   ? ""
                        : needs_all ? " and "
                                    : " or ",
                        other->name);
        else if (!needs_all)
            return;
    }
    if (!*lacking) return;
    enum source source = setting_source(settings, option);
    if (!has_stronger_source(settings, option->needs, source))
        log_warning("%s has no effect without %s; drop it, or give that too",
                    option_spelling(option->name, source).text, lacking);
    setting_reset(settings, option);
}

void settings_drop_ineffective(struct settings *settings)
{
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++) {
        if (settings->sources[row] && !settings_has_effect(settings, option->name))
            drop_idle(settings, option);
        if (settings->sources[row] && option->needs) drop_if_unneeded(settings, option);
        if (has_stronger_source(settings, option->refines, settings->sources[row]))
            setting_reset(settings, option);
    }
}
