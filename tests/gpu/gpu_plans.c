/* gpu_plans PROFILE.json: real cuDNN plans every convolution of every model for the GPU that the file
 * describes, from the backend's own descriptors. No GPU is needed. The engines' notes are read here a second
 * time, so that the backend is not its own judge. gpu_plans --dump: prints the profile of GPU 0. */
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "tests/unit/ops/problem.h"
#include "worker/cuda/conv_plan.h"

enum { PROFILE_BYTES = 1 << 16, MAX_SHAPES = 4096 };

static struct survey {
    cudnnBackendDescriptor_t profile;
    enum precision precision;
    struct conv_shape shapes[MAX_SHAPES];
    enum conv_variant variants[MAX_SHAPES];
    size_t shape_count, plans, most_workspace, failures, compiled_engines;
} survey;

static void require(cudnnStatus_t status)
{
    if (status == CUDNN_STATUS_SUCCESS) return;
    char cause[512] = "";
    cudnnGetLastErrorString(cause, sizeof cause);
    log_line(LOG_ERROR, "%s: %s", cudnnGetErrorString(status), cause);
    exit(ERROR_FAILED);
}

static bool has_note(cudnnBackendDescriptor_t config, cudnnBackendNumericalNote_t note)
{
    cudnnBackendDescriptor_t engine;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0;
    require(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    require(cudnnBackendGetAttribute(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                     &count, &engine));
    require(cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                     COUNT_OF(notes), &count, notes));
    cudnnBackendDestroyDescriptor(engine);
    while (count > 0 && notes[count - 1] != note) count--;
    return count > 0;
}

/* A depthwise convolution has no matrix product, and VGG's first hidden layer has one with a row for each
 * image. cuDNN puts some of either on the ordinary cores. */
static bool may_forgo_tensor_cores(const struct layer *layer)
{
    return layer_is_depthwise(layer) || strcmp(layer->name, "pre_logits.fc1") == 0;
}

static bool check_plan(const struct layer *layer, const struct conv_plans *found, struct error *err)
{
    survey.plans++;
    survey.compiled_engines += (size_t)found->compiled_engines;
    survey.most_workspace = MAX_OF(survey.most_workspace, found->plans[0].workspace_bytes);
    if (has_note(found->configs[0], CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC))
        return error_fail(err, "it is not deterministic");
    const bool wanted = survey.precision != PRECISION_FP32;
    if (has_note(found->configs[0], CUDNN_NUMERICAL_NOTE_TENSOR_CORE) == wanted) return true;
    if (wanted && may_forgo_tensor_cores(layer)) return true;
    return error_fail(err, "it %s tensor cores", wanted ? "does not use" : "uses");
}

static void check_variant(const char *owner, const struct layer *layer, enum conv_variant variant,
                          uint32_t images)
{
    struct conv_request request = {.profile = survey.profile,
                                   .precision = survey.precision,
                                   .shape =
                                       conv_shape_of(layer, variant, images, element_of(survey.precision)),
                                   .wanted = 1};
    for (size_t i = 0; i < survey.shape_count; i++)
        if (survey.variants[i] == variant &&
            memcmp(&survey.shapes[i], &request.shape, sizeof request.shape) == 0)
            return;
    survey.variants[survey.shape_count % MAX_SHAPES] = variant;
    survey.shapes[survey.shape_count++ % MAX_SHAPES] = request.shape;
    for (request.pass = 0; request.pass < CONV_PASS_COUNT; request.pass++) {
        if ((variant == CONV_FOLDED && request.pass == CONV_BACKWARD_DATA) ||
            (variant == CONV_COMPACT && request.pass != CONV_BACKWARD_DATA))
            continue;
        struct conv_plans found;
        struct error err;
        if (!conv_plans_find(&found, &request, &err) || !check_plan(layer, &found, &err)) {
            log_line(LOG_ERROR, "%s %s, %u images, %s, pass %d: %s", owner, layer->name, images,
                     precision_names[survey.precision], request.pass, err.message);
            survey.failures++;
        }
        conv_plans_free(&found);
    }
}

static void check_layer(const char *owner, const struct layer *layer, uint32_t images)
{
    for (enum conv_variant variant = CONV_PLAIN; variant <= CONV_COMPACT; variant++)
        if (conv_has_variant(layer, variant)) check_variant(owner, layer, variant, images);
}

/* The default tower, with either padding, and the tower of a large GPU. */
static void check_model(const char *name)
{
    static const struct {
        uint32_t images;
        enum padding padding;
    } forms[] = {{32, PADDING_SYMMETRIC}, {32, PADDING_SAME}, {256, PADDING_SYMMETRIC}};
    for (size_t form = 0; form < COUNT_OF(forms); form++) {
        struct model_settings settings = {.num_classes = 1000, .padding = forms[form].padding};
        copy_text(settings.name, sizeof settings.name, name);
        struct error err;
        uint32_t size = 0;
        struct model *model =
            model_usual_image_size(name, &size, &err) ? model_create(&settings, size, &err) : NULL;
        if (!model) exit(log_failure(&err));
        for (int i = 0; i < model->layer_count; i++)
            if (model->layers[i].kind == LAYER_CONV) check_layer(name, &model->layers[i], forms[form].images);
        model_destroy(model);
    }
}

/* The operation suite's odd shapes, which a real GPU will have to run. */
static void check_suite(void)
{
    for (const struct op_case *spec = op_cases; spec < op_cases + op_case_count; spec++) {
        if (spec->kind != LAYER_CONV) continue;
        struct problem *problem = problem_create(spec, false);
        check_layer(spec->name, &problem->layers[TESTED_LAYER], spec->images);
        problem_destroy(problem);
    }
}

static void check_binding(void)
{
    _Alignas(256) static char memory[4][256];
    cudnnBackendDescriptor_t pack;
    void *const workspaces[] = {memory[3], NULL};
    for (size_t i = 0; i < COUNT_OF(workspaces); i++) {
        require(conv_bind(&pack, (void *[]){memory[0], memory[1], memory[2]}, workspaces[i]));
        cudnnBackendDestroyDescriptor(pack);
    }
}

static int dump_profile(char *text)
{
    int64_t length = 0;
    require(cudnnBackendSetAttribute(survey.profile, CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32, 1,
                                     &(int32_t){0}));
    require(cudnnBackendFinalize(survey.profile));
    require(cudnnBackendGetAttribute(survey.profile, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                     CUDNN_TYPE_CHAR, PROFILE_BYTES - 1, &length, text));
    return puts(text) < 0;
}

int main(int argc, char **argv)
{
    static char text[PROFILE_BYTES];
    log_set_name("gpu_plans");
    require(cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &survey.profile));
    if (argc == 2 && strcmp(argv[1], "--dump") == 0) return dump_profile(text);
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file) {
        fputs("usage: gpu_plans PROFILE.json | --dump\n", stderr);
        return ERROR_USAGE;
    }
    const size_t length = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    require(cudnnBackendSetAttribute(survey.profile, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                     CUDNN_TYPE_CHAR, (int64_t)length, text));
    require(cudnnBackendFinalize(survey.profile));

    printf("cuDNN %zu\n", cudnnGetVersion());
    check_binding();
    for (survey.precision = 0; survey.precision < COUNT_OF(precision_names); survey.precision++) {
        survey.shape_count = survey.plans = survey.most_workspace = 0;
        for (size_t i = 0; model_name_at(i); i++) check_model(model_name_at(i));
        check_suite();
        printf("%s: %zu plans for %zu shapes, with at most %zu MiB of workspace\n",
               precision_names[survey.precision], survey.plans, survey.shape_count,
               survey.most_workspace >> 20);
    }
    /* Without a libcuda.so.1, cuDNN hides these, and the order of the rest might not be a real GPU's. */
    printf("%zu engines that need a compiler were passed over\n", survey.compiled_engines);
    return survey.failures > 0 || survey.compiled_engines == 0;
}
