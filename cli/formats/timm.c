/* The config.json from which timm builds a model and its preprocessing. */
#include "cli/formats/formats.h"
#include "common/json_text.h"

bool timm_can_build(const struct trained *trained, struct error *why)
{
    const struct model_settings *model = &vision_of(&trained->plan.job)->model;
    if (!model_is_in_timm(model->name)) return error_fail(why, "timm has no %s", model->name);
    /* Only these take the epsilon as a number in config.json. */
    if (model->bn_epsilon > 0 && !model_is_mobile(model->name))
        return error_fail(why, "timm's %s has a fixed epsilon in batch norm", model->name);
    return model->padding == PADDING_SYMMETRIC ||
           error_fail(why, "timm's %s is padded otherwise", model->name);
}

static json_t *describe_input(const struct plan *plan)
{
    const struct data_settings *data = &vision_of(&plan->job)->data;
    int side = (int)plan->image_size;
    return json_pack("{s[iii] ss sf ss s[fff] s[fff] sI ss ss so}", "input_size", IMAGE_CHANNELS, side, side,
                     "interpolation", interpolation_name(data), "crop_pct", data->crop_fraction, "crop_mode",
                     "center", "mean", data->mean[0], data->mean[1], data->mean[2], "std", data->std[0],
                     data->std[1], data->std[2], "num_classes",
                     (json_int_t)vision_of(&plan->job)->model.num_classes, "first_conv",
                     plan->model->layers[1].name, "classifier", model_head(plan->model)->name, "description",
                     export_preparation(plan));
}

static bool add_label_names(json_t *config, const struct names *classes)
{
    return classes->count == 0 ||
           json_object_set_new(config, "label_names", json_from_texts(classes->items, classes->count)) == 0;
}

bool export_timm_config(const struct trained *trained, FILE *stream, struct error *err)
{
    const struct plan *plan = &trained->plan;
    json_t *config =
        json_pack("{ss sI si so}", "architecture", vision_of(&plan->job)->model.name, "num_classes",
                  (json_int_t)vision_of(&plan->job)->model.num_classes, "num_features",
                  (int)model_head(plan->model)->in.channels, "pretrained_cfg", describe_input(plan));
    bool described = config && add_label_names(config, &trained->classes);
    if (described && plan_has_several_labels(plan))
        described = json_object_set_new(config, "problem_type", json_string(SEVERAL_LABELS_PROBLEM)) == 0;
    double epsilon = vision_of(&plan->job)->model.bn_epsilon;
    if (described && epsilon > 0)
        described = json_object_set_new(config, "model_args", json_pack("{sf}", "bn_eps", epsilon)) == 0;
    if (described) {
        json_dumpf(config, stream, JSON_INDENT(2) | JSON_REAL_PRECISION(15) | JSON_ENSURE_ASCII);
        fputc('\n', stream);
    }
    json_decref(config);
    return described || error_fail(err, "no memory to write config.json; free some");
}
