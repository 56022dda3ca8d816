#include "common/settings/value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/suggest.h"
#include "common/util.h"

enum { MAX_REALS = 16 };

bool value_parse_bool(const char *text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) != 0) continue;
        *value = i % 2;
        return true;
    }
    return false;
}

bool value_take_real(const char **cursor, double *value)
{
    char *end = NULL;
    *value = strtod(*cursor, &end) + 0.0; /* The sum turns -0 into 0. */
    if (end == *cursor || !isfinite(*value)) return false;
    while (isspace((unsigned char)*end)) end++;
    *cursor = end;
    return true;
}

static bool check_range(const struct option *option, double value, const char *text, struct error *err)
{
    if (option->min == 0 && option->max == 0)
        return value >= 0 || error_usage(err, "cannot be %s; give a value that is not negative", text);
    return (value >= option->min && value <= option->max) ||
           error_usage(err, "cannot be %s; give a value from %.15g to %.15g", text, option->min, option->max);
}

static bool parse_integer(const struct option *option, const char *text, int64_t *field, struct error *err)
{
    char *end = NULL;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno) {
        /* 1e5 and 90.0 are whole too. */
        const char *cursor = text;
        double real = 0;
        if (!value_take_real(&cursor, &real) || *cursor || real != floor(real) || fabs(real) > 0x1p53)
            return error_usage(err, "cannot be '%s'; give a whole number", text);
        value = (int64_t)real;
    }
    if (!check_range(option, (double)value, text, err)) return false;
    *field = value;
    return true;
}

static bool parse_reals(const struct option *option, const char *text, double *field, struct error *err)
{
    size_t count = option->type == OPTION_REALS ? MIN_OF(option->count, MAX_REALS) : 1;
    double values[MAX_REALS];
    const char *cursor = text;
    for (size_t i = 0; i < count; i++) {
        if (!value_take_real(&cursor, &values[i]) || *cursor++ != (i + 1 < count ? ',' : '\0')) {
            if (count == 1)
                return error_usage(err, "cannot be '%s'; give a number such as 0.5 or 1e-3", text);
            return error_usage(err, "cannot be '%s'; give %zu numbers with commas between", text, count);
        }
        if (!check_range(option, values[i], text, err)) return false;
    }
    memcpy(field, values, count * sizeof *values);
    return true;
}

static bool parse_bytes(const struct option *option, const char *text, int64_t *field, struct error *err)
{
    static const char prefixes[] = "KMGT";
    const char *unit = text;
    double value = 0;
    bool valid = value_take_real(&unit, &value);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        value = ldexp(value, 10 * (int)(prefix - prefixes + 1));
        unit += unit[1] == 'i' ? 2 : 1;
    }
    if (!valid || (*unit && strcasecmp(unit, "B") != 0) || value > 0x1p53)
        return error_usage(err, "cannot be '%s'; give a size such as 512M or 4GiB", text);
    if (!check_range(option, value, text, err)) return false;
    *field = (int64_t)value;
    return true;
}

static bool parse_choice(const struct option *option, const char *text, int *field, struct error *err)
{
    struct suggestion suggestion = {.typed = text};
    for (int i = 0; option->choices[i]; i++) {
        suggestion_offer(&suggestion, option->choices[i]);
        if (strcasecmp(text, option->choices[i]) != 0) continue;
        *field = i;
        return true;
    }
    char choices[OPTION_TEXT_BYTES];
    value_format_placeholder(option, choices);
    if (suggestion.nearest)
        return error_usage(err, "cannot be '%s'; did you mean %s? It takes %s", text, suggestion.nearest,
                           choices);
    return error_usage(err, "cannot be '%s'; choose from %s", text, choices);
}

static bool parse_text(const char *text, char *field, struct error *err)
{
    if (strlen(text) >= OPTION_TEXT_BYTES)
        return error_usage(err, "is too long; give at most %d bytes", OPTION_TEXT_BYTES - 1);
    memmove(field, text, strlen(text) + 1);
    return true;
}

bool value_parse(const struct option *option, const char *text, void *field, struct error *err)
{
    switch (option->type) {
    case OPTION_BOOL:
        return value_parse_bool(text, field) || error_usage(err, "cannot be '%s'; give true or false", text);
    case OPTION_INTEGER: return parse_integer(option, text, field, err);
    case OPTION_REAL:
    case OPTION_REALS: return parse_reals(option, text, field, err);
    case OPTION_BYTES: return parse_bytes(option, text, field, err);
    case OPTION_CHOICE: return parse_choice(option, text, field, err);
    case OPTION_TEXT: break;
    }
    return parse_text(text, field, err);
}

void value_reset(const struct option *option, void *field)
{
    static const size_t bytes[] = {
        [OPTION_BOOL] = sizeof(bool),     [OPTION_INTEGER] = sizeof(int64_t), [OPTION_REAL] = sizeof(double),
        [OPTION_REALS] = sizeof(double),  [OPTION_BYTES] = sizeof(int64_t),   [OPTION_CHOICE] = sizeof(int),
        [OPTION_TEXT] = OPTION_TEXT_BYTES};
    memset(field, 0, bytes[option->type] * (option->type == OPTION_REALS ? option->count : 1));
    struct option unbounded = *option;
    unbounded.min = -INFINITY;
    unbounded.max = INFINITY;
    struct error ignored; /* A test parses every initial value. */
    if (option->initial) value_parse(&unbounded, option->initial, field, &ignored);
}

static void format_reals(const double *values, size_t count, char *text)
{
    for (size_t i = 0; i < count; i++) {
        char number[32];
        for (int digits = 15; digits <= 17; digits++) {
            snprintf(number, sizeof number, "%.*g", digits, values[i]);
            if (strtod(number, NULL) == values[i]) break;
        }
        text += sprintf(text, "%s%s", i ? "," : "", number);
    }
}

void value_format(const struct option *option, const void *field, char text[OPTION_TEXT_BYTES])
{
    switch (option->type) {
    case OPTION_BOOL: copy_text(text, OPTION_TEXT_BYTES, *(const bool *)field ? "true" : "false"); break;
    case OPTION_INTEGER:
    case OPTION_BYTES: snprintf(text, OPTION_TEXT_BYTES, "%" PRId64, *(const int64_t *)field); break;
    case OPTION_REAL: format_reals(field, 1, text); break;
    case OPTION_REALS: format_reals(field, MIN_OF(option->count, MAX_REALS), text); break;
    case OPTION_CHOICE: copy_text(text, OPTION_TEXT_BYTES, option->choices[*(const int *)field]); break;
    case OPTION_TEXT: copy_text(text, OPTION_TEXT_BYTES, field); break;
    }
}

void value_format_initial(const struct option *option, char text[OPTION_TEXT_BYTES])
{
    _Alignas(max_align_t) char field[OPTION_TEXT_BYTES];
    value_reset(option, field);
    value_format(option, field, text);
}

void value_format_placeholder(const struct option *option, char text[OPTION_TEXT_BYTES])
{
    copy_text(text, OPTION_TEXT_BYTES, option->value_name && !option->choices ? option->value_name : "");
    for (size_t i = 0; option->choices && option->choices[i]; i++)
        text += sprintf(text, "%s%s", i ? "|" : "", option->choices[i]);
}
