/* Beyond the numbers, this holds a backend to what it declares: memory that an op did not ask to keep is
 * poisoned between calls, and it may write nothing but its results. */
#include "tests/unit/ops/suite.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>
#include <xxhash.h>

#include "common/half.h"
#include "common/util.h"
#include "tests/unit/ops/problem.h"
#include "tests/unit/ops/rig.h"

/* A value may be off by this much of its own size plus its tensor's root mean square. */
static const double tolerances[] = {
    [PRECISION_FP32] = 2e-5, [PRECISION_TF32] = 3e-3, [PRECISION_BF16] = 1.6e-2, [PRECISION_FP16] = 2e-3};

struct test {
    const struct op_suite *suite;
    const struct op_case *spec;
};

/* A layer on the device. */
struct subject {
    const struct reference *reference;
    const struct operation *operation;
    struct op *op;
    struct op_config config;
    struct op_needs needs;
    struct operands operands;
};

struct trial {
    const struct op_suite *suite;
    struct problem *problem;
    struct rig rig;
    struct subject tested, absorbed; /* The second has no op unless the case absorbs. */
    bool compares;                   /* With the reference. A repeat only has to give the same digest. */
    uint64_t digest;
};

static void compare(struct trial *t, const char *what, const float *got, const double *wanted, size_t count,
                    double tolerance)
{
    t->digest = XXH64(got, count * sizeof *got, t->digest);
    if (!t->compares) return;
    double squares = 0;
    for (size_t i = 0; i < count; i++) squares += wanted[i] * wanted[i];
    double typical = sqrt(squares / (double)count);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(got[i] - wanted[i]) <= tolerance * (fabs(wanted[i]) + typical)))
            fail_msg("%s[%zu] is %.9g, not %.9g (typically %.3g)", what, i, got[i], wanted[i], typical);
}

/* A CPU computes in fp32 whatever the precision. */
static double tolerance_of(const struct trial *t)
{
    return tolerances[t->rig.backend->host_memory ? PRECISION_FP32 : t->suite->precision];
}

static size_t count_of(const struct trial *t, const struct layer *layer)
{
    return activation_count(t->problem->spec->images, layer->out);
}

static float *read_activation(struct trial *t, const struct layer *layer, const void *memory)
{
    struct error err;
    float *values = test_array(count_of(t, layer), sizeof *values);
    if (!t->rig.backend->read_activation(t->rig.device, layer, values, memory, &err))
        fail_msg("%s", err.message);
    return values;
}

static void *new_activation(struct trial *t, const struct layer *layer)
{
    return rig_allocate(&t->rig, t->rig.backend->activation_bytes(t->rig.device, layer));
}

/* Afterwards `values` are as the device rounded them, so both sides start from the same numbers. */
static void *send_activation(struct trial *t, const struct layer *layer, double *values)
{
    size_t count = count_of(t, layer);
    float *floats = test_array(count, sizeof *floats);
    for (size_t i = 0; i < count; i++) floats[i] = (float)values[i];
    void *memory = new_activation(t, layer);
    struct error err;
    if (!t->rig.backend->write_activation(t->rig.device, layer, memory, floats, &err))
        fail_msg("%s", err.message);
    free(floats);
    floats = read_activation(t, layer, memory);
    for (size_t i = 0; i < count; i++) {
        assert_true(fabs(floats[i] - values[i]) <= fabs(values[i]) / 256 + 1e-7);
        values[i] = floats[i];
    }
    free(floats);
    return memory;
}

/* Afterwards `wanted` holds the device's values. */
static void check_activation(struct trial *t, const char *what, const struct layer *layer, const void *memory,
                             double *wanted, double tolerance)
{
    float *got = read_activation(t, layer, memory);
    compare(t, what, got, wanted, count_of(t, layer), tolerance);
    for (size_t i = 0; i < count_of(t, layer); i++) wanted[i] = got[i];
    free(got);
}

static struct layer compact_layer(const struct layer *whole)
{
    struct layer compact = *whole;
    compact.out = compact_shape(whole->out);
    return compact;
}

/* Where value i of a compact gradient lies in the whole one. */
static size_t place_in_whole(struct shape whole, size_t i)
{
    struct shape compact = compact_shape(whole);
    size_t pixel = i / whole.channels, line = pixel / compact.width;
    size_t image = line / compact.height, y = 2 * (line % compact.height), x = 2 * (pixel % compact.width);
    return ((image * whole.height + y) * whole.width + x) * whole.channels + i % whole.channels;
}

static void prepare_subject(struct trial *t, struct subject *subject, const struct reference *reference)
{
    struct error err;
    subject->reference = reference;
    subject->config.model = &t->problem->model;
    subject->config.layer = reference->layer;
    subject->operation = t->rig.backend->operations[t->problem->layers[reference->layer].kind];
    subject->op = subject->operation->prepare(t->rig.device, &subject->config, &subject->needs, &err);
    if (!subject->op) fail_msg("%s", err.message);
}

static void prepare(struct trial *t)
{
    const struct op_case *spec = t->problem->spec;
    struct op_config *config = &t->tested.config;
    config->trains = problem_has_backward(t->problem);
    config->weight_gradient = config->trains && !spec->frozen;
    config->may_compact_gradient = spec->compact;
    for (int i = 0; i < LAYER_INPUTS; i++) config->input_gradient[i] = problem_wants_gradient(t->problem, i);
    if (spec->absorbs) {
        int input = t->problem->absorbed.layer;
        struct op_config *own = &t->absorbed.config;
        own->input_gradient[0] = config->input_gradient[input];
        own->weight_gradient = config->trains && spec->kind != LAYER_CONV && !spec->absorbed_is_frozen;
        config->input_gradient[input] = own->trains = own->weight_gradient || own->input_gradient[0];
        prepare_subject(t, &t->absorbed, &t->problem->absorbed);
        config->absorbable[input] = t->absorbed.op;
    }
    prepare_subject(t, &t->tested, &t->problem->reference);
    const struct op_needs *needs = &t->tested.needs;
    assert_ptr_equal(needs->absorbs, t->absorbed.op);
    assert_true(!spec->compact || needs->writes_compact_gradient || needs->accepts_compact_gradient);
}

/* The layer whose output is shaped like that input. NULL where nothing lies there. */
static const struct layer *input_layer(const struct trial *t, const struct subject *subject, int input)
{
    const struct layer *layers = t->problem->layers, *own = &layers[subject->reference->layer];
    if (subject == &t->absorbed) return input == 0 && own->kind != LAYER_INPUT ? own : NULL;
    bool is_absorbed = t->absorbed.op && input == t->absorbed.reference->layer;
    return subject->reference->input[input] && !is_absorbed ? &layers[input] : NULL;
}

static void send_own_operands(struct trial *t, struct subject *subject)
{
    const struct reference *r = subject->reference;
    struct operands *o = &subject->operands;
    o->training = r->training;
    o->running_statistics = r->running_statistics;
    o->packed = rig_allocate(&t->rig, subject->needs.packed_bytes);
    o->saved = rig_allocate(&t->rig, subject->needs.saved_bytes);
    o->scratch = rig_allocate(&t->rig, subject->needs.scratch_bytes);
    for (int i = 0; i < LAYER_INPUTS; i++)
        if (input_layer(t, subject, i))
            o->input[i] = send_activation(t, input_layer(t, subject, i), r->input[i]);
}

static void send_operands(struct trial *t)
{
    struct rig *rig = &t->rig;
    const struct reference *r = &t->problem->reference;
    struct operands *o = &t->tested.operands;
    o->gradient = rig_allocate(rig, r->model->floats * sizeof(float));
    o->tower.constants = rig_copy_in(rig, r->tower.constants, sizeof *r->tower.constants);
    o->tower.labels = rig_copy_in(rig, r->tower.labels, r->images * sizeof *r->tower.labels);
    o->tower.pixels = rig_copy_in(rig, r->tower.pixels, problem_pixels(t->problem));
    o->tower.mix = o->tower.blend = rig_copy_in(rig, r->tower.mix, r->images * sizeof *r->tower.mix);
    size_t classes = t->problem->spec->in.channels;
    if (r->tower.marks) o->tower.marks = rig_copy_in(rig, r->tower.marks, r->images * classes);
    if (r->tower.class_weights)
        o->tower.class_weights = rig_copy_in(rig, r->tower.class_weights, classes * sizeof(float));
    if (t->absorbed.op) {
        t->absorbed.operands = *o;
        send_own_operands(t, &t->absorbed);
        o->absorbed = &t->absorbed.operands;
    }
    send_own_operands(t, &t->tested);
    if (!case_is_loss(t->problem->spec)) o->output = new_activation(t, &t->problem->layers[TESTED_LAYER]);
}

/* As a worker holds them. The half of a rounded kernel's place that is left over holds NaN. */
static float *send_weights(struct trial *t)
{
    const struct model *model = &t->problem->model;
    size_t bytes = model->floats * sizeof(float);
    float *floats = test_array(model->floats, sizeof(float)),
          *wire = test_array(model->floats, sizeof(float));
    for (size_t i = 0; i < model->floats; i++) floats[i] = (float)t->problem->reference.weights[i];
    struct layout layout = {.precision = t->suite->precision,
                            .tensors = test_array((size_t)model->tensor_count, sizeof *layout.tensors)};
    for (int i = 0; i < model->tensor_count; i++)
        layout.tensors[i] = (struct layout_tensor){.offset = model->tensors[i].offset,
                                                   .count = model->tensors[i].count,
                                                   .rounded = model->tensors[i].kind == TENSOR_KERNEL};
    const struct chunk whole = {.count = model->floats, .tensor_count = (uint32_t)model->tensor_count};
    chunk_encode(&layout, &whole, floats, wire);
    chunk_decode(&layout, &whole, wire, memset(floats, 0xff, bytes));
    free(layout.tensors);
    float *weights = rig_copy_in(&t->rig, floats, bytes);
    free(floats);
    free(wire);
    return weights;
}

static void load(struct trial *t, const struct subject *subject)
{
    if (!subject->op || !subject->operation->load) return;
    float *weights = send_weights(t);
    subject->operation->load(subject->op, weights, subject->operands.packed, subject->operands.scratch);
    rig_wait(&t->rig, QUEUE_IN);
    rig_poison(&t->rig, weights);
    rig_poison(&t->rig, subject->operands.scratch);
}

static void check_inputs_are_unchanged(struct trial *t, const struct subject *subject)
{
    for (int i = 0; subject->op && i < LAYER_INPUTS; i++)
        if (input_layer(t, subject, i))
            check_activation(t, "input after forward", input_layer(t, subject, i), subject->operands.input[i],
                             subject->reference->input[i], 0);
}

static void forward(struct trial *t)
{
    const struct operands *o = &t->tested.operands;
    t->tested.operation->forward(t->tested.op, o);
    if (t->compares) problem_forward(t->problem);
    /* With the device's own output, both sides agree on ReLU's mask even next to zero. */
    if (o->output)
        check_activation(t, "output", &t->problem->layers[TESTED_LAYER], o->output,
                         t->problem->reference.output, tolerance_of(t));
    check_inputs_are_unchanged(t, &t->tested);
    check_inputs_are_unchanged(t, &t->absorbed);
}

static void send_output_gradient(struct trial *t)
{
    const struct layer *layer = &t->problem->layers[TESTED_LAYER];
    struct operands *o = &t->tested.operands;
    double *sum = t->problem->reference.output_gradient;
    o->output_gradient[0] = send_activation(t, layer, sum);
    if (!t->problem->spec->two_readers) return;
    o->second_is_compact = t->problem->spec->compact;
    const struct layer form = o->second_is_compact ? compact_layer(layer) : *layer;
    size_t count = count_of(t, &form);
    double *second = test_array(count, sizeof *second);
    for (size_t i = 0; i < count; i++) second[i] = random_normal(&t->problem->random);
    o->output_gradient[1] = send_activation(t, &form, second);
    for (size_t i = 0; i < count; i++)
        sum[o->second_is_compact ? place_in_whole(layer->out, i) : i] += second[i];
    free(second);
}

static struct layer gradient_form(const struct trial *t, const struct subject *subject, int input)
{
    const struct layer *layer =
        &t->problem->layers[subject == &t->absorbed ? subject->reference->layer : input];
    return subject->needs.writes_compact_gradient ? compact_layer(layer) : *layer;
}

static void prepare_backward(struct trial *t, struct subject *subject)
{
    struct operands *o = &subject->operands;
    for (int i = 0; i < LAYER_INPUTS; i++) {
        if (subject->config.input_gradient[i]) {
            const struct layer form = gradient_form(t, subject, i);
            o->input_gradient[i] = new_activation(t, &form);
        }
        if (!subject->needs.backward_reads_input[i]) rig_poison(&t->rig, (void *)o->input[i]);
    }
    if (!subject->needs.backward_reads_output) rig_poison(&t->rig, o->output);
    rig_poison(&t->rig, o->scratch);
}

static void check_input_gradients(struct trial *t, const struct subject *subject)
{
    for (int i = 0; i < LAYER_INPUTS; i++) {
        if (!subject->operands.input_gradient[i] || !input_layer(t, subject, i)) continue;
        const struct layer form = gradient_form(t, subject, i);
        double *wanted = subject->reference->input_gradient[i];
        for (size_t k = 0; subject->needs.writes_compact_gradient && k < count_of(t, &form); k++)
            wanted[k] = wanted[place_in_whole(input_layer(t, subject, i)->out, k)];
        check_activation(t, "input gradient", &form, subject->operands.input_gradient[i], wanted,
                         tolerance_of(t));
    }
}

static void backward(struct trial *t)
{
    struct subject *tested = &t->tested;
    if (tested->operands.output) send_output_gradient(t);
    prepare_backward(t, tested);
    prepare_backward(t, &t->absorbed);
    tested->operation->backward(tested->op, &tested->operands);
    if (tested->needs.defers_weight_gradient) {
        struct operands deferred = tested->operands;
        deferred.scratch = rig_allocate(&t->rig, tested->needs.weight_gradient_scratch_bytes);
        t->rig.backend->weight_gradient(tested->op, &deferred);
        rig_wait(&t->rig, QUEUE_WEIGHT_GRADIENTS);
    }
    if (t->compares) problem_backward(t->problem);
    check_input_gradients(t, tested);
    check_input_gradients(t, &t->absorbed);
}

static bool is_written(const struct trial *t, const struct tensor *tensor)
{
    if (tensor->kind == TENSOR_METRICS) return case_is_loss(t->problem->spec);
    const struct subject *owner = tensor->layer == TESTED_LAYER ? &t->tested : &t->absorbed;
    if (tensor->kind == TENSOR_NORM_MEAN || tensor->kind == TENSOR_NORM_VARIANCE)
        return !owner->operands.running_statistics;
    return owner->config.weight_gradient;
}

static void check_gradient(struct trial *t)
{
    const struct model *model = &t->problem->model;
    float *got = test_array(model->floats, sizeof *got);
    rig_download(&t->rig, got, t->tested.operands.gradient, model->floats * sizeof *got);
    size_t checked = 0;
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        if (!is_written(t, tensor)) continue;
        assert_true(is_poison(got + checked, (tensor->offset - checked) * sizeof *got));
        /* Metrics come from fp32 logits in any precision. */
        double tolerance = tensor->kind == TENSOR_METRICS ? tolerances[PRECISION_FP32] : tolerance_of(t);
        compare(t, tensor->kind == TENSOR_KERNEL ? "kernel gradient" : "per-channel result",
                got + tensor->offset, t->problem->reference.gradient + tensor->offset, tensor->count,
                tolerance);
        checked = tensor->offset + tensor->count;
    }
    assert_true(is_poison(got + checked, (model->floats - checked) * sizeof *got));
    free(got);
}

static struct device_config device_config_for(const struct op_suite *suite, uint32_t images, int threads)
{
    return (struct device_config){.images = images, .threads = threads, .precision = suite->precision};
}

/* Returns a digest of all results. */
static uint64_t run_trial(const struct test *test, int threads, bool compares)
{
    const struct op_suite *suite = test->suite;
    struct trial t = {.suite = suite,
                      .problem = problem_create(test->spec, precision_has_16_bits(suite->precision)),
                      .compares = compares};
    struct device_config config = device_config_for(suite, test->spec->images, threads);
    memcpy(config.mean, t.problem->reference.mean, sizeof config.mean);
    memcpy(config.std, t.problem->reference.std, sizeof config.std);
    rig_open(&t.rig, suite->backend, &config);
    prepare(&t);
    send_operands(&t);
    load(&t, &t.tested);
    load(&t, &t.absorbed);
    if (suite->backend->use_threads) suite->backend->use_threads(t.rig.device, MIN_OF(threads, 2));
    forward(&t);
    if (suite->backend->use_threads) suite->backend->use_threads(t.rig.device, threads);
    if (t.tested.config.trains) backward(&t);
    check_gradient(&t);
    t.tested.operation->release(t.tested.op);
    if (t.absorbed.op) t.absorbed.operation->release(t.absorbed.op);
    rig_close(&t.rig);
    problem_destroy(t.problem);
    return t.digest;
}

static void test_case(void **state)
{
    uint64_t digest = run_trial(*state, 1, true);
    if (run_trial(*state, 3, false) != digest) fail_msg("%s", "a repeat with three threads gave other bits");
}

static void test_copy_and_add(void **state)
{
    enum { COUNT = 40003 };
    const struct op_suite *suite = *state;
    struct device_config config = device_config_for(suite, 1, 2);
    struct rig rig;
    rig_open(&rig, suite->backend, &config);
    float *values = test_array(COUNT, sizeof *values);
    for (size_t i = 0; i < COUNT; i++) values[i] = (float)i;
    float *first = rig_copy_in(&rig, values, COUNT * sizeof *values);
    for (size_t i = 0; i < COUNT; i++) values[i] = 0.5F;
    float *second = rig_copy_in(&rig, values, COUNT * sizeof *values);
    float *sum = rig_allocate(&rig, COUNT * sizeof *values);
    suite->backend->copy(rig.device, QUEUE_OUT, sum, rig.device, first, COUNT * sizeof *values);
    suite->backend->add(rig.device, QUEUE_OUT, sum, second, COUNT);
    rig_download(&rig, values, sum, COUNT * sizeof *values);
    for (size_t i = 0; i < COUNT; i++) assert_true(values[i] == (float)i + 0.5F);
    suite->backend->add_bf16(rig.device, QUEUE_OUT, sum, first, COUNT);
    rig_download(&rig, values, sum, COUNT * sizeof *values);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(values[i] == bf16_round(bf16_round((float)i + 0.5F) + bf16_round((float)i)));
    free(values);
    rig_close(&rig);
}

int op_suite_run(const struct op_suite *suite)
{
    struct test *tests = test_array(op_case_count, sizeof *tests);
    struct CMUnitTest *units = test_array(op_case_count + 1, sizeof *units);
    size_t count = 0;
    for (size_t i = 0; i < op_case_count; i++) {
        tests[i] = (struct test){suite, &op_cases[i]};
        if ((op_cases[i].absorbs || op_cases[i].compact) && !suite->fuses) continue;
        units[count++] = (struct CMUnitTest){op_cases[i].name, test_case, .initial_state = &tests[i]};
    }
    units[count++] = (struct CMUnitTest){"copy and add", test_copy_and_add, .initial_state = (void *)suite};
    /* The public macro wants an array of a fixed size. */
    int failed = _cmocka_run_group_tests(suite->backend->name, units, count, NULL, NULL);
    free(units);
    free(tests);
    return failed;
}
