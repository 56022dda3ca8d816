/* help.c: the table as people read it, in --help and the reference page. */
#include <ctype.h>

#include "common/settings/table.h"
#include "common/util.h"

enum { HELP_COLUMN = 30, HELP_WIDTH = 100, SENTENCE_BYTES = 1024, TOPIC_BYTES = 64, TOPICS_WIDTH = 80 };

/* NULL where there is nothing to say. */
static const char *default_of(const struct option *option)
{
    return option->initial_help ? option->initial_help : option->initial;
}

static void print_wrapped(FILE *out, const char *text)
{
    int column = HELP_COLUMN;
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > HELP_COLUMN && column + 1 + length > HELP_WIDTH)
            column = fprintf(out, "\n%*s", HELP_COLUMN, "") - 1;
        column += fprintf(out, "%s%.*s", column > HELP_COLUMN ? " " : "", length, text);
        text += length + (text[length] == ' ');
    }
    fputc('\n', out);
}

static void print_option(FILE *out, const struct option *option)
{
    char placeholder[OPTION_TEXT_BYTES];
    value_format_placeholder(option, placeholder);
    int column = fprintf(out, "  --%s%s%s", option->name, placeholder[0] ? " " : "", placeholder);
    if (column + 2 > HELP_COLUMN) column = fprintf(out, "\n") - 1;
    fprintf(out, "%*s", HELP_COLUMN - column, "");
    char sentence[SENTENCE_BYTES];
    if (default_of(option))
        snprintf(sentence, sizeof sentence, "%s (default: %s)", option->help, default_of(option));
    else
        copy_text(sentence, sizeof sentence, option->help);
    print_wrapped(out, sentence);
}

/* Group `index` and those that continue it. Returns NULL past their last option. */
static const struct option *option_in_section(size_t index, size_t number)
{
    const struct option_group *group = table_group(index);
    while (number >= group->count) {
        number -= group->count;
        group = table_group(++index);
        if (!group || group->title) return NULL;
    }
    return &group->options[number];
}

/* Whether a section begins with this group, and has an option of the command. */
static bool section_applies(size_t index, enum command command)
{
    const struct option *option = NULL;
    for (size_t i = 0; table_group(index)->title && (option = option_in_section(index, i)); i++)
        if (option_commands(option) & command) return true;
    return false;
}

static void print_section(FILE *out, size_t index, enum command command)
{
    fprintf(out, "\n%s:\n", table_group(index)->title);
    const struct option *option = NULL;
    for (size_t i = 0; (option = option_in_section(index, i)); i++)
        if (option_commands(option) & command) print_option(out, option);
}

void settings_print_help(FILE *out, enum command command)
{
    bool any = false;
    for (size_t index = 0; table_group(index); index++) {
        if (!section_applies(index, command)) continue;
        print_section(out, index, command);
        any = true;
    }
    if (any) fputs("\nEach option is also a variable: BELFRY_NAME, in capitals and with _ for -.\n", out);
}

/* "Learning rate" becomes "learning-rate". */
static void format_topic(const char *title, char topic[TOPIC_BYTES])
{
    copy_text(topic, TOPIC_BYTES, title);
    for (char *c = topic; *c; c++) *c = (char)(*c == ' ' ? '-' : tolower((unsigned char)*c));
}

void settings_print_topics(FILE *out, enum command command)
{
    const struct option_group *group = NULL;
    size_t column = 0;
    for (size_t index = 0; (group = table_group(index)); index++) {
        if (!section_applies(index, command)) continue;
        char topic[TOPIC_BYTES];
        format_topic(group->title, topic);
        if (column + 2 + strlen(topic) >= TOPICS_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        fprintf(out, "  %s", topic);
        column += 2 + strlen(topic);
    }
    fputc('\n', out);
}

bool settings_print_topic(FILE *out, enum command command, const char *wanted)
{
    const struct option_group *group = NULL;
    bool found = false;
    for (size_t index = 0; (group = table_group(index)); index++) {
        if (!section_applies(index, command)) continue;
        char topic[TOPIC_BYTES];
        format_topic(group->title, topic);
        if (strcmp(topic, wanted) != 0) continue;
        print_section(out, index, command);
        found = true;
    }
    return found;
}

static void print_cell(FILE *out, const char *text, bool code)
{
    for (; text && *text; text++) {
        code ^= *text == '`';
        if (*text == '|' || (*text == '*' && !code)) fputc('\\', out);
        fputc(*text, out);
    }
}

static void print_row(FILE *out, const struct option *option)
{
    static const char *const commands[] = {
        "train", "ps",     "worker", "feeder", "eval", "predict",   "export", "inspect", "recipes", "data",
        "bench", "keygen", "status", "set",    "stop", "libbelfry", "host",   "run",     "compare"};
    char placeholder[OPTION_TEXT_BYTES];
    value_format_placeholder(option, placeholder);
    fprintf(out, "| `--%s%s", option->name, placeholder[0] ? " " : "");
    print_cell(out, placeholder, true);
    fputs(option->role == OPTION_JOB ? "` † | " : "` | ", out);
    print_cell(out, option->help, false);
    if (option_only_with(option)) {
        fputs(" (with `--", out);
        print_cell(out, option_only_with(option), true);
        fputs("`)", out);
    }
    fputs(" | ", out);
    print_cell(out, default_of(option), false);
    fputs(" |", out);
    for (size_t bit = 0; bit < COUNT_OF(commands); bit++)
        if (option->commands >> bit & 1) fprintf(out, " %s", commands[bit]);
    fputs(" |\n", out);
}

void settings_print_reference(FILE *out)
{
    fputs("# Options\n\n"
          "<!-- Generated by: build/tests/test_option_table --print > docs/options.md "
          "-->\n\n"
          "Every option can be given in three ways. A flag beats a variable, which beats the "
          "[recipe](recipes.md).\n\n"
          "| way | example | an unknown name |\n|---|---|---|\n"
          "| flag | `--weight-decay 5e-4`, `--weight-decay=5e-4` | is an error |\n"
          "| variable | `BELFRY_WEIGHT_DECAY=5e-4` | draws a warning |\n"
          "| recipe | `weight-decay: 5e-4` | is an error |\n\n"
          "- A switch is turned on by `--shuffle`, and off by `--shuffle false` or `--no-shuffle`.\n"
          "- A command ignores empty variables, and the variables and recipe keys of other commands, so all "
          "roles can\n"
          "  share one environment. With `BELFRY_JOIN` in it, the `ps` that has a job option as a flag is "
          "the chief.\n"
          "- Where two options say one thing, as `--epochs` and `--steps` do, the stronger source wins.\n"
          "- `host` also takes every option of `train`, and `run` those of both `train` and `ps` that are no "
          "part of the job.\n"
          "- A program passes those of `libbelfry` to [belfry_open](library.md), as flags or variables.\n"
          "- Options marked † decide the result. Checkpoints record them, and [resuming](runs.md) compares "
          "them.\n",
          out);
    const struct option_group *group = NULL;
    for (size_t index = 0; (group = table_group(index)); index++) {
        if (group->title)
            fprintf(out, "\n## %s\n\n| option | meaning | default | commands |\n|---|---|---|---|\n",
                    group->title);
        for (size_t i = 0; i < group->count; i++)
            if (group->options[i].commands) print_row(out, &group->options[i]);
    }
}
