/* --freeze: which tensors training leaves alone. */
#include "common/util.h"
#include "vision/model/model.h"
#include "vision/model/tensor_patterns.h"

/* No pattern names the metrics, or MoCo's queue and key encoder. */
static bool names_tensor(const struct model *model, const char *pattern, const struct tensor *tensor)
{
    if (tensor->kind >= TENSOR_QUEUE || tensor < model->tensors + model->averages) return false;
    if (strcmp(pattern, "backbone") == 0)
        return !model->layers[tensor->layer].logits && !name_is_mocos(tensor->name);
    return pattern_names_tensor(pattern, tensor->name);
}

static bool apply_pattern(struct model *model, const char *pattern, struct error *err)
{
    bool thaws = pattern[0] == '!';
    bool matched = false;
    for (int i = 0; i < model->tensor_count; i++) {
        struct tensor *tensor = &model->tensors[i];
        if (!names_tensor(model, pattern + thaws, tensor)) continue;
        matched = true;
        tensor->frozen = !thaws;
        if (tensor_is_parameter(tensor)) continue;
        /* A layer normalises with both of its running statistics, or with neither. */
        const struct layer *norm = &model->layers[tensor->layer];
        model->tensors[norm->mean].frozen = model->tensors[norm->variance].frozen = !thaws;
    }
    return matched ||
           error_usage(err, "--freeze: '%.200s' names no tensor; `belfry inspect --model NAME` lists them",
                       pattern);
}

bool model_freeze(struct model *model, const char *patterns, struct error *err)
{
    char list[OPTION_TEXT_BYTES];
    copy_text(list, sizeof list, patterns);
    char *rest = NULL;
    for (char *pattern = strtok_r(list, ", ", &rest); pattern; pattern = strtok_r(NULL, ", ", &rest))
        if (strcmp(pattern, "none") != 0 && !apply_pattern(model, pattern, err)) return false;
    for (int i = 0; i < model->tensor_count; i++)
        if (tensor_is_parameter(&model->tensors[i]) && !model->tensors[i].frozen) return true;
    return error_usage(
        err, "--freeze '%.200s' leaves nothing to train; to train only the head, use --freeze backbone",
        patterns);
}
