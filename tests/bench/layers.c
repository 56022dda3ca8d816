/* Times each layer of one tower on one thread, and sets its arithmetic beside the core's peak.
 *
 *   layers MODEL IMAGES ROUNDS train|evaluate kinds|shapes
 *
 * A layer's time is the median of the rounds. It includes whatever the layer does for its neighbours. */
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/log.h"
#include "common/random.h"
#include "common/util.h"
#include "worker/engine/executor.h"

enum { CLASSES = 1000, MOST_ROUNDS = 64, MOST_LAYERS = 1024, CHAINS = 12, PEAK_STEPS = 4000000 };

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static volatile float sink; /* Keeps the compiler from dropping the work. */

/* Defines a function that returns the operations a second of independent multiply-adds in registers. */
#define DEFINE_PEAK(name, instructions, type, prefix)                                                        \
    __attribute__((target(instructions))) static double name(void)                                           \
    {                                                                                                        \
        type sums[CHAINS], factor = prefix##_set1_ps(1e-9F);                                                 \
        for (int i = 0; i < CHAINS; i++) sums[i] = prefix##_set1_ps((float)i);                               \
        const double began = thread_seconds();                                                               \
        for (int step = 0; step < PEAK_STEPS; step++) {                                                      \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++)                                        \
            {                                                                                                \
                sums[i] = prefix##_fmadd_ps(factor, sums[i], factor);                                        \
            }                                                                                                \
        }                                                                                                    \
        for (int i = 0; i < CHAINS; i++) sink += sums[i][0];                                                 \
        return 2.0 * PEAK_STEPS * CHAINS * sizeof(type) / sizeof(float) / (thread_seconds() - began);        \
    }

DEFINE_PEAK(peak_avx512, "avx512f", __m512, _mm512)
DEFINE_PEAK(peak_avx2, "avx2,fma", __m256, _mm256)

static double measure_peak(const char *description)
{
    double best = 0;
    for (int i = 0; i < 5; i++) {
        const double peak = strstr(description, "AVX-512") ? peak_avx512() : peak_avx2();
        best = MAX_OF(best, peak);
    }
    return best;
}

struct row {
    char name[64];
    double seconds[2], operations; /* Forward, then backward. */
};

static double times[MOST_LAYERS][2][MOST_ROUNDS];

static double median(double *values, int count)
{
    sort_doubles(values, (size_t)count);
    return values[count / 2];
}

static struct row row_of(const struct layer *layer, bool by_shape)
{
    struct row row = {0};
    int length = snprintf(row.name, sizeof row.name, "%s",
                          layer_is_depthwise(layer) ? "depthwise" : layer_rules(layer->kind).title);
    if (layer->kind == LAYER_CONV)
        length += snprintf(row.name + length, sizeof row.name - (size_t)length, " %ux%u, stride %u",
                           layer->window.height, layer->window.width, layer->window.stride);
    if (by_shape)
        snprintf(row.name + length, sizeof row.name - (size_t)length, ", %u px, %u to %u", layer->in.height,
                 layer->in.channels, layer->out.channels);
    return row;
}

static void print_rows(const struct row *rows, int count, const struct row *all, double peak)
{
    printf("%-44s %10s %11s %6s %8s\n", "layers", "forward ms", "backward ms", "share", "of peak");
    for (int i = 0; i <= count; i++) {
        const struct row *row = i < count ? &rows[i] : all;
        const double seconds = row->seconds[0] + row->seconds[1];
        const double share = seconds / (all->seconds[0] + all->seconds[1]);
        if (share < 0.002) continue;
        printf("%-44s %10.1f %11.1f %5.1f%%", row->name, row->seconds[0] * 1e3, row->seconds[1] * 1e3,
               100 * share);
        if (row->operations > 0) printf(" %7.0f%%", 100 * row->operations / seconds / peak);
        printf("\n");
    }
}

static void report(const struct model *model, uint32_t images, int rounds, bool trains, bool by_shape,
                   double peak)
{
    static struct row rows[MOST_LAYERS];
    struct row all = {.name = "all"};
    int count = 0;
    for (int i = 0; i < model->layer_count; i++) {
        const struct layer *layer = &model->layers[i];
        /* In evaluation, a convolution runs within the norm after it. */
        const struct layer *before = layer->kind == LAYER_NORM ? &model->layers[layer->inputs[0]] : layer;
        rows[count] = row_of(!trains && before->kind == LAYER_CONV ? before : layer, by_shape);
        struct row *row = rows;
        while (strcmp(row->name, rows[count].name) != 0) row++;
        count += row == &rows[count];
        const int passes = !trains ? 1 : layer->inputs[0] == 0 ? 2 : 3; /* Pixels need no gradient. */
        const double operations = 2.0 * passes * images * (double)layer_multiply_adds(layer);
        row->operations += operations;
        all.operations += operations;
        for (int pass = 0; pass < 2; pass++) {
            const double seconds = median(times[i][pass], rounds);
            row->seconds[pass] += seconds;
            all.seconds[pass] += seconds;
        }
    }
    print_rows(rows, count, &all, peak);
}

static void time_round(struct executor *executor, const struct pass *pass, int layers, int round)
{
    for (int time = 0; time < (pass->training ? 2 : 1) * layers; time++) {
        const bool backward = time >= layers;
        const int layer = backward ? 2 * layers - 1 - time : time;
        const double began = thread_seconds();
        (backward ? executor_backward : executor_forward)(executor, pass, layer);
        times[layer][backward][round] = thread_seconds() - began;
    }
}

static void *allocate(struct device *device, size_t bytes)
{
    struct error err;
    void *memory = cpu_backend.allocate(device, bytes, &err);
    if (!memory) exit(log_failure(&err));
    return memory;
}

int main(int argc, char **argv)
{
    if (argc != 6) return fputs("usage: layers MODEL IMAGES ROUNDS train|evaluate kinds|shapes\n", stderr), 2;
    const uint32_t images = (uint32_t)strtoul(argv[2], NULL, 10);
    const int rounds = (int)MIN_OF(MAX_OF(strtol(argv[3], NULL, 10), 1), MOST_ROUNDS);
    const bool trains = strcmp(argv[4], "train") == 0;
    static struct model_settings settings = {.num_classes = CLASSES};
    copy_text(settings.name, sizeof settings.name, argv[1]);

    struct error err;
    uint32_t side;
    struct model *model =
        model_usual_image_size(argv[1], &side, &err) ? model_create(&settings, side, &err) : NULL;
    const struct device_config config = {.images = images, .threads = 1, .std = {1, 1, 1}};
    struct device *device = model ? cpu_backend.open(&config, &err) : NULL;
    struct executor *executor =
        device ? executor_create(&cpu_backend, device,
                                 &(struct executor_config){.model = model, .trains = trains}, &err)
               : NULL;
    if (!executor) return log_failure(&err);

    const size_t pixel_bytes = (size_t)images * side * side * IMAGE_CHANNELS;
    uint8_t *pixels = allocate(device, pixel_bytes);
    for (size_t i = 0; i < pixel_bytes; i++) pixels[i] = (uint8_t)random_at(1, i);
    float *weights = allocate(device, model->floats * sizeof(float));
    model_initialize(model, 1, weights);
    const struct pass pass = {
        .arena = allocate(device, executor_arena_bytes(executor)),
        .packed = allocate(device, executor_packed_bytes(executor)),
        .gradient = allocate(device, model->floats * sizeof(float)),
        .tower = {.constants = &(struct tower_constants){.gradient_scale = 1.0F / (float)images},
                  .labels = allocate(device, images * sizeof(int32_t)),
                  .pixels = pixels},
        .training = trains};
    for (int i = 0; i < model->layer_count; i++) executor_load(executor, &pass, i, weights);

    time_round(executor, &pass, model->layer_count, 0); /* Touches the memory. */
    for (int round = 0; round < rounds; round++) time_round(executor, &pass, model->layer_count, round);
    const double peak = measure_peak(cpu_backend.describe(device));
    printf("%s, %u images of %u px in %zu MiB, on %s; the peak is %.0f GFLOP/s\n", argv[1], images, side,
           executor_arena_bytes(executor) >> 20, cpu_backend.describe(device), peak / 1e9);
    report(model, images, rounds, trains, strcmp(argv[5], "shapes") == 0, peak);
    return 0;
}
