/* The built-in models by name. */
#include "common/suggest.h"
#include "common/util.h"
#include "vision/data_info.h"
#include "vision/model/moco.h"

struct entry {
    const char *name;
    family_function *build;
    uint32_t image_size;
    struct architecture form;
};

/* clang-format off */
#define DEPTH_18 .blocks = {2, 2, 2, 2}
#define DEPTH_34 .blocks = {3, 4, 6, 3}
#define DEPTH_50 .blocks = {3, 4, 6, 3}, .bottleneck = true
#define DEPTH_101 .blocks = {3, 4, 23, 3}, .bottleneck = true
#define DEPTH_152 .blocks = {3, 8, 36, 3}, .bottleneck = true

/* Of two models with the same tensors, the commoner comes first. */
static const struct entry catalog[] = {
    {"resnet18", build_resnet, 224, {DEPTH_18}},
    {"resnet34", build_resnet, 224, {DEPTH_34}},
    {"resnet50", build_resnet, 224, {DEPTH_50}},
    {"resnet101", build_resnet, 224, {DEPTH_101}},
    {"resnet152", build_resnet, 224, {DEPTH_152}},
    {"resnet50_v1", build_resnet, 224, {DEPTH_50, .stride_first = true}},
    {"resnet101_v1", build_resnet, 224, {DEPTH_101, .stride_first = true}},
    {"resnet152_v1", build_resnet, 224, {DEPTH_152, .stride_first = true}},
    {"resnetv2_18", build_resnet_v2, 224, {DEPTH_18}},
    {"resnetv2_34", build_resnet_v2, 224, {DEPTH_34}},
    {"resnetv2_50", build_resnet_v2, 224, {DEPTH_50}},
    {"resnetv2_101", build_resnet_v2, 224, {DEPTH_101}},
    {"resnetv2_152", build_resnet_v2, 224, {DEPTH_152}},
    {"wide_resnet50_2", build_resnet, 224, {DEPTH_50, .groups = 1, .group_width = 128}},
    {"wide_resnet101_2", build_resnet, 224, {DEPTH_101, .groups = 1, .group_width = 128}},
    {"resnext50_32x4d", build_resnet, 224, {DEPTH_50, .groups = 32, .group_width = 4}},
    {"resnext101_32x4d", build_resnet, 224, {DEPTH_101, .groups = 32, .group_width = 4}},
    {"resnext101_32x8d", build_resnet, 224, {DEPTH_101, .groups = 32, .group_width = 8}},
    {"resnext101_64x4d", build_resnet, 224, {DEPTH_101, .groups = 64, .group_width = 4}},
    {"seresnet18", build_resnet, 224, {DEPTH_18, .squeeze_excite = true}},
    {"seresnet34", build_resnet, 224, {DEPTH_34, .squeeze_excite = true}},
    {"seresnet50", build_resnet, 224, {DEPTH_50, .squeeze_excite = true}},
    {"seresnet101", build_resnet, 224, {DEPTH_101, .squeeze_excite = true}},
    {"seresnet152", build_resnet, 224, {DEPTH_152, .squeeze_excite = true}},
    {"seresnext50_32x4d", build_resnet, 224, {DEPTH_50, .groups = 32, .group_width = 4, .squeeze_excite = true}},
    {"seresnext101_32x4d", build_resnet, 224, {DEPTH_101, .groups = 32, .group_width = 4, .squeeze_excite = true}},
    {"resnet8", build_small_resnet, 32, {.blocks = {1, 1, 1}}},
    {"resnet20", build_small_resnet, 32, {.blocks = {3, 3, 3}}},
    {"resnet32", build_small_resnet, 32, {.blocks = {5, 5, 5}}},
    {"resnet56", build_small_resnet, 32, {.blocks = {9, 9, 9}}},
    {"resnet110", build_small_resnet, 32, {.blocks = {18, 18, 18}}},
    {"resnet20_he", build_small_resnet, 32, {.blocks = {3, 3, 3}, .padded_shortcuts = true}},
    {"resnet32_he", build_small_resnet, 32, {.blocks = {5, 5, 5}, .padded_shortcuts = true}},
    {"resnet56_he", build_small_resnet, 32, {.blocks = {9, 9, 9}, .padded_shortcuts = true}},
    {"resnet110_he", build_small_resnet, 32, {.blocks = {18, 18, 18}, .padded_shortcuts = true}},
    {"mnist_convnet", build_mnist_convnet, 28, {.blocks = {0}}},
};
/* clang-format on */

const char *model_name_at(size_t index)
{
    return index < COUNT_OF(catalog) ? catalog[index].name : NULL;
}

static const struct entry *find_entry(const char *name, struct error *err)
{
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(catalog); i++) {
        if (strcmp(catalog[i].name, name) == 0) return &catalog[i];
        suggestion_offer(&suggestion, catalog[i].name);
    }
    if (suggestion.nearest)
        error_usage(err, "there is no model '%.200s'; did you mean %s? `belfry inspect` lists them all", name,
                    suggestion.nearest);
    else
        error_usage(err, "there is no model '%.200s'; `belfry inspect` lists the models", name);
    return NULL;
}

bool model_is_in_timm(const char *name)
{
    struct error ignored;
    const struct entry *entry = find_entry(name, &ignored);
    return entry && (entry->build == build_resnet || entry->build == build_resnet_v2) &&
           !entry->form.stride_first;
}

bool model_usual_image_size(const char *name, uint32_t *size, struct error *err)
{
    const struct entry *entry = find_entry(name, err);
    if (entry) *size = entry->image_size;
    return entry != NULL;
}

enum { INPUT = 0 }; /* The layer that builder_start makes. */

static const struct entry *begin(struct builder *builder, const struct model_settings *settings,
                                 uint32_t image_size, struct error *err)
{
    const struct entry *entry = find_entry(settings->name, err);
    if (!entry) return NULL;
    if (builder_start(builder, settings, (struct shape){image_size, image_size, IMAGE_CHANNELS}) == INPUT)
        return entry;
    builder_finish(builder, err);
    return NULL;
}

static struct model *finish(struct builder *builder, struct features features, struct error *err)
{
    struct model *model = builder_finish(builder, err);
    if (model && model_freeze(model, builder->settings->freeze, err)) {
        model->head_name = features.head_name;
        return model;
    }
    model_destroy(model);
    return NULL;
}

struct model *model_create(const struct model_settings *settings, uint32_t image_size, struct error *err)
{
    if (settings->num_classes < 1 || settings->num_classes > MAX_CLASSES) {
        error_usage(err, "a model needs from 1 to %d classes; set --num-classes", MAX_CLASSES);
        return NULL;
    }
    struct builder builder;
    const struct entry *entry = begin(&builder, settings, image_size, err);
    if (!entry) return NULL;
    struct features features = entry->build(&builder, INPUT, &entry->form);
    int head = build_head(&builder, features.head_name, features.layer);
    if (features.head_is_conv) builder_save_as_conv(&builder, head);
    return finish(&builder, features, err);
}

struct model *model_create_backbone(const struct model_settings *settings, uint32_t image_size,
                                    struct error *err)
{
    struct builder builder;
    const struct entry *entry = begin(&builder, settings, image_size, err);
    return entry ? finish(&builder, entry->build(&builder, INPUT, &entry->form), err) : NULL;
}

struct model *model_create_moco(const struct model_settings *settings, const struct objective_settings *moco,
                                uint32_t image_size, uint32_t batch, struct error *err)
{
    struct builder builder;
    const struct entry *entry = begin(&builder, settings, image_size, err);
    if (!entry) return NULL;
    return finish(&builder, build_moco(&builder, INPUT, entry->build, &entry->form, moco, batch), err);
}
