/* Each JPEG here is a class of its own, so a label tells which sample came. */
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"
#include "feeder/data/paths.h"
#include "feeder/loader.h"
#include "tests/unit/feeder/noise_jpeg.h"
#include "tests/unit/job/support.h"

enum { SAMPLES = 27, BATCH = 8, STEPS_PER_PASS = SAMPLES / BATCH, STEPS = 4 * STEPS_PER_PASS };
enum { SIDE = 12, IMAGE_BYTES = SIDE * SIDE * IMAGE_CHANNELS, FILE_SIDE = 64 };

static struct path root;
static struct settings settings;

struct feeder {
    struct dataset *dataset;
    struct plan plan;
    struct loader *loader;
};

struct answer {
    sem_t ready;
    struct buffer *batch;
    struct error err;
};

struct stream {
    int32_t labels[STEPS * BATCH];
    uint8_t pixels[STEPS * BATCH][IMAGE_BYTES];
};

static struct path file_of(int sample)
{
    char name[32];
    snprintf(name, sizeof name, "%02d/image.jpg", sample);
    return path_join(root.text, name);
}

static void write_jpeg(int sample)
{
    mkdir(path_parent(file_of(sample).text).text, 0700);
    struct bytes file = noise_jpeg(
        (struct jpeg_form){
            .width = FILE_SIDE - (unsigned)sample, .height = FILE_SIDE, .across = 2, .down = 2},
        (uint64_t)sample);
    write_file(file_of(sample).text, file.data, file.size);
    free((void *)file.data);
}

/* Keeps two thirds of the file; with an end marker, only crops that reach the lost rows can tell. */
static void cut_short(int sample, bool end_marker)
{
    struct stat status;
    assert_int_equal(stat(file_of(sample).text, &status), 0);
    assert_int_equal(truncate(file_of(sample).text, status.st_size * 2 / 3), 0);
    FILE *file = fopen(file_of(sample).text, "ab");
    fputs(end_marker ? "\xff\xd9" : "", file);
    fclose(file);
}

static void set(const char *name, const char *value)
{
    struct error err;
    if (!settings_set(&settings, name, value, &err)) fail_msg("%s", err.message);
}

static int make_data(void **state)
{
    if (enter_scratch_folder(state) != 0) return -1;
    copy_text(root.text, sizeof root.text, *state);
    for (int sample = 0; sample < SAMPLES; sample++) write_jpeg(sample);
    settings_init(&settings);
    set("data", root.text);
    set("threads", "1");
    settings.job.training.batch = BATCH;
    return 0;
}

static void on_batch(void *request, struct buffer *batch, const struct error *err)
{
    struct answer *answer = request;
    answer->batch = batch;
    if (!batch) answer->err = *err;
    sem_post(&answer->ready);
}

static void start(struct feeder *feeder, uint32_t towers)
{
    struct error err;
    *feeder =
        (struct feeder){.plan = {.job = settings.job, .towers = towers, .tower_images = BATCH / towers}};
    feeder->dataset = dataset_open(&settings.job, &err);
    assert_non_null(feeder->dataset);
    assert_true(data_settings_resolve(&vision_of(&feeder->plan.job)->data, dataset_describe(feeder->dataset),
                                      SIDE, &err));
    feeder->plan.image_size = (uint32_t)vision_of(&feeder->plan.job)->data.image_size;
    feeder->loader = loader_create(feeder->dataset, &feeder->plan, &settings, on_batch, &err);
    assert_non_null(feeder->loader);
}

static void stop(struct feeder *feeder)
{
    loader_destroy(feeder->loader);
    dataset_close(feeder->dataset);
}

static void ask(struct feeder *feeder, struct batch_key key, struct answer *answer)
{
    sem_init(&answer->ready, 0, 0);
    assert_true(loader_request(feeder->loader, key, NULL, answer, &answer->err));
}

static struct buffer *await(struct answer *answer)
{
    sem_wait(&answer->ready);
    return answer->batch;
}

/* Asks for everything at once, last step first. */
static void read_stream(uint32_t towers, struct stream *stream)
{
    struct feeder feeder;
    start(&feeder, towers);
    static struct answer answers[STEPS * BATCH];
    size_t images = BATCH / towers;
    for (uint32_t i = STEPS * towers; i-- > 0;)
        ask(&feeder, (struct batch_key){SPLIT_TRAIN, i / towers + 1, i % towers}, &answers[i]);
    for (size_t i = 0; i < (size_t)STEPS * towers; i++) {
        struct buffer *batch = await(&answers[i]);
        assert_non_null(batch);
        memcpy(stream->labels + i * images, batch_labels(batch->data), images * sizeof(int32_t));
        memcpy(stream->pixels + i * images, batch_pixels(batch->data, images), images * IMAGE_BYTES);
        buffer_unref(batch);
    }
    stop(&feeder);
}

static void a_pass_drops_only_the_remainder(void **state)
{
    (void)state;
    static struct stream stream;
    read_stream(2, &stream);
    enum { PER_PASS = STEPS_PER_PASS * BATCH };
    for (int first = 0; first < STEPS * BATCH; first += PER_PASS) {
        uint32_t seen = 0;
        for (int i = first; i < first + PER_PASS; i++) seen |= 1U << stream.labels[i];
        assert_int_equal(__builtin_popcount(seen), PER_PASS);
        if (first > 0)
            assert_memory_not_equal(stream.labels + first, stream.labels, PER_PASS * sizeof(int32_t));
    }
}

static void unshuffled_passes_keep_the_order_but_not_the_crops(void **state)
{
    (void)state;
    static struct stream stream;
    set("shuffle", "false");
    read_stream(4, &stream);
    enum { PER_PASS = STEPS_PER_PASS * BATCH };
    for (int i = 0; i < STEPS * BATCH; i++) assert_int_equal(stream.labels[i], i % PER_PASS);
    for (int i = 0; i < PER_PASS; i++)
        assert_memory_not_equal(stream.pixels[i], stream.pixels[PER_PASS + i], IMAGE_BYTES);
}

static void repeats_lie_in_one_step_and_in_different_towers(void **state)
{
    (void)state;
    static struct stream stream;
    set("repeats", "2");
    read_stream(2, &stream);
    for (int i = 0; i < STEPS * BATCH; i++) {
        if (i % BATCH >= BATCH / 2) continue;
        assert_int_equal(stream.labels[i], stream.labels[i + BATCH / 2]);
        assert_memory_not_equal(stream.pixels[i], stream.pixels[i + BATCH / 2], IMAGE_BYTES);
    }
    /* Without shuffling, the second pass has the images that the first did not reach. */
    set("shuffle", "false");
    read_stream(2, &stream);
    for (int i = 0; i < STEPS * BATCH; i++)
        assert_int_equal(stream.labels[i],
                         (i / BATCH * BATCH / 2 + i % (BATCH / 2)) % (STEPS_PER_PASS * BATCH));
}

static void assert_same_bytes_everywhere(struct stream *expected)
{
    static const struct {
        const char *threads, *cache;
        uint32_t towers;
    } variants[] = {{"3", "0", 1}, {"1", "0", 8}, {"2", "1M", 2}, {"5", "30K", 4}};
    static struct stream stream;
    set("threads", "1");
    set("cache", "0");
    read_stream(1, expected);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        set("threads", variants[i].threads);
        set("cache", variants[i].cache);
        read_stream(variants[i].towers, &stream);
        assert_memory_equal(&stream, expected, sizeof stream);
    }
}

static void bytes_depend_on_the_job_alone(void **state)
{
    (void)state;
    static const char *const changes[][2] = {{"seed", "0"},
                                             {"seed", "1"},
                                             {"shrink", "20"},
                                             {"color-jitter", "0.4,0.4,0.4,0.1"},
                                             {"blur-probability", "0.5"},
                                             {"auto-augment", "rand-m9-n4-mstd0.5-inc1"},
                                             {"auto-augment", "ta_wide"},
                                             {"erase-probability", "0.5"},
                                             {"erase-fill", "noise"},
                                             {"repeats", "3"},
                                             {"augment", "scale-jitter"},
                                             {"augment", "pad-crop"},
                                             {"augment", "none"}};
    static struct stream streams[2];
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        set(changes[i][0], changes[i][1]);
        assert_same_bytes_everywhere(&streams[i % 2]);
        assert_memory_not_equal(streams[0].pixels, streams[1].pixels, sizeof streams[0].pixels);
    }
}

static void damaged_images_are_replaced_alike_everywhere(void **state)
{
    (void)state;
    static struct stream intact, stream;
    read_stream(1, &intact);
    cut_short(3, false);
    for (int sample = 4; sample < 9; sample++) cut_short(sample, true);
    assert_same_bytes_everywhere(&stream);
    for (int i = 0; i < STEPS * BATCH; i++) {
        assert_int_not_equal(stream.labels[i], 3);
        if (intact.labels[i] < 3 || intact.labels[i] >= 9)
            assert_int_equal(stream.labels[i], intact.labels[i]);
        if (stream.labels[i] == intact.labels[i])
            assert_memory_equal(stream.pixels[i], intact.pixels[i], IMAGE_BYTES);
    }
}

static void evaluation_marks_padding_and_damage(void **state)
{
    (void)state;
    cut_short(25, false);
    set("val", root.text);
    set("score-trained", "true");
    set("cache", "1M");
    struct feeder feeder;
    start(&feeder, 1);
    struct answer cold, warm;
    ask(&feeder, (struct batch_key){SPLIT_VAL, 0, 3}, &cold);
    const int32_t labels[BATCH] = {
        24, LABEL_DAMAGED, 26, LABEL_PADDING, LABEL_PADDING, LABEL_PADDING, LABEL_PADDING, LABEL_PADDING};
    assert_memory_equal(await(&cold)->data, labels, sizeof labels);
    ask(&feeder, (struct batch_key){SPLIT_VAL, 0, 3}, &warm);
    assert_memory_equal(await(&warm)->data, cold.batch->data, batch_bytes(BATCH, 1, SIDE));
    assert_false(loader_request(feeder.loader, (struct batch_key){SPLIT_VAL, 0, 4}, NULL, &warm, &warm.err));
    buffer_unref(cold.batch);
    buffer_unref(warm.batch);
    stop(&feeder);
}

static void a_file_that_is_away_is_waited_for(void **state)
{
    (void)state;
    set("shuffle", "false");
    struct feeder feeder;
    start(&feeder, 1);
    struct path aside = path_join(root.text, "aside");
    assert_int_equal(rename(file_of(2).text, aside.text), 0);
    struct answer answer;
    ask(&feeder, (struct batch_key){SPLIT_TRAIN, 1, 0}, &answer);
    usleep(100000);
    assert_int_not_equal(sem_trywait(&answer.ready), 0);
    assert_int_equal(rename(aside.text, file_of(2).text), 0);
    assert_int_equal(batch_labels(await(&answer)->data)[2], 2);
    buffer_unref(answer.batch);
    stop(&feeder);
}

static void a_file_that_stays_away_is_never_replaced(void **state)
{
    (void)state;
    set("shuffle", "false");
    set("retry-seconds", "0.01");
    struct feeder feeder;
    start(&feeder, 1);
    unlink(file_of(2).text);
    struct answer answer;
    ask(&feeder, (struct batch_key){SPLIT_TRAIN, 1, 0}, &answer);
    assert_null(await(&answer));
    assert_non_null(strstr(answer.err.message, "02/image.jpg (No such file"));
    stop(&feeder);
}

static void stopping_answers_every_request(void **state)
{
    (void)state;
    set("shuffle", "false");
    set("retry-seconds", "100000");
    struct feeder feeder;
    start(&feeder, 1);
    unlink(file_of(0).text);
    struct answer answers[3];
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        ask(&feeder, (struct batch_key){SPLIT_TRAIN, 1, 0}, &answers[i]);
    stop(&feeder);
    for (size_t i = 0; i < COUNT_OF(answers); i++) assert_null(await(&answers[i]));
    assert_int_equal(buffer_live_bytes(), 0);
}

#define WITH_DATA(test) cmocka_unit_test_setup_teardown(test, make_data, leave_scratch_folder)

int main(void)
{
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {WITH_DATA(a_pass_drops_only_the_remainder),
                                       WITH_DATA(unshuffled_passes_keep_the_order_but_not_the_crops),
                                       WITH_DATA(bytes_depend_on_the_job_alone),
                                       WITH_DATA(repeats_lie_in_one_step_and_in_different_towers),
                                       WITH_DATA(damaged_images_are_replaced_alike_everywhere),
                                       WITH_DATA(evaluation_marks_padding_and_damage),
                                       WITH_DATA(a_file_that_is_away_is_waited_for),
                                       WITH_DATA(a_file_that_stays_away_is_never_replaced),
                                       WITH_DATA(stopping_answers_every_request)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
