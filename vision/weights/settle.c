/* Completes the user's options from a file of weights, and says what had to be assumed. */
#include <stdlib.h>

#include "common/json_text.h"
#include "common/log.h"
#include "common/settings/recipe.h"
#include "common/settings/table.h"
#include "common/util.h"
#include "vision/weights/foreign/foreign.h"

enum { LIST_BYTES = 512 };

/* A recipe is written for any weights, so only a flag or a variable overrules what these need. */
static bool is_overruled(const struct settings *settings, const char *name)
{
    const struct option *option = table_find(name);
    if (!option) return false;
    bool own_recipe = setting_source(settings, option) == SOURCE_RECIPE && !settings_builtin_recipe(settings);
    return own_recipe || setting_source(settings, option) > SOURCE_RECIPE;
}

static bool check_supported(const struct weights *weights, const struct settings *settings, struct error *err)
{
    const char *option = NULL;
    json_t *what = NULL;
    json_object_foreach(weights->unsupported, option, what)
    {
        if (is_overruled(settings, option)) continue;
        error_usage(err, "the configuration beside %s has %s, which is not implemented", weights->path,
                    json_string_value(what));
        if (!option[0]) return error_usage(err, "%s; use other weights", err->message);
        if (strcmp(option, "model") == 0)
            return error_usage(err,
                               "%s; if it is a built-in model under another name, give that with --model",
                               err->message);
        return error_usage(err, "%s; to prepare images in Belfry's way all the same, give --%s", err->message,
                           option);
    }
    return true;
}

static bool guess_model(const struct weights *weights, struct settings *settings, struct error *err)
{
    const char *guess = NULL;
    char others[LIST_BYTES] = "";
    for (size_t i = 0; model_name_at(i); i++) {
        if (!weights_fit(weights, model_name_at(i))) continue;
        if (guess)
            snprintf(others, sizeof others, " (%s has the same)", model_name_at(i));
        else
            guess = model_name_at(i);
    }
    const struct tensor_file *file = weights->file;
    if (!guess)
        return error_usage(
            err,
            "the %zu tensors of %s (%.100s first) are those of no built-in model; give weights "
            "under torchvision's, timm's or transformers' names, or --model to see what differs",
            file->count, weights->path, file->count ? file->tensors->name : "none");
    log_warning("%s names no model, so %s is guessed from its shapes%s; --model says which it is",
                weights->path, guess, others);
    return settings_set(settings, "model", guess, err);
}

static bool is_open(const struct settings *settings, const char *name)
{
    return !settings_given(settings, name) && settings_has_effect(settings, name);
}

bool weights_settle(const struct weights *weights, struct settings *settings, struct error *err)
{
    if (!check_supported(weights, settings, err)) return false;
    /* Another --image-size replaces both of the file's sizes. */
    bool has_own_size = settings_given(settings, "image-size");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(weights->options, name, value)
    {
        if (has_own_size && strcmp(name, "eval-size") == 0) continue;
        if (is_open(settings, name) && !settings_set(settings, name, json_string_value(value), err))
            return error_fail(err, "%s states a value that is not supported (%s); override it with --%s",
                              weights->path, err->message, name);
    }
    /* A new side head would disturb a network that was trained without one. */
    if (tensor_file_find(weights->file, "Conv2d_1a_3x3.conv.weight") && !weights_have_side_head(weights) &&
        is_open(settings, "aux-weight") && !settings_set(settings, "aux-weight", "0", err))
        return false;
    if (!vision_of(&settings->job)->model.name[0] && !guess_model(weights, settings, err)) return false;
    if (weights->outputs != IMAGENET_WITH_BACKGROUND || weights->class_count == IMAGENET_WITH_BACKGROUND ||
        !is_open(settings, "background-class"))
        return true;
    log_warning("%s has 1001 outputs, so the first is taken for a background class; if it is none, give "
                "--background-class false",
                weights->path);
    return settings_set(settings, "background-class", "true", err);
}

static bool is_chosen(const struct settings *given, const char *name, const char *value)
{
    if (given) return settings_given(given, name);
    char initial[OPTION_TEXT_BYTES];
    value_format_initial(table_find(name), initial);
    return strcmp(value, initial) != 0;
}

/* Shapes cannot tell timm's ports from TensorFlow from their namesakes. `values` has the job's options. */
static void announce_variations(const struct weights *weights, const json_t *values,
                                const struct settings *given)
{
    if (json_object_get(weights->options, "model") || !model_is_mobile(json_string_at(values, "model")))
        return;
    bool padding = !is_chosen(given, "padding", json_string_at(values, "padding"));
    bool epsilon = !is_chosen(given, "bn-epsilon", json_string_at(values, "bn-epsilon"));
    if (padding || epsilon)
        log_warning(
            "%s does not say which form of the network it is, so this is assumed:%s%s; if its name in "
            "timm begins with " PORT_PREFIX ", give " PORT_FLAGS,
            weights->path, padding ? " --padding symmetric" : "", epsilon ? " --bn-epsilon 1e-5" : "");
}

void weights_announce_preprocessing(const struct weights *weights, const struct job *job,
                                    const struct settings *given)
{
    static const char *const names[] = {"image-size", "crop-fraction", "interpolation", "mean", "std"};
    char *text = job_to_json(job);
    json_t *values = text ? json_loads(text, 0, NULL) : NULL;
    if (values) announce_variations(weights, values, given);
    char flags[LIST_BYTES] = "";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *value = json_string_at(values, names[i]);
        if (json_object_get(weights->options, names[i]) || is_chosen(given, names[i], value)) continue;
        append_text(flags, sizeof flags, " --%s %s", names[i], value);
    }
    json_decref(values);
    free(text);
    if (flags[0])
        log_warning("%s leaves preprocessing unstated, so this is assumed:%s; give other values if it was "
                    "trained with them",
                    weights->path, flags);
}
