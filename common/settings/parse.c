/* parse.c: flags and variables into settings, and settings back into flags. */
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/settings/effects.h"
#include "common/settings/recipe.h"
#include "common/settings/table.h"
#include "common/util.h"

enum { FLAG_BYTES = OPTION_NAME_BYTES + OPTION_TEXT_BYTES };

static bool refuse_job_option(const struct option *option, struct error *err)
{
    return error_usage(err, "--%s is part of the job, which the program brings; set it in the program",
                       option->name);
}

static bool refuse_flag(const char *flag, const char *name, enum command command, struct error *err)
{
    int length = (int)strcspn(flag, "=");
    const char *nearest = table_nearest(name, command);
    const struct option *option = table_find(name);
    if (table_refusal(name))
        return error_usage(err, "%.*s is refused: %s", length, flag, table_refusal(name));
    if (command == COMMAND_LIBRARY)
        return error_usage(err, "libbelfry does not take %.*s; %s%s%s", length, flag,
                           nearest ? "did you mean --" : "docs/options.md marks the options that it takes",
                           nearest ? nearest : "", nearest ? "?" : "");
    if (option && command == COMMAND_RUN && option_describes_job(option))
        return refuse_job_option(option, err);
    if (option && !(option_commands(option) & command) && option->role != OPTION_LOCAL &&
        command & COMMANDS_IN_CLUSTER)
        return error_usage(err,
                           "%.*s is part of the job, which only the chief is told; give it to `belfry ps`",
                           length, flag);
    if (option && !(option_commands(option) & command))
        return error_usage(err, "this command does not take %.*s; --help-all lists what it takes", length,
                           flag);
    if (nearest) return error_usage(err, "unknown option %.*s; did you mean --%s?", length, flag, nearest);
    return error_usage(err, "unknown option %.*s; --help-all lists the options", length, flag);
}

/* Reads one flag, and says whether it took `next` as its value. */
static bool read_flag(struct settings *settings, enum command command, const char *flag, const char *next,
                      enum source source, bool *took_next, struct error *err)
{
    bool long_form = flag[1] == '-';
    const char *start = flag + 1 + long_form;
    const char *value = strchr(start, '=');
    char name[OPTION_NAME_BYTES];
    copy_text(name, MIN_OF(sizeof name, strcspn(start, "=") + 1), start);
    if (value) value++;

    const struct option *option = table_find(name);
    if (!option && !value && has_prefix(name, "no-")) {
        option = table_find(name + 3);
        if (option && option->type != OPTION_BOOL) option = NULL;
        value = "false";
    }
    if (!long_form || !option || !(option_commands(option) & command))
        return refuse_flag(flag, name, command, err);

    bool ignored = false;
    if (!value && next)
        *took_next = option->type == OPTION_BOOL ? value_parse_bool(next, &ignored) : !has_prefix(next, "--");
    if (*took_next) value = next;
    if (!value && option->type != OPTION_BOOL) {
        char placeholder[OPTION_TEXT_BYTES];
        value_format_placeholder(option, placeholder);
        return error_usage(err, "%s lacks its value; write %s %s", flag, flag, placeholder);
    }
    return setting_assign(settings, option, value ? value : "true", source, err);
}

static bool read_flags(struct settings *settings, enum command command, int argc, char **argv,
                       enum source source, struct error *err)
{
    bool flags_ended = false;
    settings->arguments = argv;
    for (int i = 0; i < argc; i++) {
        char *word = argv[i];
        bool took_next = false;
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && word[0] == '-' && word[1]) {
            if (!read_flag(settings, command, word, i + 1 < argc ? argv[i + 1] : NULL, source, &took_next,
                           err))
                return false;
            i += took_next;
        } else if (command & COMMANDS_WITH_PROGRAM && !flags_ended) {
            return error_usage(err, "'%s' belongs to no option; put -- before a program's command", word);
        } else if (command & (COMMANDS_IN_CLUSTER | COMMAND_LIBRARY)) {
            return error_usage(err, "'%s' belongs to no option; write --NAME VALUE, as --help lists them",
                               word);
        } else {
            for (int j = i; j > settings->argument_count; j--) argv[j] = argv[j - 1];
            argv[settings->argument_count++] = word;
        }
    }
    return true;
}

static const char variable_prefix[] = "BELFRY_";

static bool is_variable(const char *entry)
{
    /* These are for tests, for belfry_torch, and from the supervisor to a program. */
    static const char *const others[] = {
        "BELFRY_TEST_", "BELFRY_BUILD=", "BELFRY_WORKER_INDEX=", "BELFRY_RUN_FD=", "BELFRY_STATUS_CHANNEL="};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (has_prefix(entry, others[i])) return false;
    return has_prefix(entry, variable_prefix) && strchr(entry, '=');
}

void settings_clear_variables(void)
{
    char **kept = environ;
    for (char **entry = environ; entry && *entry; entry++)
        if (!is_variable(*entry)) *kept++ = *entry;
    if (kept) *kept = NULL;
}

static void warn_of_variable(const char *name)
{
    const char *nearest = table_nearest(name, ~0U);
    struct spelling spelling = option_spelling(name, SOURCE_VARIABLE);
    if (table_refusal(name))
        log_warning("%s is ignored: %s", spelling.text, table_refusal(name));
    else if (nearest)
        log_warning("%s is no option and is ignored; did you mean %s?", spelling.text,
                    option_spelling(nearest, SOURCE_VARIABLE).text);
    else
        log_warning("%s is no option and is ignored", spelling.text);
}

/* An empty variable counts as unset, since that is what Compose passes for one that is. */
static bool read_variables(struct settings *settings, enum command command, struct error *err)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const char *value = strchr(*entry, '=');
        if (!is_variable(*entry) || !value[1]) continue;
        const char *start = *entry + strlen(variable_prefix);
        char name[OPTION_NAME_BYTES];
        copy_text(name, MIN_OF(sizeof name, (size_t)(value - start) + 1), start);
        for (char *c = name; *c; c++) *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
        const struct option *option = table_find(name);
        /* The library does not know the built-in task's options, whose variables it may well meet. */
        if (!option && command != COMMAND_LIBRARY) warn_of_variable(name);
        if (!option || !(option_commands(option) & command)) continue;
        if (!setting_assign(settings, option, value + 1, SOURCE_VARIABLE, err)) return false;
    }
    return true;
}

bool settings_describe_job(const struct settings *settings)
{
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++)
        if (option_describes_job(option) && settings->sources[row]) return true;
    return false;
}

/* A host that joins a chief may still tell its own feeders where the data lies. */
static bool is_for_chief_alone(const struct option *option, enum command command)
{
    return option_describes_job(option) && !(command == COMMAND_HOST && option->commands & COMMAND_FEEDER);
}

/* All roles may share one environment, so flags say which server is the chief wherever they can. */
static void settle_server_role(struct settings *settings, enum command command)
{
    const struct option *join = table_find("join");
    const struct option *option = NULL;
    for (size_t row = 0; settings->cluster.join[0] && (option = table_row(row)); row++) {
        if (!is_for_chief_alone(option, command) || settings->sources[row] != SOURCE_FLAG) continue;
        if (setting_source(settings, join) != SOURCE_FLAG) {
            setting_reset(settings, join);
        } else {
            log_warning("--%s is ignored: a server with --join gets the job from its chief", option->name);
            break;
        }
    }
    for (size_t row = 0; settings->cluster.join[0] && (option = table_row(row)); row++)
        if (is_for_chief_alone(option, command)) setting_reset(settings, option);
}

/* The program brings the job. It still sees the variables that describe one. */
static bool leave_job_to_program(struct settings *settings, struct error *err)
{
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++) {
        if (!option_describes_job(option)) continue;
        if (settings->sources[row] == SOURCE_FLAG) return refuse_job_option(option, err);
        setting_reset(settings, option);
    }
    return true;
}

bool settings_parse(struct settings *settings, enum command command, int argc, char **argv, struct error *err)
{
    settings_init(settings);
    /* Strongest first: they name the recipe, and what they override cannot fail. */
    if (!read_flags(settings, command, argc, argv, SOURCE_FLAG, err) ||
        !read_variables(settings, command, err))
        return false;
    if (command == COMMAND_HOST && settings->argument_count && !leave_job_to_program(settings, err))
        return false;
    if (command & (COMMAND_PS | COMMAND_HOST)) settle_server_role(settings, command);
    if (settings->run.recipe[0] && !recipe_load(settings, command, settings->run.recipe, err)) return false;
    settings_drop_ineffective(settings);
    return true;
}

bool settings_add_weaker(struct settings *settings, enum command command, int argc, char **argv,
                         struct error *err)
{
    settings->argument_count = 0;
    return read_flags(settings, command, argc, argv, SOURCE_RECIPE, err);
}

/* Writes the flag with its terminator, or nothing if the child is not to have it. Returns the bytes. */
static size_t format_flag(const struct settings *settings, enum command command, const struct option *option,
                          char flag[FLAG_BYTES])
{
    if ((option_commands(option) & command) != command || !setting_source(settings, option)) return 0;
    if (command & COMMAND_PS && settings->cluster.join[0] && option_describes_job(option)) return 0;
    /* A recipe's file may have changed since, so its values go as flags. A built-in recipe goes by name, so
     * that a chief can tell its values from the user's. */
    const struct option *recipe = table_find("recipe");
    bool by_name = settings_builtin_recipe(settings) && (recipe->commands & command) == command;
    if (by_name ? setting_source(settings, option) == SOURCE_RECIPE : option == recipe) return 0;
    char value[OPTION_TEXT_BYTES];
    setting_format(settings, option, value);
    return (size_t)snprintf(flag, FLAG_BYTES, "--%.64s=%s", option->name, value) + 1;
}

char **settings_to_flags(const struct settings *settings, enum command command)
{
    char flag[FLAG_BYTES];
    size_t bytes = 0;
    for (size_t row = 0; table_row(row); row++) bytes += format_flag(settings, command, table_row(row), flag);
    char **flags = calloc(1, (MAX_OPTIONS + 1) * sizeof *flags + bytes);
    if (!flags) return NULL;
    char *text = (char *)(flags + MAX_OPTIONS + 1);
    for (size_t row = 0, count = 0; table_row(row); row++) {
        bytes = format_flag(settings, command, table_row(row), flag);
        if (bytes > 0) flags[count++] = memcpy(text, flag, bytes);
        text += bytes;
    }
    return flags;
}
