#include "vision/weights/foreign/config.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/durable_file.h"
#include "common/utf8.h"
#include "common/util.h"

enum { MAX_CONFIG_BYTES = 32 << 20, SHOWN_BYTES = 100 };

bool config_open(const struct weights *weights, const char *name, json_t **config, struct error *err)
{
    const char *slash = strrchr(weights->path, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - weights->path) : 0, weights->path, name);
    struct stat status;
    if (stat(path, &status) != 0) return errno == ENOENT || error_reading(err, path, errno);
    if (!S_ISREG(status.st_mode) || status.st_size > MAX_CONFIG_BYTES)
        return error_fail(err, "%s beside it is not a file of at most 32 MiB; move it away", path);
    FILE *stream = fopen(path, "rbe");
    if (!stream) return error_reading(err, path, errno);

    char start[sizeof UTF8_BYTE_ORDER_MARK] = "";
    bool marked = fread(start, 1, sizeof start - 1, stream) > 0 && strcmp(start, UTF8_BYTE_ORDER_MARK) == 0;
    json_error_t problem = {0};
    if (marked || fseek(stream, 0, SEEK_SET) == 0)
        *config = json_loadf(stream, JSON_REJECT_DUPLICATES, &problem);
    int number = ferror(stream) ? errno : 0;
    fclose(stream);
    if (!number && json_is_object(*config)) return true;
    if (number)
        error_reading(err, path, number);
    else if (*config)
        error_fail(err, "%s beside it is a list, not a JSON object; mend it or move it away", path);
    else
        error_fail(err, "%s beside it is not JSON in UTF-8 (line %d: %s); mend it or move it away", path,
                   problem.line, problem.text);
    json_decref(*config);
    *config = NULL;
    return false;
}

json_t *config_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool config_is_any_of(const json_t *object, const char *key, const char *choices)
{
    const json_t *value = config_get(object, key);
    json_t *list = json_loads(choices, 0, NULL);
    bool found = !value;
    for (size_t i = 0; i < json_array_size(list); i++)
        found |= json_equal(value, json_array_get(list, i)) != 0;
    json_decref(list);
    return found;
}

static char *spell(const json_t *value)
{
    return json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
}

void config_refuse(struct weights *weights, const json_t *object, const char *key, const char *option)
{
    char *value = spell(json_object_get(object, key));
    json_object_set_new(weights->unsupported, option ? option : "",
                        json_sprintf("\"%s\": %.*s", key, SHOWN_BYTES, value ? value : "its default"));
    free(value);
}

void config_set_option(struct weights *weights, const char *option, const json_t *value)
{
    char *text = value ? spell(value) : NULL;
    if (!text) return;
    size_t kept = 0;
    for (const char *at = text; *at; at++)
        if (!strchr("[]\"", *at)) text[kept++] = *at;
    json_object_set_new(weights->options, option, json_stringn(text, kept));
    free(text);
}

/* A class that the object leaves out goes by its number. NULL if a key is no number of a class. */
static json_t *list_from_object(json_t *object)
{
    json_t *list = json_array();
    const char *key = NULL;
    json_t *name = NULL;
    json_object_foreach(object, key, name)
    {
        char written[32];
        unsigned long index = strtoul(key, NULL, 10);
        snprintf(written, sizeof written, "%lu", index);
        bool valid = strcmp(written, key) == 0 && index < MAX_CLASSES;
        while (valid && json_array_size(list) <= index)
            valid = json_array_append_new(list, json_sprintf("%zu", json_array_size(list))) == 0;
        if (valid && json_array_set(list, index, name) == 0) continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

static bool are_strings(const json_t *list)
{
    bool strings = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++) strings &= json_is_string(json_array_get(list, i));
    return strings;
}

bool config_set_classes(struct weights *weights, const json_t *object, const char *key, struct error *err)
{
    json_t *value = config_get(object, key);
    if (!value || weights->outputs == 0) return true;
    json_t *names = json_is_object(value) ? list_from_object(value) : json_incref(value);
    bool valid = are_strings(names) ||
                 error_fail(err,
                            "\"%s\" in its config.json is neither like [\"cat\", \"dog\"] nor like {\"0\": "
                            "\"cat\", \"1\": \"dog\"}; mend it",
                            key);
    size_t count = json_array_size(names), outputs = weights->outputs;
    /* A sigmoid's one name is that of class 1. */
    if (valid && weights->is_sigmoid && count == 1) {
        json_array_insert_new(names, 0, json_sprintf("not %s", json_string_value(json_array_get(names, 0))));
        count = json_array_size(names);
    }
    bool fits = count == outputs || (count < outputs && json_is_object(value)) ||
                (outputs == IMAGENET_WITH_BACKGROUND && count == outputs - 1);
    if (valid && fits)
        valid = weights_set_classes(weights, names, err);
    else if (valid && count > 0)
        weights_note(weights, "the names in its config.json are not used: they are for %zu classes, not %zu",
                     count, outputs);
    json_decref(names);
    return valid;
}

void config_read_problem_type(struct weights *weights, const json_t *config)
{
    if (!config_get(config, "problem_type")) return;
    if (config_is_any_of(config, "problem_type", "[\"" SEVERAL_LABELS_PROBLEM "\"]")) {
        /* A lone output has become a choice between two classes. */
        if (!weights->is_sigmoid)
            json_object_set_new(weights->options, LABELS_PER_IMAGE, json_string("several"));
    } else if (weights->is_sigmoid ||
               !config_is_any_of(config, "problem_type", "[\"single_label_classification\"]")) {
        error_fail(&weights->head_fault,
                   "%s does not classify images, says \"problem_type\" in its config.json; train "
                   "a new head with `belfry train --recipe linear-probe`",
                   weights->path);
    }
}
