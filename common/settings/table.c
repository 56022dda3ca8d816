#include "common/settings/table.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/suggest.h"
#include "common/util.h"

static const struct option_group *const groups[] = {
    &recipe_options,   &model_options,     &objective_options, &data_options,
    &training_options, &optimizer_options, &schedule_options,  &run_options,
    &cluster_options,  &watch_options,     &device_options,    &tool_options,
};

const struct option_group *table_group(size_t index)
{
    return index < COUNT_OF(groups) ? groups[index] : NULL;
}

const struct option *table_row(size_t row)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        if (row < groups[i]->count) return &groups[i]->options[row];
        row -= groups[i]->count;
    }
    return NULL;
}

static size_t row_of(const struct option *option)
{
    size_t row = 0;
    while (table_row(row) != option) row++;
    return row;
}

const struct option *table_find(const char *name)
{
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++)
        if (strcmp(option->name, name) == 0) break;
    return option;
}

const char *table_nearest(const char *typed, unsigned commands)
{
    static const char *const synonyms[][2] = {
        {"learning-rate", "lr"}, {"wd", "weight-decay"}, {"arch", "model"},   {"output", "dir"},
        {"output-dir", "dir"},   {"config", "recipe"},   {"dataset", "data"}, {"pretrained", "weights"},
        {"gpus", "device"},      {"amp", "precision"},   {"servers", "ps"},   {"checkpoint", "weights"},
    };
    struct suggestion suggestion = {.typed = typed};
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++)
        if (option->commands & commands) suggestion_offer(&suggestion, option->name);
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        struct suggestion synonym = {.typed = typed};
        suggestion_offer(&synonym, synonyms[i][0]);
        option = table_find(synonyms[i][1]);
        if (synonym.nearest && synonym.distance == 0 && option && option->commands & commands)
            return option->name;
    }
    return suggestion.nearest;
}

const char *table_refusal(const char *name)
{
    if (strcmp(name, "batch-size") != 0 && strcmp(name, "batch_size") != 0) return NULL;
    return "elsewhere it counts the images of one device, and here the devices do not decide the job; "
           "give --batch for the whole step's images, and --towers for the slices that devices compute";
}

struct spelling option_spelling(const char *name, enum source source)
{
    static const char *const prefixes[] = {"--", "", "BELFRY_", "--"};
    struct spelling spelling;
    snprintf(spelling.text, sizeof spelling.text, "%s%s", prefixes[source], name);
    for (char *c = spelling.text; source == SOURCE_VARIABLE && *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    return spelling;
}

enum source setting_source(const struct settings *settings, const struct option *option)
{
    return settings->sources[row_of(option)];
}

void setting_format(const struct settings *settings, const struct option *option,
                    char text[OPTION_TEXT_BYTES])
{
    value_format(option, (const char *)settings + option->offset, text);
}

void setting_reset(struct settings *settings, const struct option *option)
{
    value_reset(option, (char *)settings + option->offset);
    settings->sources[row_of(option)] = SOURCE_DEFAULT;
}

static bool are_rivals(const struct option *a, const struct option *b)
{
    return (a->rival && strcmp(a->rival, b->name) == 0) || (b->rival && strcmp(b->rival, a->name) == 0);
}

/* A switch that is turned off contradicts nothing. */
static bool is_off(const struct settings *settings, const struct option *option)
{
    return option->type == OPTION_BOOL && !*(const bool *)((const char *)settings + option->offset);
}

static bool settle_rivals(struct settings *settings, const struct option *option, struct error *err)
{
    enum source source = setting_source(settings, option);
    const struct option *rival = NULL;
    for (size_t row = 0; (rival = table_row(row)); row++) {
        if (!are_rivals(option, rival) || is_off(settings, option) || is_off(settings, rival)) continue;
        if (settings->sources[row] == source)
            return error_usage(err, "%s and %s contradict each other; give one of them",
                               option_spelling(rival->name, source).text,
                               option_spelling(option->name, source).text);
        setting_reset(settings, settings->sources[row] > source ? option : rival);
    }
    return true;
}

bool setting_assign(struct settings *settings, const struct option *option, const char *text,
                    enum source source, struct error *err)
{
    if (setting_source(settings, option) > source) return true;
    if (!text[0] && option->empty) text = option->empty;
    /* No shell has seen a recipe, or what follows an equals sign. */
    char expanded[OPTION_TEXT_BYTES + 1];
    const char *home = getenv("HOME");
    if (option->type == OPTION_TEXT && has_prefix(text, "~/") && home) {
        snprintf(expanded, sizeof expanded, "%s%s", home, text + 1);
        text = expanded;
    }
    if (!value_parse(option, text, (char *)settings + option->offset, err))
        return error_usage(err, "%s %s", option_spelling(option->name, source).text, err->message);
    settings->sources[row_of(option)] = (uint8_t)source;
    return settle_rivals(settings, option, err);
}

void settings_init(struct settings *settings)
{
    memset(settings, 0, sizeof *settings);
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++)
        value_reset(option, (char *)settings + option->offset);
}

bool settings_set(struct settings *settings, const char *name, const char *value, struct error *err)
{
    const struct option *option = table_find(name);
    if (!option) return error_usage(err, "there is no option --%s; see --help-all", name);
    /* Unlike flags, calls come one after another: the later one replaces a rival. */
    const struct option *rival = NULL;
    for (size_t row = 0; (rival = table_row(row)); row++)
        if (are_rivals(option, rival) && settings->sources[row] == SOURCE_FLAG) settings->sources[row]--;
    return setting_assign(settings, option, value, SOURCE_FLAG, err);
}

bool settings_given(const struct settings *settings, const char *name)
{
    const struct option *option = table_find(name);
    return option && setting_source(settings, option) != SOURCE_DEFAULT;
}
