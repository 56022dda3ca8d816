/* The config.json that timm keeps beside a model: its architecture, preprocessing and class names. */
#include <errno.h>
#include <limits.h>

#include "common/durable_file.h"
#include "common/log.h"
#include "common/utf8.h"
#include "common/util.h"
#include "common/weights/foreign.h"

static void set_numbers(struct weights *weights, const char *option, const json_t *value)
{
    char text[IMAGE_CHANNELS * 32] = "";
    if (json_is_number(value)) snprintf(text, sizeof text, "%.15g", json_number_value(value));
    for (size_t i = 0; i < MIN_OF(json_array_size(value), IMAGE_CHANNELS); i++)
        sprintf(text + strlen(text), "%s%.15g", i ? "," : "", json_number_value(json_array_get(value, i)));
    if (text[0]) json_object_set_new(weights->options, option, json_string(text));
}

static bool is_built_in(const char *name)
{
    struct error ignored;
    uint32_t size = 0;
    return model_usual_image_size(name, &size, &ignored);
}

static bool apply(struct weights *weights, const char *path, const json_t *config, struct error *err)
{
    json_t *architecture = json_object_get(config, "architecture");
    const char *name = json_string_value(architecture);
    if (!name) return true;
    if (!is_built_in(name)) {
        weights->unknown_architecture = true;
    } else if (weights_fit(weights, name)) {
        json_object_set(weights->options, "model", architecture);
    } else {
        log_warning("%s is ignored: it describes %s, and %s holds something else", path, name, weights->path);
        return true;
    }
    /* Older files have these keys at the top. */
    const json_t *input = json_object_get(config, "pretrained_cfg");
    if (!input) input = config;
    set_numbers(weights, "image-size", json_array_get(json_object_get(input, "input_size"), 1));
    set_numbers(weights, "crop-fraction", json_object_get(input, "crop_pct"));
    set_numbers(weights, "mean", json_object_get(input, "mean"));
    set_numbers(weights, "std", json_object_get(input, "std"));
    json_t *interpolation = json_object_get(input, "interpolation");
    if (json_is_string(interpolation)) json_object_set(weights->options, "interpolation", interpolation);
    return weights_set_classes(weights, json_object_get(config, "label_names"), err);
}

bool timm_config_read(struct weights *weights, struct error *err)
{
    const char *slash = strrchr(weights->path, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*sconfig.json", slash ? (int)(slash + 1 - weights->path) : 0,
             weights->path);
    FILE *stream = fopen(path, "rbe");
    if (!stream) return errno == ENOENT || error_reading(err, path, errno);

    char start[sizeof UTF8_BYTE_ORDER_MARK] = "";
    bool marked = fread(start, 1, sizeof start - 1, stream) > 0 && strcmp(start, UTF8_BYTE_ORDER_MARK) == 0;
    json_error_t problem = {0};
    json_t *config = marked || fseek(stream, 0, SEEK_SET) == 0 ? json_loadf(stream, 0, &problem) : NULL;
    int number = ferror(stream) ? errno : 0;
    fclose(stream);
    if (number) {
        json_decref(config);
        return error_reading(err, path, number);
    }
    if (!config)
        return error_fail(err, "%s beside it is not JSON (line %d: %s); mend it or move it away", path,
                          problem.line, problem.text);
    bool applied = apply(weights, path, config, err);
    json_decref(config);
    return applied;
}
