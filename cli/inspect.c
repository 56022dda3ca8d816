/* belfry inspect: the built-in models, or the layers, tensors and costs of one model or file. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/local/output.h"
#include "cli/local/trained.h"
#include "common/json_text.h"
#include "common/log.h"
#include "common/util.h"
#include "vision/weights/formats/any_format.h"
#include "worker/engine/devices.h"

enum { NAME_WIDTH = 48, SMALL_IMAGE_SIZE = 32, SMALL_IMAGE_CLASSES = 10, IMAGENET_CLASSES = 1000 };

static const char *const activations[ACTIVATION_COUNT] = {"",       ", ReLU",         ", ReLU6",
                                                          ", SiLU", ", hard sigmoid", ", hard swish"};

/* Everything is described as JSON first, so that both forms of output state the same. */
static bool print_json(json_t *description, struct error *err)
{
    if (!description) return error_fail(err, "no memory to describe the model; free some");
    print_json_line(description, 15);
    return true;
}

static json_t *describe_tensor(const char *name, uint32_t rank, const uint64_t *shape, uint64_t count)
{
    json_t *axes = json_array();
    for (uint32_t i = 0; i < rank; i++) append_item(&axes, json_integer((json_int_t)shape[i]));
    return json_pack("{so so sI}", "name", json_from_text(name), "shape", axes, "values", (json_int_t)count);
}

static json_t *describe_tensors(const struct model *model)
{
    json_t *tensors = json_array();
    for (const struct tensor *tensor = model->tensors; tensor->kind != TENSOR_METRICS; tensor++) {
        const uint64_t shape[] = {tensor->shape[0], tensor->shape[1], tensor->shape[2], tensor->shape[3]};
        json_t *item = describe_tensor(tensor->name, tensor->rank, shape, tensor->count);
        json_object_set_new(item, "frozen", json_boolean(tensor->frozen));
        append_item(&tensors, item);
    }
    return tensors;
}

static json_t *describe_layers(const struct model *model)
{
    json_t *layers = json_array();
    for (const struct layer *layer = model->layers; !layer_is_loss(layer); layer++) {
        char kind[64];
        int used = snprintf(kind, sizeof kind, "%s%s", layer->hard_gate ? "hard " : "",
                            layer_rules(layer->kind).title);
        if (layer->window.stride)
            used += sprintf(kind + used, " %ux%u/%u", layer->window.height, layer->window.width,
                            layer->window.stride);
        if (layer->groups > 1)
            used += sprintf(kind + used, ", %u %s", layer->groups,
                            layer->kind == LAYER_NORM ? "sub-batches" : "groups");
        bool adds = layer_adds_residual(layer) && layer->kind != LAYER_ADD;
        sprintf(kind + used, "%s%s", adds ? ", add" : "", activations[layer->activation]);
        append_item(&layers, json_pack("{ss ss s[iii] sI}", "name", layer->name, "kind", kind, "shape",
                                       layer->out.channels, layer->out.height, layer->out.width,
                                       "multiply_adds", (json_int_t)layer_multiply_adds(layer)));
    }
    return layers;
}

static json_t *describe_size(const struct plan *plan)
{
    const struct model *model = plan->model;
    json_int_t tensors = 0, parameters = 0;
    for (const struct tensor *tensor = model->tensors; tensor->kind != TENSOR_METRICS; tensor++) {
        if (!tensor_is_parameter(tensor) || tensor->frozen) continue;
        tensors++;
        parameters += (json_int_t)tensor->count;
    }
    return json_pack("{ss si sI sI sI sI sI}", "model", vision_of(&plan->job)->model.name, "image_size",
                     plan->image_size, "classes", (json_int_t)vision_of(&plan->job)->model.num_classes,
                     "parameters", (json_int_t)model_parameters(model), "trainable_parameters", parameters,
                     "trainable_tensors", tensors, "multiply_adds", (json_int_t)model_multiply_adds(model));
}

static json_int_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_row(const json_t *row, const char *number)
{
    int used = print_text(json_string_value(json_object_get(row, "name")));
    printf("%*s", MAX_OF(NAME_WIDTH - used, 1), "");
    const json_t *shape = json_object_get(row, "shape");
    used = 0;
    for (size_t i = 0; i < json_array_size(shape); i++)
        used += printf("%s%lld", i ? "x" : "", json_integer_value(json_array_get(shape, i)));
    printf("%*s%13lld", MAX_OF(16 - used, 1), "", number_in(row, number));
    const char *note = json_is_true(json_object_get(row, "frozen"))
                           ? "frozen"
                           : json_string_value(json_object_get(row, "kind"));
    printf("%s%s\n", note ? "  " : "", note ? note : "");
}

static void print_table(const json_t *rows, const char *title, const char *shape, const char *number)
{
    printf("%-*s%-16s%13s\n", NAME_WIDTH, title, shape, number);
    for (size_t i = 0; i < json_array_size(rows); i++) print_row(json_array_get(rows, i), number);
    putchar('\n');
}

static void print_summary(const struct plan *plan, const json_t *description,
                          const struct memory_needs *needs)
{
    const struct data_settings *data = &vision_of(&plan->job)->data;
    if (plan->model->averages)
        printf("%s twice, for MoCo, and a queue of %" PRId64 " keys\n", vision_of(&plan->job)->model.name,
               vision_of(&plan->job)->objective.queue_size);
    else
        printf("%s, %" PRId64 " classes%s\n", vision_of(&plan->job)->model.name,
               vision_of(&plan->job)->model.num_classes,
               plan->model->first_class ? " and a background class" : "");
    printf("input          %u px, crop fraction %g, %s, mean %g,%g,%g, std %g,%g,%g\n", plan->image_size,
           data->crop_fraction, interpolation_name(data), data->mean[0], data->mean[1], data->mean[2],
           data->std[0], data->std[1], data->std[2]);
    printf("parameters     %lld, of which %lld are trainable, in %lld tensors\n",
           number_in(description, "parameters"), number_in(description, "trainable_parameters"),
           number_in(description, "trainable_tensors"));
    printf("multiply-adds  %lld for one image going forward\n", number_in(description, "multiply_adds"));
    printf("memory         %" PRIu64 " MiB for each tower of %u images in training on %s, and %" PRIu64
           " MiB besides\n",
           divide_up(needs->tower_bytes, 1 << 20), plan->tower_images, needs->backend,
           divide_up(needs->device_bytes + needs->shared_bytes, 1 << 20));
}

static bool show_model(struct plan *plan, const struct settings *settings, struct error *err)
{
    plan->tower_images = tower_images_asked(settings);
    plan->towers = (uint32_t)divide_up((uint64_t)plan->job.training.batch, plan->tower_images);
    struct memory_needs needs;
    if (!devices_measure(&(struct devices_config){.plan = plan, .settings = &settings->device}, &needs, err))
        return false;
    uint64_t other_bytes = needs.device_bytes + needs.shared_bytes;
    json_t *description = describe_size(plan);
    json_t *details =
        json_pack("{ss si sI sI so so}", "device", needs.backend, "tower_images", plan->tower_images,
                  "tower_bytes", (json_int_t)needs.tower_bytes, "other_bytes", (json_int_t)other_bytes,
                  "layers", describe_layers(plan->model), "tensors", describe_tensors(plan->model));
    bool shown = json_object_update_new(description, details) == 0;
    if (!shown || settings->tool.json) {
        shown = print_json(shown ? description : NULL, err);
    } else {
        print_table(json_object_get(description, "layers"), "layer", "output", "multiply_adds");
        print_table(json_object_get(description, "tensors"), "tensor", "shape", "values");
        print_summary(plan, description, &needs);
    }
    json_decref(description);
    return shown;
}

static bool show_size(const struct plan *plan, bool json, struct error *err)
{
    if (!json) {
        printf("%-22s%10u%9" PRId64 "%12" PRIu64 "%15" PRIu64 "\n", vision_of(&plan->job)->model.name,
               plan->image_size, vision_of(&plan->job)->model.num_classes, model_parameters(plan->model),
               model_multiply_adds(plan->model));
        return true;
    }
    json_t *description = describe_size(plan);
    bool shown = print_json(description, err);
    json_decref(description);
    return shown;
}

static bool show_built_in(const struct settings *settings, const char *name, bool briefly, struct error *err)
{
    uint32_t usual_size = 0;
    if (!model_usual_image_size(name, &usual_size, err)) return false;
    struct plan plan = {.job = settings->job, .tower_images = tower_images_asked(settings)};
    copy_text(vision_of(&plan.job)->model.name, sizeof vision_of(&plan.job)->model.name, name);
    if (vision_of(&plan.job)->model.num_classes == 0)
        vision_of(&plan.job)->model.num_classes =
            usual_size <= SMALL_IMAGE_SIZE ? SMALL_IMAGE_CLASSES : IMAGENET_CLASSES;
    struct image_data_info data_info = {.image_size = usual_size <= SMALL_IMAGE_SIZE ? usual_size : 0};
    bool shown = plan_build_model(&plan, &data_info, err) &&
                 (briefly ? show_size(&plan, settings->tool.json, err) : show_model(&plan, settings, err));
    layout_destroy(plan.layout);
    model_destroy(plan.model);
    return shown;
}

static bool show_catalog(const struct settings *settings, struct error *err)
{
    if (!settings->tool.json)
        printf("%-22s%10s%9s%12s%15s\n", "model", "image_size", "classes", "parameters", "multiply_adds");
    for (size_t i = 0; model_name_at(i); i++)
        if (!show_built_in(settings, model_name_at(i), true, err)) return false;
    return true;
}

/* For a file that holds no whole model. `err` says why not, and stays the answer if nothing can be read. */
static bool show_raw_tensors(const char *path, bool json, struct error *err)
{
    struct error unreadable;
    struct tensor_file *file = tensor_file_open(path, any_format_parse, &unreadable);
    if (!file) return false;
    json_t *tensors = json_array();
    for (const struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        append_item(&tensors, describe_tensor(tensor->name, tensor->rank, tensor->shape, tensor->count));
    tensor_file_close(file);
    log_warning("%s", err->message);
    json_t *description = json_pack("{so}", "tensors", tensors);
    bool shown = true;
    if (json || !description)
        shown = print_json(description, err);
    else
        print_table(tensors, "tensor", "shape", "values");
    json_decref(description);
    return shown;
}

static bool show_file(const struct settings *settings, const char *path, struct error *err)
{
    struct trained *trained = trained_open(settings, path, err);
    bool shown = trained && trained_require_head(trained, err) && trained_build(trained, NULL, err)
                     ? show_model(&trained->plan, settings, err)
                     : show_raw_tensors(trained ? trained->weights->path : path, settings->tool.json, err);
    trained_close(trained);
    return shown;
}

static bool inspect(const struct settings *settings, struct error *err)
{
    const struct model_settings *model = &vision_of(&settings->job)->model;
    if (settings->argument_count == 0 && !model->weights[0])
        return model->name[0] ? show_built_in(settings, model->name, false, err)
                              : show_catalog(settings, err);
    const char *subject = trained_path(settings, err);
    if (!subject) return false;
    bool is_file = model->weights[0] || strpbrk(subject, "/.") || access(subject, F_OK) == 0;
    return is_file ? show_file(settings, subject, err) : show_built_in(settings, subject, false, err);
}

int inspect_main(const struct settings *settings)
{
    struct error err;
    return inspect(settings, &err) ? 0 : log_failure(&err);
}
