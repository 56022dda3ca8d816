/* A program for test_library.py, with a tensor of every rule. The test repeats its arithmetic in NumPy.
 *
 *     library_probe MODE OPTION...
 *
 * "plain" and "marks" train, the second with belfry_mark_final. "twice" leaves in mid-tower, opens the
 * library again and trains. Every other mode makes the mistake that it names. */
#include <belfry.h>
#include <dirent.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BIG, BIAS, MEAN, TARGET, FIXED, TENSORS };
enum { BIG_COUNT = 40000, SMALL_COUNT = 5 };

static const char *mode;

static bool is_mode(const char *name)
{
    return strcmp(mode, name) == 0;
}

static const char *text_or(const char *variable, const char *usual)
{
    const char *text = getenv(variable);
    return text ? text : usual;
}

static struct belfry *open_library(const struct belfry_driver *driver, int count, const char *const *options)
{
    static float first[BIG_COUNT];
    for (int i = 0; i < BIG_COUNT; i++) first[i] = (float)(i % 101) / 100 + (is_mode("unseeded") ? 1.0F : 0);
    const struct belfry_tensor tensors[TENSORS] = {
        {"big", {200, 200}, first, BELFRY_TRAINED, .group = 0},
        {text_or("PROBE_TENSOR", "bias"), {SMALL_COUNT}, first + 7, BELFRY_TRAINED, .group = 1},
        {"mean", {SMALL_COUNT}, NULL, BELFRY_AVERAGED, .rate = 0.25},
        {"target", {200, 200}, first, BELFRY_FOLLOWS, .rate = 0.5, .source = BIG, .period = 2},
        {"fixed", {SMALL_COUNT}, first + 20, BELFRY_CONSTANT, .group = 0},
    };
    const struct belfry_group groups[] = {{1, 0.01, false}, {is_mode("other-group") ? 3 : 2, 0, false}};
    const struct belfry_model model = {.tensors = tensors,
                                       .tensor_count = TENSORS,
                                       .groups = groups,
                                       .group_count = 2,
                                       .metrics = (const char *[]){text_or("PROBE_METRIC", "position")},
                                       .metric_count = 1,
                                       .train_samples = is_mode("endless") ? 0 : 100,
                                       .val_samples = 9,
                                       .fingerprint = is_mode("other-data")};
    return driver ? belfry_open_driver(driver, &model, count, options) : belfry_open(&model, count, options);
}

static void compute(struct belfry *belfry, const struct belfry_tower *tower)
{
    const float *big = belfry_weights(belfry, BIG), *target = belfry_weights(belfry, TARGET);
    const float *bias = belfry_weights(belfry, BIAS), *fixed = belfry_weights(belfry, FIXED);
    float *gradient = belfry_gradient(belfry, BIG), *bias_gradient = belfry_gradient(belfry, BIAS);
    float *mean = belfry_gradient(belfry, MEAN), factor = (float)(tower->index + 1) / 3;
    for (int i = 0; i < SMALL_COUNT; i++) {
        bias_gradient[i] += tower->scale * (bias[i] * factor - fixed[i]);
        mean[i] = (float)tower->index + (float)tower->step;
    }
    if (is_mode("marks")) belfry_mark_final(belfry, BIAS);
    for (int i = 0; i < BIG_COUNT; i++) gradient[i] += tower->scale * (big[i] * factor - target[i] / 7);
    if (is_mode("marks")) belfry_mark_final(belfry, BIG);
    if (is_mode("no-such-tensor")) belfry_mark_final(belfry, TENSORS);
    if (is_mode("fails")) belfry_fail(belfry, "the probe gives up");
    const double sums[] = {(double)big[1] * tower->samples,
                           is_mode("nan-metric") ? (double)NAN
                                                 : (double)tower->first_sample * tower->samples};
    if (!is_mode("unfinished")) belfry_finish_tower(belfry, sums);
}

static _Atomic(struct belfry *) driven;

static bool prepare(void *context, const struct belfry_job *job, struct belfry_readiness *readiness)
{
    (void)context;
    readiness->layout_digest = job->layout_digest + is_mode("other-build");
    while (!driven) continue;
    return true;
}

static void push_nothing(void *context, const struct belfry_work *work)
{
    (void)context;
    belfry_done(driven, &(struct belfry_result){.ticket = work->ticket, .index = work->index});
}

static int count_entries(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder)) count++;
    if (folder) closedir(folder);
    return count;
}

/* What the library must leave as it found it. */
static void print_process(void)
{
    int handlers = 0;
    for (int number = 1; number < SIGRTMIN; number++) {
        struct sigaction action;
        handlers += sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL;
    }
    printf("%d files, %d threads, %d handlers\n", count_entries("/proc/self/fd"),
           count_entries("/proc/self/task"), handlers);
}

int main(int argc, char **argv)
{
    const char *const *options = (const char *const *)argv + 2;
    mode = argv[1];
    print_process();
    if (is_mode("twice")) {
        struct belfry *belfry = open_library(NULL, argc - 2, options);
        for (int i = 0; i < 9; i++) compute(belfry, belfry_next_tower(belfry));
        if (!belfry_next_tower(belfry) || belfry_close(belfry) != BELFRY_LEFT) return 10;
        print_process();
    }
    const struct belfry_driver driver = {.prepare = prepare, .start = push_nothing};
    struct belfry *belfry = is_mode("other-build")
                                ? belfry_open_driver(&driver, NULL, argc - 2, options)
                                : open_library(is_mode("no-push") ? &driver : NULL, argc - 2, options);
    driven = belfry;
    if (is_mode("other-build") || is_mode("no-push") || is_mode("waits")) belfry_wait(belfry);
    for (const struct belfry_tower *tower; (tower = belfry_next_tower(belfry));) compute(belfry, tower);
    if (belfry_error(belfry)) fprintf(stderr, "probe: error: %s\n", belfry_error(belfry));
    int status = (int)belfry_close(belfry);
    print_process();
    return status;
}
