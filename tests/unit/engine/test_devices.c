/* Devices against the plainest oracle: each tower computed alone, and the tree added up here.
 * Each test runs on the CPU backend, and on the same posing as one with memory of its own, which takes the
 * GPUs' path through the engine. Whether that path orders its queues rightly is for tests/gpu/ to show. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "common/log.h"
#include "common/random.h"
#include "common/util.h"
#include "tests/unit/engine/weight_sets.h"
#include "worker/backend.h"
#include "worker/engine/devices.h"

enum { TOWERS = 7, IMAGES = 3, SIDE = 8, CLASSES = 5 };

struct bench {
    struct plan plan;
    struct device_settings settings;
    struct backend backend;
    struct weight_set *weights[2];
    struct buffer *batches[TOWERS];
    struct devices *devices;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t ticket;
    float *sums[TOWERS]; /* By the node's first tower. */
    uint32_t done, chunks_reported;
    struct eval_counts counts;
    struct error failure;
    struct buffer *kept;
};

static void on_event(void *context, const struct device_event *event)
{
    struct bench *bench = context;
    pthread_mutex_lock(&bench->lock);
    if (event->kind == DEVICE_FAILED) bench->failure = *event->error;
    if (event->ticket == bench->ticket && event->kind == DEVICE_SUM) {
        memcpy(bench->sums[event->node.first] + bench->plan.layout->chunks[event->chunk].offset,
               event->sum->data, event->sum->bytes);
        bench->chunks_reported++;
        buffer_replace(&bench->kept, event->sum);
    }
    if (event->ticket == bench->ticket && event->kind == DEVICE_DONE) {
        bench->done++;
        bench->counts = event->counts;
    }
    buffer_unref(event->sum);
    pthread_cond_signal(&bench->changed);
    pthread_mutex_unlock(&bench->lock);
}

static struct weight_set *make_weights(const struct plan *plan, uint64_t seed)
{
    float *flat = malloc(plan->model->floats * sizeof *flat);
    model_initialize(plan->model, seed, flat);
    struct weight_set *set = weight_set_of(plan->layout, flat);
    free(flat);
    return set;
}

static struct bench *bench_create(const char *freeze, enum precision precision)
{
    struct bench *bench = malloc(sizeof *bench);
    *bench = (struct bench){.settings.gpu_towers = 1,
                            .backend = cpu_backend,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
    struct plan *plan = &bench->plan;
    *plan = (struct plan){
        .job.training.precision = precision, .towers = TOWERS, .tower_images = IMAGES, .image_size = SIDE};
    *vision_of(&plan->job) = (struct vision_options){.model = {.name = "resnet8", .num_classes = CLASSES},
                                                     .data.std = {1, 1, 1},
                                                     .training = {.mixup = 0.4, .mix_probability = 1}};
    copy_text(vision_of(&plan->job)->model.freeze, OPTION_TEXT_BYTES, freeze);
    plan->model = model_create(&vision_of(&plan->job)->model, SIDE, &bench->failure);
    plan->layout = model_layout(plan->model, &plan->job, NULL, &bench->failure);
    assert_non_null(plan->layout);
    for (size_t i = 0; i < COUNT_OF(bench->weights); i++) bench->weights[i] = make_weights(plan, i);
    struct random random = {.key = 1};
    for (int tower = 0; tower < TOWERS; tower++) {
        struct buffer *batch = bench->batches[tower] = buffer_create(batch_bytes(IMAGES, 1, SIDE));
        for (size_t i = 0; i < batch->bytes; i++) ((uint8_t *)batch->data)[i] = (uint8_t)random_bits(&random);
        for (int i = 0; i < IMAGES; i++)
            batch_labels(batch->data)[i] = (int32_t)random_below(&random, CLASSES);
        bench->sums[tower] = calloc(plan->model->floats, sizeof(float));
    }
    return bench;
}

static bool bench_open(struct bench *bench, int count, bool host_memory)
{
    devices_destroy(bench->devices);
    bench->settings.threads = count;
    bench->backend.host_memory = host_memory;
    struct devices_config config = {&bench->plan, &bench->settings, on_event,
                                    bench,        .quiet = true,    .backend = &bench->backend};
    bench->devices = devices_open(&config, &bench->failure);
    return bench->devices != NULL;
}

/* The last sum outlives the devices, as one that a frozen peer holds would. */
static void bench_destroy(struct bench *bench)
{
    devices_destroy(bench->devices);
    buffer_unref(bench->kept);
    for (int tower = 0; tower < TOWERS; tower++) {
        buffer_unref(bench->batches[tower]);
        free(bench->sums[tower]);
    }
    for (size_t i = 0; i < COUNT_OF(bench->weights); i++) weight_set_unref(bench->weights[i]);
    layout_destroy(bench->plan.layout);
    model_destroy(bench->plan.model);
    free(bench);
    assert_int_equal(buffer_live_bytes(), 0);
}

static void new_ticket(struct bench *bench)
{
    devices_cancel(bench->devices);
    pthread_mutex_lock(&bench->lock);
    bench->ticket++;
    bench->done = bench->chunks_reported = 0;
    pthread_mutex_unlock(&bench->lock);
}

static void submit(struct bench *bench, enum split split, uint32_t tower, struct span node, int version)
{
    devices_run(
        bench->devices,
        &(struct device_task){
            bench->ticket, {split, 1, tower}, node, bench->weights[version], bench->batches[tower], 1});
}

static void await(struct bench *bench, uint32_t tasks)
{
    pthread_mutex_lock(&bench->lock);
    while (bench->done < tasks && !bench->failure.code) pthread_cond_wait(&bench->changed, &bench->lock);
    pthread_mutex_unlock(&bench->lock);
    assert_string_equal(bench->failure.message, "");
}

static void train_node(struct bench *bench, struct span node, int version)
{
    new_ticket(bench);
    for (uint32_t tower = node.first; tower < span_end(node); tower++)
        submit(bench, SPLIT_TRAIN, tower, node, version);
    await(bench, node.count);
}

/* The caller frees the result. */
static float *expected_root(struct bench *bench)
{
    size_t floats = bench->plan.model->floats;
    assert_true(bench_open(bench, 1, true));
    for (uint32_t tower = 0; tower < TOWERS; tower++) train_node(bench, (struct span){tower, 1}, 0);
    float *root = malloc(floats * sizeof *root);
    float *const *g = bench->sums;
    for (size_t i = 0; i < floats; i++)
        root[i] = ((g[0][i] + g[1][i]) + (g[2][i] + g[3][i])) + ((g[4][i] + g[5][i]) + g[6][i]);
    assert_true(
        root[bench->plan.model->tensors[bench->plan.model->tensor_count - 1].offset + METRIC_SAMPLES] ==
        TOWERS * IMAGES);
    return root;
}

static void check_root(struct bench *bench, const float *expected)
{
    size_t bytes = bench->plan.model->floats * sizeof(float);
    memset(bench->sums[0], 0, bytes);
    train_node(bench, (struct span){0, TOWERS}, 0);
    assert_memory_equal(bench->sums[0], expected, bytes);
    uint32_t unfrozen = 0;
    for (uint32_t i = 0; i < bench->plan.layout->chunk_count; i++)
        unfrozen += chunk_is_pushed(&bench->plan.layout->chunks[i]);
    assert_int_equal(bench->chunks_reported, unfrozen);
}

static void any_number_of_devices_gives_the_trees_bits(void **state)
{
    (void)state;
    static const char *const freezes[] = {"", "backbone", "layer2,*.running_var"};
    for (size_t i = 0; i < COUNT_OF(freezes); i++) {
        struct bench *bench = bench_create(freezes[i], i == 2 ? PRECISION_BF16 : PRECISION_FP32);
        float *expected = expected_root(bench);
        for (int run = 0; run < 8; run++) {
            assert_true(bench_open(bench, 1 << run / 2, run % 2));
            assert_int_equal(devices_towers_at_once(bench->devices), MIN_OF(1 << run / 2, TOWERS));
            check_root(bench, expected);
            check_root(bench, expected);
        }
        free(expected);
        bench_destroy(bench);
    }
}

static void towers_that_share_a_gpu_give_the_trees_bits(void **state)
{
    (void)state;
    struct bench *bench = bench_create("layer2", PRECISION_BF16);
    float *expected = expected_root(bench);
    for (int gpus = 1; gpus <= 2; gpus++) {
        for (bench->settings.gpu_towers = 0; bench->settings.gpu_towers <= 3; bench->settings.gpu_towers++) {
            int each = bench->settings.gpu_towers ? (int)bench->settings.gpu_towers : 4;
            assert_true(bench_open(bench, gpus, false));
            assert_int_equal(devices_count(bench->devices), gpus);
            assert_int_equal(devices_towers_at_once(bench->devices), MIN_OF(gpus * each, TOWERS));
            train_node(bench, (struct span){0, TOWERS}, 1);
            check_root(bench, expected);
        }
    }
    free(expected);
    bench_destroy(bench);
}

static void cancelled_towers_and_stray_hints_leave_no_trace(void **state)
{
    (void)state;
    struct bench *bench = bench_create("", PRECISION_FP32);
    float *expected = expected_root(bench);
    for (int host_memory = 0; host_memory < 2; host_memory++) {
        bench->settings.gpu_towers = 2;
        assert_true(bench_open(bench, 3, host_memory));
        for (uint32_t round = 0; round < 2 * TOWERS; round++) {
            new_ticket(bench);
            for (uint32_t tower = 0; tower <= round % TOWERS; tower++)
                submit(bench, SPLIT_TRAIN, tower, (struct span){0, TOWERS}, 1);
            await(bench, round % TOWERS / 2);
            for (uint32_t chunk = round % 3; chunk < bench->plan.layout->chunk_count; chunk += 3)
                devices_preload_weights(bench->devices, chunk, bench->weights[round % 2]->chunks[chunk]);
            devices_preload_batch(bench->devices, bench->batches[round * 3 % TOWERS]);
            check_root(bench, expected);
        }
    }
    free(expected);
    bench_destroy(bench);
}

static atomic_size_t uploaded_bytes;

static void count_upload(struct device *device, enum queue queue, void *to, const void *host, size_t bytes)
{
    if (queue == QUEUE_IN) uploaded_bytes += bytes;
    cpu_backend.upload(device, queue, to, host, bytes);
}

static struct buffer *wrap_again(struct buffer *original)
{
    return buffer_wrap(original->data, original->bytes, buffer_release, buffer_ref(original));
}

static void the_same_bytes_in_a_new_buffer_are_not_uploaded_again(void **state)
{
    (void)state;
    struct bench *bench = bench_create("", PRECISION_FP32);
    bench->backend.upload = count_upload;
    assert_true(bench_open(bench, 1, false));
    train_node(bench, (struct span){0, 1}, 0);

    weight_set_unref(bench->weights[1]);
    bench->weights[1] = weight_set_create(bench->plan.layout->chunk_count);
    for (uint32_t i = 0; i < bench->plan.layout->chunk_count; i++) {
        struct buffer *chunk = wrap_again(bench->weights[0]->chunks[i]);
        weight_set_put(bench->weights[1], i, chunk);
        buffer_unref(chunk);
    }
    uploaded_bytes = 0;
    struct buffer *hint = wrap_again(bench->batches[1]);
    devices_preload_batch(bench->devices, hint);
    buffer_unref(hint);
    train_node(bench, (struct span){1, 1}, 1);
    assert_int_equal(uploaded_bytes, view_bytes(IMAGES, SIDE));
    bench_destroy(bench);
}

static void evaluation_leaves_out_padding_and_counts_damage(void **state)
{
    (void)state;
    struct bench *bench = bench_create("", PRECISION_FP32);
    batch_labels(bench->batches[0]->data)[0] = LABEL_DAMAGED;
    batch_labels(bench->batches[0]->data)[2] = LABEL_PADDING;
    double losses[2];
    for (int host_memory = 0; host_memory < 2; host_memory++) {
        assert_true(bench_open(bench, 1, host_memory));
        new_ticket(bench);
        submit(bench, SPLIT_VAL, 0, (struct span){0}, 0);
        await(bench, 1);
        assert_true(bench->counts.samples == 1 && bench->counts.correct5 == 1 && bench->counts.damaged == 1);
        assert_int_equal(bench->chunks_reported, 0);
        losses[host_memory] = bench->counts.loss_sum;
    }
    assert_true(losses[0] > 0 && losses[0] == losses[1]);
    bench_destroy(bench);
}

static void a_label_beyond_the_classes_is_refused(void **state)
{
    (void)state;
    struct bench *bench = bench_create("", PRECISION_FP32);
    batch_labels(bench->batches[0]->data)[1] = CLASSES;
    assert_true(bench_open(bench, 1, true));
    submit(bench, SPLIT_TRAIN, 0, (struct span){0, 1}, 0);
    assert_non_null(strstr(bench->failure.message, "label 5"));
    bench_destroy(bench);
}

static atomic_uint most_threads_used;

static void note_threads(struct device *device, uint32_t threads)
{
    if (threads > most_threads_used) most_threads_used = threads;
    cpu_backend.use_threads(device, threads);
}

static void a_lone_tower_gets_every_thread(void **state)
{
    (void)state;
    struct bench *bench = bench_create("", PRECISION_FP32);
    bench->backend.use_threads = note_threads;
    assert_true(bench_open(bench, 4, true));
    assert_int_equal(devices_count(bench->devices), 1);
    train_node(bench, (struct span){6, 1}, 0);
    assert_int_equal(most_threads_used, 4);
    bench_destroy(bench);
}

static uint64_t scarce_bytes;

static uint64_t scarce(struct device *device)
{
    (void)device;
    return scarce_bytes;
}

static void short_memory_means_fewer_threads_and_then_a_refusal(void **state)
{
    (void)state;
    struct bench *bench = bench_create("", PRECISION_FP32);
    bench->backend.available_bytes = scarce;
    uint32_t count = TOWERS;
    for (scarce_bytes = 1 << 26; bench_open(bench, TOWERS, true);
         scarce_bytes -= scarce_bytes / (count < TOWERS ? 16 : 2))
        count = devices_towers_at_once(bench->devices);
    assert_int_equal(count, 1);
    assert_non_null(strstr(bench->failure.message, "a tower of 3 images needs"));
    scarce_bytes = 1 << 16;
    assert_false(bench_open(bench, 2, false));
    assert_non_null(strstr(bench->failure.message, "but GPU 0 has"));
    bench_destroy(bench);
}

static void a_mistyped_device_is_wrong_usage(void **state)
{
    (void)state;
    static const char *const wrong[] = {
        "gpu", "cuda:", "cuda0", "cuda:0,", "cuda:-1", "cuda:1,1", "cuda:99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        struct device_settings settings = {0};
        struct error err;
        copy_text(settings.device, sizeof settings.device, wrong[i]);
        assert_false(devices_check(&settings, &err));
        assert_int_equal(err.code, ERROR_USAGE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_devices_gives_the_trees_bits),
        cmocka_unit_test(towers_that_share_a_gpu_give_the_trees_bits),
        cmocka_unit_test(cancelled_towers_and_stray_hints_leave_no_trace),
        cmocka_unit_test(the_same_bytes_in_a_new_buffer_are_not_uploaded_again),
        cmocka_unit_test(evaluation_leaves_out_padding_and_counts_damage),
        cmocka_unit_test(a_label_beyond_the_classes_is_refused),
        cmocka_unit_test(a_lone_tower_gets_every_thread),
        cmocka_unit_test(short_memory_means_fewer_threads_and_then_a_refusal),
        cmocka_unit_test(a_mistyped_device_is_wrong_usage),
    };
    log_set_level(LOG_ERROR);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
