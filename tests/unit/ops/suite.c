/* Beyond the numbers, this holds a backend to what it declares: memory that an op did not ask to keep is
 * poisoned between calls, and it may write nothing but its results. */
#include "tests/unit/ops/suite.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>
#include <xxhash.h>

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

struct trial {
    const struct op_suite *suite;
    struct problem *problem;
    struct rig rig;
    const struct operation *operation;
    struct op *op;
    struct op_config config;
    struct op_needs needs;
    struct operands operands;
    bool compares; /* With the reference. A repeat only has to give the same digest. */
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

static float *read_activation(struct trial *t, int layer, const void *memory)
{
    struct error err;
    float *values = test_array(problem_count(t->problem, layer), sizeof *values);
    if (!t->rig.backend->read_activation(t->rig.device, &t->problem->layers[layer], values, memory, &err))
        fail_msg("%s", err.message);
    return values;
}

static void *new_activation(struct trial *t, int layer)
{
    return rig_allocate(&t->rig, t->rig.backend->activation_bytes(t->rig.device, &t->problem->layers[layer]));
}

/* Afterwards `values` are as the device rounded them, so both sides start from the same numbers. */
static void *send_activation(struct trial *t, int layer, double *values)
{
    size_t count = problem_count(t->problem, layer);
    float *floats = test_array(count, sizeof *floats);
    for (size_t i = 0; i < count; i++) floats[i] = (float)values[i];
    void *memory = new_activation(t, layer);
    struct error err;
    if (!t->rig.backend->write_activation(t->rig.device, &t->problem->layers[layer], memory, floats, &err))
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
static void check_activation(struct trial *t, const char *what, int layer, const void *memory, double *wanted,
                             double tolerance)
{
    float *got = read_activation(t, layer, memory);
    compare(t, what, got, wanted, problem_count(t->problem, layer), tolerance);
    for (size_t i = 0; i < problem_count(t->problem, layer); i++) wanted[i] = got[i];
    free(got);
}

static void prepare(struct trial *t)
{
    const struct op_case *spec = t->problem->spec;
    bool trains = problem_has_backward(t->problem);
    t->config = (struct op_config){.model = &t->problem->model,
                                   .layer = TESTED_LAYER,
                                   .trains = trains,
                                   .weight_gradient = trains && !spec->frozen};
    for (int i = 0; i < LAYER_INPUTS; i++)
        t->config.input_gradient[i] = problem_wants_gradient(t->problem, i);
    struct error err;
    t->operation = t->rig.backend->operations[spec->kind];
    t->op = t->operation->prepare(t->rig.device, &t->config, &t->needs, &err);
    if (!t->op) fail_msg("%s", err.message);
}

static void send_operands(struct trial *t)
{
    struct rig *rig = &t->rig;
    const struct reference *r = &t->problem->reference;
    struct operands *o = &t->operands;
    *o = (struct operands){.training = r->training, .running_statistics = r->running_statistics};
    o->packed = rig_allocate(rig, t->needs.packed_bytes);
    o->saved = rig_allocate(rig, t->needs.saved_bytes);
    o->scratch = rig_allocate(rig, t->needs.scratch_bytes);
    o->gradient = rig_allocate(rig, r->model->floats * sizeof(float));
    o->tower.constants = rig_copy_in(rig, r->tower.constants, sizeof *r->tower.constants);
    o->tower.labels = rig_copy_in(rig, r->tower.labels, r->images * sizeof *r->tower.labels);
    o->tower.pixels = rig_copy_in(rig, r->tower.pixels, problem_pixels(t->problem));
    o->tower.mix = rig_copy_in(rig, r->tower.mix, r->images * sizeof *r->tower.mix);
    for (int i = 0; i < LAYER_INPUTS; i++)
        if (r->input[i]) o->input[i] = send_activation(t, i, r->input[i]);
    if (t->problem->spec->kind < LAYER_LOSS) o->output = new_activation(t, TESTED_LAYER);
}

static void load(struct trial *t)
{
    if (!t->operation->load) return;
    size_t count = t->problem->model.floats;
    float *floats = test_array(count, sizeof *floats);
    for (size_t i = 0; i < count; i++) floats[i] = (float)t->problem->reference.weights[i];
    float *weights = rig_copy_in(&t->rig, floats, count * sizeof *floats);
    free(floats);
    t->operation->load(t->op, weights, t->operands.packed, t->operands.scratch);
    rig_poison(&t->rig, weights);
    rig_poison(&t->rig, t->operands.scratch);
}

static void forward(struct trial *t)
{
    const struct reference *r = &t->problem->reference;
    t->operation->forward(t->op, &t->operands);
    if (t->compares) reference_forward(r);
    /* With the device's own output, both sides agree on ReLU's mask even next to zero. */
    if (t->operands.output)
        check_activation(t, "output", TESTED_LAYER, t->operands.output, r->output,
                         tolerances[t->suite->precision]);
    for (int i = 0; i < LAYER_INPUTS; i++)
        if (r->input[i]) check_activation(t, "input after forward", i, t->operands.input[i], r->input[i], 0);
}

static void send_output_gradient(struct trial *t)
{
    double *sum = t->problem->reference.output_gradient;
    t->operands.output_gradient[0] = send_activation(t, TESTED_LAYER, sum);
    if (!t->problem->spec->two_readers) return;
    size_t count = problem_count(t->problem, TESTED_LAYER);
    double *second = test_array(count, sizeof *second);
    for (size_t i = 0; i < count; i++) second[i] = random_normal(&t->problem->random);
    t->operands.output_gradient[1] = send_activation(t, TESTED_LAYER, second);
    for (size_t i = 0; i < count; i++) sum[i] += second[i];
    free(second);
}

static void backward(struct trial *t)
{
    const struct reference *r = &t->problem->reference;
    struct operands *o = &t->operands;
    if (o->output) send_output_gradient(t);
    for (int i = 0; i < LAYER_INPUTS; i++) {
        if (t->config.input_gradient[i]) o->input_gradient[i] = new_activation(t, i);
        if (!t->needs.backward_reads_input[i]) rig_poison(&t->rig, (void *)o->input[i]);
    }
    if (!t->needs.backward_reads_output) rig_poison(&t->rig, o->output);
    rig_poison(&t->rig, o->scratch);
    t->operation->backward(t->op, o);
    if (t->compares) reference_backward(r);
    for (int i = 0; i < LAYER_INPUTS; i++)
        if (o->input_gradient[i])
            check_activation(t, "input gradient", i, o->input_gradient[i], r->input_gradient[i],
                             tolerances[t->suite->precision]);
}

static bool is_written(const struct trial *t, const struct tensor *tensor)
{
    if (tensor->kind == TENSOR_METRICS) return t->problem->spec->kind >= LAYER_LOSS;
    if (tensor->kind == TENSOR_NORM_MEAN || tensor->kind == TENSOR_NORM_VARIANCE)
        return !t->operands.running_statistics;
    return t->config.weight_gradient;
}

static void check_gradient(struct trial *t)
{
    const struct model *model = &t->problem->model;
    float *got = test_array(model->floats, sizeof *got);
    rig_download(&t->rig, got, t->operands.gradient, model->floats * sizeof *got);
    size_t checked = 0;
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        if (!is_written(t, tensor)) continue;
        assert_true(is_poison(got + checked, (tensor->offset - checked) * sizeof *got));
        /* Metrics come from fp32 logits in any precision. */
        double tolerance = tolerances[tensor->kind == TENSOR_METRICS ? PRECISION_FP32 : t->suite->precision];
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
    return (struct device_config){
        .images = images, .threads = threads, .precision = suite->precision, .settings = suite->settings};
}

/* Returns a digest of all results. */
static uint64_t run_trial(const struct test *test, int threads, bool compares)
{
    const struct op_suite *suite = test->suite;
    struct trial t = {.suite = suite,
                      .problem = problem_create(test->spec, precision_rounds_kernels(suite->precision)),
                      .compares = compares};
    struct device_config config = device_config_for(suite, test->spec->images, threads);
    memcpy(config.mean, t.problem->reference.mean, sizeof config.mean);
    memcpy(config.std, t.problem->reference.std, sizeof config.std);
    rig_open(&t.rig, suite->backend, &config);
    prepare(&t);
    send_operands(&t);
    load(&t);
    if (suite->backend->use_threads) suite->backend->use_threads(t.rig.device, MIN_OF(threads, 2));
    forward(&t);
    if (suite->backend->use_threads) suite->backend->use_threads(t.rig.device, threads);
    if (t.config.trains) backward(&t);
    check_gradient(&t);
    t.operation->release(t.op);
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
    free(values);
    rig_close(&rig);
}

static void test_widen(void **state)
{
    static const uint16_t bf16[] = {0x3f80, 0xc020, 0x3380, 0x0000, 0x7f80};
    static const uint16_t fp16[] = {0x3c00, 0xc100, 0x0001, 0x0000, 0x7c00};
    const float wanted[] = {1, -2.5F, 0x1p-24F, 0, INFINITY};
    const struct op_suite *suite = *state;
    struct device_config config = device_config_for(suite, 1, 1);
    struct rig rig;
    rig_open(&rig, suite->backend, &config);
    uint16_t *halves = rig_copy_in(&rig, suite->precision == PRECISION_BF16 ? bf16 : fp16, sizeof bf16);
    float got[COUNT_OF(wanted)], *floats = rig_allocate(&rig, sizeof got);
    suite->backend->widen(rig.device, QUEUE_IN, floats, halves, COUNT_OF(wanted));
    rig_wait(&rig, QUEUE_IN);
    rig_download(&rig, got, floats, sizeof got);
    assert_memory_equal(got, wanted, sizeof got);
    rig_close(&rig);
}

int op_suite_run(const struct op_suite *suite)
{
    struct test *tests = test_array(op_case_count, sizeof *tests);
    struct CMUnitTest *units = test_array(op_case_count + 2, sizeof *units);
    size_t count = 0;
    for (size_t i = 0; i < op_case_count; i++) {
        tests[i] = (struct test){suite, &op_cases[i]};
        if (op_cases[i].large && suite->skip_large) continue;
        units[count++] = (struct CMUnitTest){op_cases[i].name, test_case, .initial_state = &tests[i]};
    }
    units[count++] = (struct CMUnitTest){"copy and add", test_copy_and_add, .initial_state = (void *)suite};
    if (precision_rounds_kernels(suite->precision))
        units[count++] = (struct CMUnitTest){"widen", test_widen, .initial_state = (void *)suite};
    /* The public macro wants an array of a fixed size. */
    int failed = _cmocka_run_group_tests(suite->backend->name, units, count, NULL, NULL);
    free(units);
    free(tests);
    return failed;
}
