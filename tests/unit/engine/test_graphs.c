/* Whole graphs in which outputs have several readers: a tower's gradient from the real engine, against the
 * double-precision reference, which test_reference.c holds to finite differences.
 *
 * test_graphs runs them on the CPU, and test_graphs PRECISION on the CUDA backend. */
#include <math.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "common/half.h"
#include "common/log.h"
#include "common/util.h"
#include "tests/unit/engine/weight_sets.h"
#include "tests/unit/ops/problem.h"
#include "vision/model/builder.h"
#include "worker/cuda_loader.h"
#include "worker/engine/tower_inputs.h"

enum { IMAGES = 4, SIDE = 7, CLASSES = 5, MAX_LAYERS = 128 };

/* A CPU computes convolutions by other methods if their channels fill its vectors. */
static uint32_t channels = 10;

static const struct backend *backend = &cpu_backend;
static enum precision precision = PRECISION_FP32;

/* Of a tensor's gradient, relative to its length. Losing one reader of five changes it by about 0.4. */
static const double tolerances[] = {
    [PRECISION_FP32] = 1e-4, [PRECISION_TF32] = 0.01, [PRECISION_BF16] = 0.06, [PRECISION_FP16] = 0.01};

struct tower {
    struct plan plan;
    struct device_task task;
    float *weights, *gradient;
    struct error failure;
    sem_t over;
};

static void on_event(void *context, const struct device_event *event)
{
    struct tower *tower = context;
    if (event->kind == DEVICE_SUM) {
        memcpy(tower->gradient + tower->plan.layout->chunks[event->chunk].offset, event->sum->data,
               event->sum->bytes);
        buffer_unref(event->sum);
        return;
    }
    if (event->kind == DEVICE_FAILED) tower->failure = *event->error;
    sem_post(&tower->over);
}

/* The caller frees the gradient. */
static float *engine_gradient(struct tower *tower, int64_t threads, bool cuda_graphs)
{
    struct device_settings settings = {.threads = threads, .gpu_towers = 1, .cuda_graphs = cuda_graphs};
    struct devices *devices = devices_open(
        &(struct devices_config){&tower->plan, &settings, on_event, tower, .quiet = true, .backend = backend},
        &tower->failure);
    if (!devices) fail_msg("%s", tower->failure.message);
    tower->gradient = test_array(tower->plan.model->floats, sizeof(float));
    devices_run(devices, &tower->task);
    sem_wait(&tower->over);
    devices_destroy(devices);
    assert_string_equal(tower->failure.message, "");
    return tower->gradient;
}

/* Rounds as the device stores outputs, so that both pools see the same near ties and pick the same winner. */
static void round_outputs(double *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (precision == PRECISION_BF16) values[i] = bf16_to_float(bf16_from_float((float)values[i]));
        if (precision == PRECISION_FP16) values[i] = fp16_to_float(fp16_from_float((float)values[i]));
    }
}

/* Every reader adds straight into its producer's gradient. The caller frees the result. */
static double *reference_gradient(const struct tower *tower)
{
    static const float mean[IMAGE_CHANNELS] = {0.5F, 0.5F, 0.5F}, std[IMAGE_CHANNELS] = {0.25F, 0.25F, 0.25F};
    const struct model *model = tower->plan.model;
    double *weights = test_array(model->floats, sizeof(double));
    double *gradient = test_array(model->floats, sizeof(double));
    for (size_t i = 0; i < model->floats; i++) weights[i] = tower->weights[i];
    void *inputs = test_array(tower_inputs_bytes(&tower->plan), 1);
    tower_inputs_fill(&tower->plan, &tower->task, inputs);

    struct reference layers[MAX_LAYERS];
    assert_in_range(model->layer_count, 1, MAX_LAYERS);
    for (int i = 0; i < model->layer_count; i++) {
        const struct layer *layer = &model->layers[i];
        size_t count = activation_count(IMAGES, layer->out);
        layers[i] = (struct reference){
            .model = model,
            .layer = i,
            .images = IMAGES,
            .mean = mean,
            .std = std,
            .tower = tower_inputs_locate(&tower->plan, inputs, batch_pixels(tower->task.batch->data, IMAGES)),
            .training = true,
            .running_statistics = layer->mean != NONE && model->tensors[layer->mean].frozen,
            .weights = weights,
            .gradient = gradient,
            .output = test_array(count, sizeof(double)),
            .output_gradient = test_array(count, sizeof(double))};
        for (int k = 0; k < LAYER_INPUTS; k++) {
            if (layer->inputs[k] == NONE) continue;
            layers[i].input[k] = layers[layer->inputs[k]].output;
            layers[i].input_gradient[k] = layers[layer->inputs[k]].output_gradient;
        }
        reference_forward(&layers[i]);
        if (!layer->logits) round_outputs(layers[i].output, count);
    }
    for (int i = model->layer_count - 1; i >= 0; i--) {
        reference_backward(&layers[i]);
        free(layers[i].output);
        free(layers[i].output_gradient);
    }
    free(inputs);
    free(weights);
    return gradient;
}

static void make_task(struct tower *tower)
{
    const struct layout *layout = tower->plan.layout;
    tower->task = (struct device_task){.key = {SPLIT_TRAIN, 1, 0},
                                       .node = {0, 1},
                                       .batch = buffer_create(batch_bytes(IMAGES, 1, tower->plan.image_size)),
                                       .loss_scale = precision == PRECISION_FP16 ? 128 : 1};
    /* Multiples of 1/64 are exact in 16 bits, so the reference sees the kernels that the device does. */
    tower->weights = test_array(layout->floats, sizeof(float));
    model_initialize(tower->plan.model, 1, tower->weights);
    for (size_t i = 0; i < layout->floats; i++) tower->weights[i] = roundf(tower->weights[i] * 64) / 64;
    tower->task.weights = weight_set_of(layout, tower->weights);
    struct buffer *batch = tower->task.batch;
    for (size_t i = 0; i < batch->bytes; i++) ((uint8_t *)batch->data)[i] = (uint8_t)random_at(2, i);
    for (int i = 0; i < IMAGES; i++) batch_labels(batch->data)[i] = i % 2;
}

static void compare(const char *graph, const struct model *model, const float *actual, const double *expected)
{
    /* Some gradients cancel to zero, such as a bias's before a norm. The largest gives their error a scale.
     */
    double errors[4 * MAX_LAYERS] = {0}, lengths[4 * MAX_LAYERS] = {0}, longest = 0;
    for (int t = 0; t < model->tensor_count; t++) {
        const struct tensor *tensor = &model->tensors[t];
        if (!tensor_is_parameter(tensor) || tensor->frozen) continue;
        for (size_t i = tensor->offset; i < tensor->offset + tensor->count; i++) {
            errors[t] = hypot(errors[t], actual[i] - expected[i]);
            lengths[t] = hypot(lengths[t], expected[i]);
        }
        longest = fmax(longest, lengths[t]);
    }
    assert_true(longest > 0);
    for (int t = 0; t < model->tensor_count; t++)
        if (!(errors[t] <= tolerances[precision] * fmax(lengths[t], longest / 50)))
            fail_msg("%s: the gradient of %s, of length %g, is off by %g", graph, model->tensors[t].name,
                     lengths[t], errors[t]);
}

static struct builder b;

/* A name that no other layer has. Valid until the next call. */
static const char *fresh_name(void)
{
    static char name[TENSOR_NAME_BYTES];
    snprintf(name, sizeof name, "layer%d", b.model->layer_count);
    return name;
}

static int begin(void)
{
    return builder_start(&b, NULL, (struct shape){SIDE, SIDE, IMAGE_CHANNELS});
}

static const struct pool_form halving = {.size = 3, .stride = 2, .padded = true};

static int conv(int x, uint32_t size, uint32_t stride)
{
    return build_conv(&b, fresh_name(), x,
                      (struct conv_form){.channels = channels, .size = size, .stride = stride});
}

static int norm(int x, int residual, bool relu)
{
    return build_norm(&b, fresh_name(), x, residual, relu);
}

static int linear(int x, bool relu)
{
    return build_linear(&b, fresh_name(), x, channels, relu);
}

static int pool(int x)
{
    return build_global_pool(&b, fresh_name(), x);
}

/* Sums a projection of every output that has no reader yet, and puts a head on that. */
static void add_head(int side)
{
    int sum = NONE;
    for (int i = 0, count = b.model->layer_count; i < count; i++) {
        if (model_count_readers(b.model, i) > 0 || i == side) continue;
        int term = linear(pool(i), false);
        sum = sum == NONE ? term : build_add(&b, fresh_name(), sum, term);
    }
    build_loss(&b, build_linear(&b, "head", sum, CLASSES, ACTIVATION_NONE));
    if (side != NONE) builder_add_side_loss(&b, side, 0.4F);
}

/* Finishes the builder's model, and checks its gradient. */
static void check(const char *graph)
{
    add_head(model_find_layer(b.model, "side head"));
    const uint32_t side = b.model->layers[0].out.height;
    struct tower *tower = test_array(1, sizeof *tower);
    struct plan *plan = &tower->plan;
    *plan = (struct plan){.job.training.precision = precision,
                          .model = builder_finish(&b, &tower->failure),
                          .towers = 1,
                          .tower_images = IMAGES,
                          .image_size = side};
    *vision_of(&plan->job) =
        (struct vision_options){.data = {.mean = {0.5, 0.5, 0.5}, .std = {0.25, 0.25, 0.25}},
                                .training = {.mixup = 0.2, .mix_probability = 1}};
    if (plan->model) plan->layout = model_layout(plan->model, &plan->job, NULL, &tower->failure);
    if (!plan->layout) fail_msg("%s: %s", graph, tower->failure.message);
    sem_init(&tower->over, 0, 0);
    make_task(tower);

    double *expected = reference_gradient(tower);
    float *actual = engine_gradient(tower, 1, true), *again = engine_gradient(tower, 3, false);
    compare(graph, plan->model, actual, expected);
    assert_memory_equal(actual, again, plan->model->floats * sizeof(float));

    free(expected);
    free(actual);
    free(again);
    free(tower->weights);
    weight_set_unref(tower->task.weights);
    buffer_unref(tower->task.batch);
    sem_destroy(&tower->over);
    layout_destroy(plan->layout);
    model_destroy(plan->model);
    free(tower);
}

/* `x` and `other` have the same shape. */
static int layer_of_kind(enum layer_kind kind, int x, int other, bool relu)
{
    switch (kind) {
    case LAYER_CONV: return conv(x, 3, 1);
    case LAYER_NORM: return norm(x, other, relu);
    case LAYER_BIAS: return build_bias(&b, fresh_name(), x, relu);
    case LAYER_MAX_POOL: return build_max_pool(&b, "max pool", x, halving);
    case LAYER_GLOBAL_POOL: return pool(x);
    case LAYER_LINEAR: return linear(pool(x), relu);
    case LAYER_ADD: return build_add(&b, "add", x, other);
    case LAYER_GATE: return build_gate(&b, "gate", x, other, pool(other), relu);
    case LAYER_SUBSAMPLE: return build_subsample(&b, "subsample", x, channels, 2);
    case LAYER_DROPOUT: return build_dropout(&b, "dropout", x, 0.25F);
    case LAYER_UNIT: return build_unit(&b, "unit", pool(x));
    case LAYER_AVERAGE_POOL: return build_average_pool(&b, "average pool", x, halving);
    case LAYER_CONCAT: return build_concat(&b, "concat", (int[]){x, other, x}, 3);
    case LAYER_DROP_PATH: return build_drop_path(&b, "drop path", x, other, 0.4F, relu);
    default: return x;
    }
}

static void every_kind_of_layer_may_have_many_readers(void **state)
{
    (void)state;
    static const int counts[] = {2, 3, 5};
    for (enum layer_kind kind = LAYER_CONV; kind < LAYER_KIND_COUNT; kind++) {
        if (layer_rules(kind).pixels == NO_OUTPUT) continue;
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            int x = conv(begin(), 3, 1);
            x = layer_of_kind(kind, x, x, false);
            for (int reader = 0; reader < counts[i]; reader++) conv(x, 1, 1);
            char graph[64];
            snprintf(graph, sizeof graph, "kind %d with %d readers", kind, counts[i]);
            check(graph);
        }
    }
}

/* Each of these is fused on a GPU while `extra` is 0. Further readers must make the fusion step aside. */
static void fusions_give_way_to_other_readers(void **state)
{
    (void)state;
    for (int extra = 0; extra <= 2; extra++) {
        int input = begin();
        conv(input, 3, 2);
        for (int i = 0; i < extra; i++) conv(input, 3, 2);
        check("a stem and its input");

        int x = norm(conv(begin(), 3, 1), NONE, false);
        build_max_pool(&b, "max pool", x, halving);
        for (int i = 0; i < extra; i++) conv(x, 1, 1);
        check("a norm and its pool");

        x = conv(begin(), 3, 1);
        int shortcut = norm(conv(x, 1, 1), NONE, false);
        conv(norm(conv(x, 3, 1), shortcut, false), 3, 1);
        for (int i = 0; i < extra; i++) conv(shortcut, 3, 1);
        check("a norm and its shortcut");

        x = conv(begin(), 3, 1);
        x = norm(conv(x, 3, 1), x, false);
        conv(x, 1, 2);
        for (int i = 0; i <= extra; i++) conv(x, 1, 2);
        check("a compact gradient");
    }
}

/* An absorbed layer writes its part of a gradient when its absorber runs, before layers that come between. */
static void fused_layers_add_to_their_inputs_gradients(void **state)
{
    (void)state;
    int x = conv(begin(), 3, 1);
    int shortcut = norm(x, NONE, false), pooled = norm(x, NONE, false);
    conv(x, 3, 1);
    conv(norm(x, shortcut, false), 3, 1);
    build_max_pool(&b, "max pool", pooled, halving);
    check("a convolution with four readers, two of them absorbed");
}

static void a_side_head_adds_its_weighted_gradient(void **state)
{
    (void)state;
    int x = conv(begin(), 3, 1);
    build_linear(&b, "side head", pool(x), CLASSES, ACTIVATION_NONE);
    conv(x, 3, 1);
    check("two heads");
}

/* Unlike ReLU, these need their input in backward, and must not be fused with a pool. */
static void other_activations_keep_what_backward_needs(void **state)
{
    (void)state;
    for (enum activation activation = ACTIVATION_RELU6; activation < ACTIVATION_COUNT; activation++) {
        int x = conv(begin(), 3, 1);
        x = build_norm(&b, fresh_name(), x, NONE, activation);
        int gate = build_linear(&b, fresh_name(), pool(x), channels, activation);
        x = build_norm(&b, fresh_name(), build_gate(&b, "gate", x, NONE, gate, ACTIVATION_NONE), NONE,
                       activation);
        build_max_pool(&b, "max pool", x, halving);
        check("an activation");
    }
}

/* On a CPU, the depthwise convolution absorbs the first norm, and the 1x1 ones the second norm or the gate.
 */
static void inverted_residual_blocks_are_fused(void **state)
{
    (void)state;
    for (uint32_t form = 0; form < 4; form++) {
        const uint32_t wide = form % 2 ? 32 : 24;
        const enum activation activation = form < 2 ? ACTIVATION_SILU : ACTIVATION_HARD_SWISH;
        int x = begin();
        x = build_conv(&b, fresh_name(), x, (struct conv_form){.channels = wide, .size = 1});
        x = build_norm(&b, fresh_name(), x, NONE, activation);
        x = build_conv(
            &b, "depthwise", x,
            (struct conv_form){
                .channels = wide, .size = form % 2 ? 5 : 3, .stride = 1 + form / 2, .groups = wide});
        x = build_norm(&b, fresh_name(), x, NONE, activation);
        if (form % 3 == 0) x = build_gate(&b, "gate", x, NONE, pool(x), ACTIVATION_NONE);
        conv(x, 1, 1);
        if (form == 2) builder_weight(&b, model_find_layer(b.model, "depthwise"))->frozen = true;
        check("an inverted residual block");
    }
}

/* On a CPU, each of these convolutions measures its output for the norm, and finishes the norm's gradient. */
static void norms_delegate_to_narrow_convolutions(void **state)
{
    (void)state;
    enum { PLAIN, RESIDUAL, TWO_READERS, FROZEN_NORM, FIRST_TO_LEARN, FORMS };
    for (int form = 0; form < 2 * FORMS; form++) {
        const int before = conv(begin(), 3, 1);
        int x = form < FORMS
                    ? conv(before, 1, 1)
                    : build_conv(&b, "depthwise", before,
                                 (struct conv_form){.channels = channels, .size = 3, .groups = channels});
        x = norm(x, form % FORMS == RESIDUAL ? before : NONE, true);
        for (int i = 0; i < b.model->tensor_count; i++) {
            struct tensor *tensor = &b.model->tensors[i];
            tensor->frozen = form % FORMS == (tensor->layer == x ? FROZEN_NORM : FIRST_TO_LEARN);
        }
        conv(x, 3, 1);
        if (form % FORMS == TWO_READERS) conv(x, 1, 1);
        check("a norm that delegates");
    }
}

static int sized_conv(int x, uint32_t outputs, uint32_t size, uint32_t stride)
{
    return build_conv(&b, fresh_name(), x,
                      (struct conv_form){.channels = outputs, .size = size, .stride = stride});
}

/* On a CPU, each convolution computes the norm before it, band by band. With a residual, it also writes that
 * norm's output for the next block. The sizes give bands of a few rows, of several images, and shared by
 * threads. */
static void residual_blocks_are_fused_in_bands(void **state)
{
    (void)state;
    static const struct {
        uint32_t side, wide, narrow, size, stride;
    } forms[] = {
        {29, 16, 16, 3, 1},  {38, 16, 32, 3, 2},  {17, 64, 64, 1, 1},  {21, 64, 16, 1, 2},
        {3, 256, 576, 1, 1}, {6, 144, 128, 3, 1}, {5, 144, 128, 3, 2},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const uint32_t wide = forms[i].wide, size = forms[i].size;
        int x = builder_start(&b, NULL, (struct shape){forms[i].side, forms[i].side, IMAGE_CHANNELS});
        int first = norm(sized_conv(x, wide, 3, 1), NONE, true);
        x = norm(sized_conv(first, wide, size, 1), first, true);
        norm(sized_conv(norm(sized_conv(x, forms[i].narrow, size, forms[i].stride), NONE, true), 16, size, 1),
             NONE, false);
        sized_conv(x, 16, 1, 1);
        char graph[64];
        snprintf(graph, sizeof graph, "form %zu", i);
        check(graph);
    }
}

/* Mostly one of the latest layers, so that the graph grows deep as well as wide. Never the input. */
static int pick_layer(struct random *random)
{
    uint64_t choices = (uint64_t)b.model->layer_count - 1;
    if (random_below(random, 2)) choices = MIN_OF(choices, 2);
    return b.model->layer_count - 1 - (int)random_below(random, choices);
}

static void add_random_layer(struct random *random)
{
    int x = pick_layer(random), other = pick_layer(random);
    uint32_t side = builder_shape(&b, x).height;
    if (builder_shape(&b, other).height != side) other = x;
    bool relu = random_below(random, 2);
    enum layer_kind kind = LAYER_CONV + random_below(random, LAYER_UNIT - LAYER_CONV);
    /* A norm over four values is too ill-conditioned to compare. */
    if (side == 1 && kind == LAYER_NORM) kind = LAYER_ADD;
    switch (side == 1 ? 0 : random_below(random, 6)) {
    case 1: norm(x, NONE, false); break;
    case 2: norm(x, other, relu); break;
    case 3: conv(x, 1, 2); break;
    default: layer_of_kind(kind, x, other, relu); break;
    }
}

/* Only in fp32: in fewer bits, a deep graph's ReLUs and pools decide otherwise than the reference's. */
static void random_graphs_with_frozen_layers_match(void **state)
{
    (void)state;
    if (precision != PRECISION_FP32) skip();
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct random random = {.key = seed};
        int input = begin();
        for (uint64_t stems = 1 + random_below(&random, 2); stems > 0; stems--)
            conv(input, 3, 1 + (uint32_t)random_below(&random, 2));
        for (int i = 0; i < 14; i++) add_random_layer(&random);
        for (int i = 0; i < b.model->tensor_count && seed % 2; i++) {
            struct tensor *tensor = &b.model->tensors[i];
            tensor->frozen = random_at(seed + 1, (uint64_t)tensor->layer) % 3 == 0;
        }
        char graph[64];
        snprintf(graph, sizeof graph, "seed %d", (int)seed);
        check(graph);
    }
}

int main(int argc, char **argv)
{
    log_set_level(LOG_ERROR);
    if (argc > 1) {
        if (!precision_named(argv[1], &precision)) {
            fputs("usage: test_graphs [fp32|tf32|bf16|fp16]\n", stderr);
            return ERROR_USAGE;
        }
        struct error err;
        bool gpu_present;
        backend = cuda_backend_load(&gpu_present, &err);
        if (!backend) return log_failure(&err);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_layer_may_have_many_readers),
        cmocka_unit_test(fusions_give_way_to_other_readers),
        cmocka_unit_test(fused_layers_add_to_their_inputs_gradients),
        cmocka_unit_test(a_side_head_adds_its_weighted_gradient),
        cmocka_unit_test(other_activations_keep_what_backward_needs),
        cmocka_unit_test(inverted_residual_blocks_are_fused),
        cmocka_unit_test(norms_delegate_to_narrow_convolutions),
        cmocka_unit_test(random_graphs_with_frozen_layers_match),
    };
    const struct CMUnitTest sized[] = {cmocka_unit_test(residual_blocks_are_fused_in_bands)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (backend != &cpu_backend) return failed;
    channels = 16;
    return failed + cmocka_run_group_tests(tests, NULL, NULL) + cmocka_run_group_tests(sized, NULL, NULL);
}
