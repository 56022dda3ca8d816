#include "ps/run/changes.h"

#include <jansson.h>
#include <stdlib.h>

#include "common/settings/value.h"
#include "common/utf8.h"
#include "common/util.h"

enum { MAX_CHANGES = 10000 };

#define MAX_VALUE 1e6

struct change changes_at(const struct changes *changes, uint64_t step)
{
    for (size_t i = changes->list.count; i-- > 0;)
        if (changes->list.items[i].step <= step) return changes->list.items[i];
    return (struct change){.rate = -1, .scale = 1};
}

static bool is_valid(double value)
{
    return value >= 0 && value <= MAX_VALUE;
}

static bool parse_line(struct changes *changes, const char *line, size_t length)
{
    json_t *object = json_loadb(line, length, 0, NULL);
    json_t *rate = NULL;
    json_int_t step = 0;
    double scale = 0;
    bool valid = object &&
                 json_unpack(object, "{sI so sF}", "step", &step, "lr", &rate, "lr_scale", &scale) == 0 &&
                 step > 0 && (uint64_t)step >= changes_at(changes, UINT64_MAX).step && is_valid(scale) &&
                 (json_is_null(rate) || (json_is_number(rate) && is_valid(json_number_value(rate)))) &&
                 VECTOR_PUSH(&changes->list,
                             (struct change){(uint64_t)step,
                                             json_is_null(rate) ? -1 : json_number_value(rate), scale});
    json_decref(object);
    return valid;
}

bool changes_parse(struct changes *changes, const char *text, struct error *err)
{
    changes->list.count = 0;
    if (text && has_prefix(text, UTF8_BYTE_ORDER_MARK)) text += strlen(UTF8_BYTE_ORDER_MARK);
    for (int number = 1; text && *text; number++) {
        size_t length = strcspn(text, "\n");
        if (strspn(text, " \t\r") < length && !parse_line(changes, text, length))
            return error_usage(err,
                               "line %d of the run's " CHANGES_FILE
                               " is not as `belfry set` wrote it; mend or delete that line",
                               number);
        text += length + (text[length] == '\n');
    }
    return true;
}

bool changes_read(struct changes *changes, const char *folder, struct error *err)
{
    char *text = NULL;
    bool read = side_file_read(folder, CHANGES_FILE, &text, err) && changes_parse(changes, text, err);
    free(text);
    return read;
}

char *changes_format(const struct changes *changes, uint64_t origin)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (!out) return NULL;
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        char rate[32] = "null";
        if (change->rate >= 0) snprintf(rate, sizeof rate, "%.17g", change->rate);
        fprintf(out, "{\"step\":%llu,\"lr\":%s,\"lr_scale\":%.17g,\"job\":\"%016llx\"}\n",
                (unsigned long long)change->step, rate, change->scale, (unsigned long long)origin);
    }
    if (fclose(out) == 0) return text;
    free(text);
    return NULL;
}

static bool apply_word(struct change *change, const char *word, struct error *err)
{
    bool is_rate = has_prefix(word, "lr=");
    if (!is_rate && !has_prefix(word, "lr-scale=") && !has_prefix(word, "lr_scale="))
        return error_usage(
            err,
            "'%.100s' cannot be set in a live job; give lr=RATE, lr=schedule or lr-scale=FACTOR, "
            "or stop it and resume with --allow-changes",
            word);
    const char *cursor = strchr(word, '=') + 1;
    double value = -1;
    if (!(is_rate && strcmp(cursor, "schedule") == 0) &&
        (!value_take_real(&cursor, &value) || *cursor || !is_valid(value)))
        return error_usage(err, "'%.100s' gives no number from 0 to %g; write it like lr=0.01", word,
                           MAX_VALUE);
    if (is_rate)
        *change = (struct change){change->step, value, 1};
    else
        change->scale = value;
    return true;
}

bool changes_add(struct changes *changes, char *const *words, size_t count, uint64_t earliest_step,
                 struct error *err)
{
    struct change change = changes_at(changes, UINT64_MAX);
    change.step = MAX_OF(change.step, earliest_step);
    for (size_t i = 0; i < count; i++)
        if (!apply_word(&change, words[i], err)) return false;
    return (changes->list.count < MAX_CHANGES && VECTOR_PUSH(&changes->list, change)) ||
           error_fail(err, "the run has no room for another change; put the rates into --lr-points");
}
