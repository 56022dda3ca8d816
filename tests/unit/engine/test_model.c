/* The models' tables, chunks, starting weights and frozen tensors. tests/peers/ compares them with PyTorch.
 */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "common/half.h"
#include "common/layout/encoding.h"
#include "common/util.h"
#include "vision/model/model_layout.h"

static struct model *try_model(const char *name, int64_t classes, uint32_t size, const char *freeze,
                               struct error *err)
{
    struct model_settings settings = {.num_classes = classes};
    copy_text(settings.name, sizeof settings.name, name);
    copy_text(settings.freeze, sizeof settings.freeze, freeze);
    if (!size && !model_usual_image_size(name, &size, err)) return NULL;
    return model_create(&settings, size, err);
}

static struct model *make_model(const char *name, int64_t classes, const char *freeze)
{
    struct error err;
    struct model *model = try_model(name, classes, 0, freeze, &err);
    assert_non_null(model);
    return model;
}

static void counts_equal_the_published_ones(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int64_t classes;
        uint64_t parameters;
        double multiply_adds, unit;
    } table[] = {
        {"resnet18", 1000, 11689512, 1814, 1e6},
        {"resnet34", 1000, 21797672, 3664, 1e6},
        {"resnet50", 1000, 25557032, 4089, 1e6},
        {"resnet50_v1", 1000, 25557032, 3858, 1e6},
        {"resnet101", 1000, 44549160, 7801, 1e6},
        {"resnet101_v1", 1000, 44549160, 7570, 1e6},
        {"resnet152", 1000, 60192808, 11514, 1e6},
        {"resnet152_v1", 1000, 60192808, 11282, 1e6},
        {"seresnet50", 1000, 28088024, 4092, 1e6},
        {"resnext101_32x4d", 1000, 44177704, 7970, 1e6},
        {"seresnext101_32x4d", 1000, 48955416, 7975, 1e6},
        {"resnet20_he", 10, 269722, 406, 1e5},
        {"resnet32_he", 10, 464154, 689, 1e5},
        {"resnet56_he", 10, 853018, 1255, 1e5},
        {"resnet110_he", 10, 1727962, 2529, 1e5},
        {"resnet20", 10, 269722 + 2752, 408, 1e5},
    };
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        struct model *model = make_model(table[i].name, table[i].classes, "");
        assert_int_equal(model_parameters(model), table[i].parameters);
        assert_int_equal(lround((double)model_multiply_adds(model) / table[i].unit), table[i].multiply_adds);
        model_destroy(model);
    }
}

static void resnet50_has_161_trainable_tensors(void **state)
{
    (void)state;
    struct model *model = make_model("resnet50", 1000, "");
    int trainable = 0;
    for (int i = 0; i < model->tensor_count; i++) trainable += tensor_is_parameter(&model->tensors[i]);
    assert_int_equal(trainable, 161);
    model_destroy(model);
}

static struct layout *layout_in(const struct model *model, enum precision precision)
{
    static struct job job;
    job.training.precision = precision;
    struct layout *layout = model_layout(model, &job, NULL, &(struct error){0});
    assert_non_null(layout);
    return layout;
}

static void check_chunks(const struct model *model)
{
    struct layout *layout = layout_in(model, PRECISION_TF32);
    size_t end = 0;
    for (const struct chunk *chunk = layout->chunks; chunk < layout->chunks + layout->chunk_count; chunk++) {
        assert_int_equal(chunk->offset, end);
        assert_int_equal(chunk->count % TENSOR_ALIGNMENT, 0);
        assert_in_range(chunk->count, 1, MIN_OF(1 << 18, model->floats / 6 + 32) * 5 / 4);
        assert_int_equal(chunk->continues, model->tensors[chunk->first_tensor].offset < chunk->offset);
        assert_int_equal(chunk_weights_bytes(layout, chunk), chunk->count * sizeof(float));
        end += chunk->count;
    }
    assert_int_equal(end, model->floats);
    assert_true(layout->chunk_count >= 6);
    layout_destroy(layout);
}

static void every_model_keeps_the_rules_that_backends_and_shards_rely_on(void **state)
{
    (void)state;
    for (size_t i = 0; model_name_at(i); i++) {
        struct model *model = make_model(model_name_at(i), 10, "");
        check_chunks(model);
        for (int t = 0; t < model->tensor_count; t++)
            assert_int_equal(model_find_tensor(model, model->tensors[t].name), t);
        model_destroy(model);
    }
}

static void only_kernels_travel_rounded(void **state)
{
    (void)state;
    struct model *model = make_model("resnet8", 10, "");
    const struct chunk stem = {.count = model->tensors[2].offset, .tensor_count = 2};
    size_t kernel = model->tensors[1].offset;
    float *weights = malloc(stem.count * sizeof *weights);
    for (size_t i = 0; i < stem.count; i++) weights[i] = 1.1F;
    struct layout *layout = layout_in(model, PRECISION_BF16);
    uint16_t *wire = malloc(chunk_weights_bytes(layout, &stem));
    chunk_encode(layout, &stem, weights, wire);
    assert_int_equal(wire[kernel - 1], 0x3f8d);
    assert_memory_equal(wire + kernel, weights + kernel, (stem.count - kernel) * sizeof *weights);
    layout_destroy(layout);
    free(wire);
    free(weights);
    model_destroy(model);
}

/* Every value comes back, and the points beside each midpoint go to the nearer neighbour. */
static void check_format(uint16_t infinity, float (*widen)(uint16_t), uint16_t (*narrow)(float))
{
    for (uint16_t bits = 0; bits + 1 < infinity; bits++) {
        float middle = (float)(((double)widen(bits) + widen(bits + 1)) / 2);
        assert_int_equal(narrow(-widen(bits)), bits | 0x8000);
        assert_int_equal(narrow(nextafterf(middle, 0)), bits);
        assert_int_equal(narrow(middle), bits + bits % 2);
        assert_int_equal(narrow(nextafterf(middle, INFINITY)), bits + 1);
    }
    assert_int_equal(narrow(INFINITY), infinity);
    assert_true(isnan(widen(narrow(float_from_bits(0x7f800001)))));
}

static void sixteen_bit_formats_round_to_even(void **state)
{
    (void)state;
    assert_true(fp16_to_float(0x3c00) == 1 && fp16_to_float(0x7bff) == 65504 && fp16_to_float(1) == 0x1p-24F);
    assert_int_equal(fp16_from_float(65520), 0x7c00);
    check_format(0x7c00, fp16_to_float, fp16_from_float);
    check_format(0x7f80, bf16_to_float, bf16_from_float);
}

static void kernels_start_normal_and_follow_the_seed(void **state)
{
    (void)state;
    struct model *model = make_model("resnet8", 10, "");
    size_t bytes = model->floats * sizeof(float);
    float *first = memset(malloc(bytes), 0xff, bytes), *second = calloc(1, bytes);
    model_initialize(model, 1, first);
    model_initialize(model, 1, second);
    assert_memory_equal(first, second, bytes);
    model_initialize(model, 2, second);
    assert_memory_not_equal(first, second, bytes);

    const struct tensor *kernel = &model->tensors[model_find_tensor(model, "layer3.0.conv2.weight")];
    double moments[5] = {0};
    for (size_t i = 0; i < kernel->count; i++)
        for (int power = 1; power <= 4; power++)
            moments[power] +=
                pow(first[kernel->offset + i] / sqrt(2.0 / (64 * 9)), power) / (double)kernel->count;
    assert_true(fabs(moments[1]) < 0.02 && fabs(moments[2] - 1) < 0.03 && fabs(moments[4] - 3) < 0.2);
    free(first);
    free(second);
    model_destroy(model);
}

static bool is_frozen(const char *patterns, const char *tensor)
{
    struct model *model = make_model("resnet20", 10, patterns);
    bool frozen = model->tensors[model_find_tensor(model, tensor)].frozen;
    model_destroy(model);
    return frozen;
}

static void patterns_name_tensors_and_modules(void **state)
{
    (void)state;
    assert_true(is_frozen("backbone", "layer3.2.bn2.running_var"));
    assert_false(is_frozen("backbone", "fc.bias") || is_frozen("*,!fc", "metrics"));
    assert_true(is_frozen("conv1, layer[12]", "layer2.1.conv1.weight"));
    assert_false(is_frozen("conv1", "layer1.0.conv1.weight"));
    assert_false(is_frozen("backbone,!layer3", "layer3.0.conv1.weight"));
    assert_true(is_frozen("*.running_mean", "bn1.running_var"));
    assert_false(is_frozen("*.running_mean", "bn1.weight"));
}

static void refusals_name_the_cause(void **state)
{
    (void)state;
    struct error err;
    assert_null(try_model("resnet-50", 10, 0, "", &err));
    assert_non_null(strstr(err.message, "did you mean resnet50?"));
    assert_null(try_model("resnet8", 10, 0, "layer4", &err));
    assert_non_null(strstr(err.message, "'layer4' names no tensor"));
    assert_null(try_model("resnet8", 10, 0, "*", &err));
    assert_non_null(strstr(err.message, "nothing to train"));
    assert_null(try_model("mnist_convnet", 10, 3, "", &err));
    assert_non_null(strstr(err.message, "raise --image-size"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_equal_the_published_ones),
        cmocka_unit_test(resnet50_has_161_trainable_tensors),
        cmocka_unit_test(every_model_keeps_the_rules_that_backends_and_shards_rely_on),
        cmocka_unit_test(only_kernels_travel_rounded),
        cmocka_unit_test(sixteen_bit_formats_round_to_even),
        cmocka_unit_test(kernels_start_normal_and_follow_the_seed),
        cmocka_unit_test(patterns_name_tensors_and_modules),
        cmocka_unit_test(refusals_name_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
