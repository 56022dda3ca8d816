/* gpu_tower MODEL IMAGES: times one bf16 tower on GPU 0 with no cluster around it, whole and by kind of
 * layer, and prints JSON. The gap between this and `belfry train` is what the exchange costs.
 * gpu_tower MODEL IMAGES --traffic: runs the tower once, for the stand-in to count bytes. */
#include <stdio.h>
#include <stdlib.h>

#include "common/half.h"
#include "common/log.h"
#include "common/random.h"
#include "common/util.h"
#include "worker/cuda_loader.h"
#include "worker/engine/passes.h"

enum { CLASSES = 1000, ALL_KINDS = (1 << LAYER_KIND_COUNT) - 1 };
static const double TIMED_SECONDS = 0.3;

static const struct backend *cuda;
static struct error err;

struct tower {
    struct model *model;
    struct device *device;
    struct executor *executor;
    struct device_resources resources;
    struct passes passes;
    struct backward_segment backward;
    struct fence *fence;
};

static void *need(void *result)
{
    if (!result) exit(log_failure(&err));
    return result;
}

static void drain(const struct tower *tower, enum queue queue)
{
    cuda->fence_record(tower->device, queue, tower->fence);
    if (!cuda->fence_wait(tower->fence, &err)) need(NULL);
}

/* Frees `pinned`. */
static void *send(const struct tower *tower, void *pinned, size_t bytes)
{
    void *memory = need(cuda->allocate(tower->device, bytes, &err));
    cuda->upload(tower->device, QUEUE_COMPUTE, memory, pinned, bytes);
    drain(tower, QUEUE_COMPUTE);
    cuda->deallocate_host(pinned);
    return memory;
}

/* Real values, since a GPU draws less power, and so runs faster, on zeros. */
static void fill(struct tower *tower, uint32_t images, uint32_t side)
{
    const size_t weight_bytes = tower->model->floats * sizeof(float),
                 pixel_bytes = (size_t)images * side * side * IMAGE_CHANNELS;
    float *weights = need(cuda->allocate_host(tower->device, weight_bytes, &err));
    model_initialize(tower->model, 0, weights);
    for (const struct tensor *tensor = tower->model->tensors; tensor->kind != TENSOR_METRICS; tensor++) {
        for (size_t i = 0; tensor->kind == TENSOR_KERNEL && i < tensor->count; i++) {
            const uint16_t rounded = bf16_from_float(weights[tensor->offset + i]);
            memcpy((char *)(weights + tensor->offset) + i * sizeof rounded, &rounded, sizeof rounded);
        }
    }
    weights = send(tower, weights, weight_bytes);
    for (int i = 0; i < tower->model->layer_count; i++)
        executor_load(tower->executor, &tower->passes.pass, i, weights);
    drain(tower, QUEUE_IN);
    uint8_t *pixels = need(cuda->allocate_host(tower->device, pixel_bytes, &err));
    for (size_t i = 0; i < pixel_bytes; i++) pixels[i] = (uint8_t)random_at(0, i);
    tower->passes.pass.tower.pixels = send(tower, pixels, pixel_bytes);
    struct tower_constants *constants = need(cuda->allocate_host(tower->device, sizeof *constants, &err));
    *constants = (struct tower_constants){.gradient_scale = 1 / (float)images};
    tower->passes.pass.tower.constants = send(tower, constants, sizeof *constants);
}

static void queue_tower(struct tower *tower, struct recording *part)
{
    if (part) {
        cuda->replay(tower->device, part);
        return;
    }
    passes_forward(&tower->passes, true);
    passes_backward(&tower->passes, &tower->backward);
    passes_join(&tower->passes, QUEUE_COMPUTE);
}

/* Of the whole tower, or else of a recording on `queue`. */
static double milliseconds_of(struct tower *tower, struct recording *part, enum queue queue)
{
    double seconds = 0;
    int runs = 1;
    for (int round = 0; round < 2 || seconds < TIMED_SECONDS; round++) {
        runs *= 2;
        const double start = monotonic_seconds();
        for (int i = 0; i < runs; i++) queue_tower(tower, part);
        drain(tower, queue);
        seconds = monotonic_seconds() - start;
    }
    return 1e3 * seconds / runs;
}

/* On QUEUE_COMPUTE, forward and backward of the layers of those kinds; else their weight gradients. */
static void print_part(struct tower *tower, const char *name, enum queue queue, unsigned kinds)
{
    const struct model *model = tower->model;
    const struct pass *pass = &tower->passes.pass;
    cuda->record_begin(tower->device, queue);
    for (int i = 0; i < model->layer_count && queue == QUEUE_COMPUTE; i++)
        if (kinds >> model->layers[i].kind & 1) executor_forward(tower->executor, pass, i);
    for (int i = model->layer_count - 1; i >= 0; i--) {
        if (!(kinds >> model->layers[i].kind & 1)) continue;
        if (queue == QUEUE_COMPUTE)
            executor_backward(tower->executor, pass, i);
        else if (executor_defers(tower->executor, i))
            executor_weight_gradient(tower->executor, pass, i);
    }
    struct recording *recording = need(cuda->record_end(tower->device, queue, &err));
    printf(", \"%s_ms\": %.3f", name, milliseconds_of(tower, recording, queue));
    cuda->recording_destroy(recording);
}

/* The parts add up to more than the whole by what the second queue hides. */
static void print_times(struct tower *tower, uint32_t images)
{
    const unsigned conv = 1 << LAYER_CONV, norm = 1 << LAYER_NORM | 1 << LAYER_MAX_POOL;
    if (!passes_warm_up(&tower->passes, &tower->backward, 1, true, &err)) need(NULL);
    const double whole = milliseconds_of(tower, NULL, QUEUE_COMPUTE);
    printf("{\"images_per_second\": %.1f, \"tower_ms\": %.3f", 1e3 * images / whole, whole);
    print_part(tower, "conv", QUEUE_COMPUTE, conv);
    print_part(tower, "weight_gradient", QUEUE_WEIGHT_GRADIENTS, conv);
    print_part(tower, "norm", QUEUE_COMPUTE, norm);
    print_part(tower, "other", QUEUE_COMPUTE, ALL_KINDS & ~(conv | norm));
    puts("}");
}

int main(int argc, char **argv)
{
    static struct model_settings settings = {.num_classes = CLASSES};
    log_set_name("gpu_tower");
    const uint32_t images = argc > 2 ? (uint32_t)strtoul(argv[2], NULL, 10) : 0;
    const bool traffic = argc == 4 && strcmp(argv[3], "--traffic") == 0;
    if (images == 0 || argc != 3 + traffic) {
        fputs("usage: gpu_tower MODEL IMAGES [--traffic]\n", stderr);
        return ERROR_USAGE;
    }
    copy_text(settings.name, sizeof settings.name, argv[1]);
    uint32_t side = 0;
    bool gpu_present;
    cuda = cuda_backend_load(&gpu_present, &err);
    if (!cuda || !model_usual_image_size(argv[1], &side, &err)) return log_failure(&err);

    const struct device_config config = {.images = images,
                                         .threads = 1,
                                         .precision = PRECISION_BF16,
                                         .mean = {0.5F, 0.5F, 0.5F},
                                         .std = {0.25F, 0.25F, 0.25F}};
    struct tower tower = {.model = need(model_create(&settings, side, &err)),
                          .device = need(cuda->open(&config, &err))};
    tower.executor = need(executor_create(
        cuda, tower.device, &(struct executor_config){.model = tower.model, .trains = true}, &err));
    tower.fence = need(cuda->fence_create(tower.device, &err));
    tower.resources = (struct device_resources){.backend = cuda, .device = tower.device};
    tower.backward = (struct backward_segment){.from_layer = tower.model->layer_count};
    tower.passes =
        (struct passes){.model = tower.model, .executor = tower.executor, .resources = &tower.resources};
    passes_init(&tower.passes);
    if (!resources_ok(&tower.resources, &err)) return log_failure(&err);
    tower.passes.pass = (struct pass){
        .arena = need(cuda->allocate(tower.device, executor_arena_bytes(tower.executor), &err)),
        .packed = need(cuda->allocate(tower.device, executor_packed_bytes(tower.executor), &err)),
        .gradient = need(cuda->allocate(tower.device, tower.model->floats * sizeof(float), &err)),
        .tower.labels = need(cuda->allocate(tower.device, images * sizeof(int32_t), &err)),
    };
    if (traffic) {
        /* Zeros move as many bytes as anything else. */
        tower.passes.pass.tower.pixels =
            need(cuda->allocate(tower.device, batch_bytes(images, 1, side), &err));
        tower.passes.pass.tower.constants = (const void *)tower.passes.pass.tower.pixels;
        queue_tower(&tower, NULL);
    } else {
        fill(&tower, images, side);
        print_times(&tower, images);
    }
    drain(&tower, QUEUE_COMPUTE);
    return 0;
}
