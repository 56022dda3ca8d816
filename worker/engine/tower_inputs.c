#include "worker/engine/tower_inputs.h"

#include <math.h>

#include "common/random.h"
#include "common/util.h"

enum { LABELS_OFFSET = DEVICE_ALIGNMENT };

static size_t mix_offset(const struct plan *plan)
{
    return LABELS_OFFSET + round_up(plan->tower_images * sizeof(int32_t), DEVICE_ALIGNMENT);
}

size_t tower_inputs_bytes(const struct plan *plan)
{
    return mix_offset(plan) + round_up(plan->tower_images * sizeof(float), DEVICE_ALIGNMENT);
}

struct tower_data tower_inputs_locate(const struct plan *plan, const void *block, const uint8_t *pixels)
{
    const void *labels = (const char *)block + LABELS_OFFSET;
    const void *mix = (const char *)block + mix_offset(plan);
    return (struct tower_data){block, labels, pixels, vision_of(&plan->job)->training.mixup > 0 ? mix : NULL};
}

/* The logarithm of a Gamma(shape) draw, since a small shape's draws underflow. Marsaglia and Tsang's method
 * gives Gamma(shape + 1), and a power of a uniform draw takes that down. */
static double log_gamma_draw(struct random *stream, double shape)
{
    double d = shape + 1 - 1.0 / 3;
    for (;;) {
        double x = random_normal(stream);
        double root = 1 + x / sqrt(9 * d);
        double v = root * root * root;
        if (v > 0 && log(1 - random_uniform(stream)) < x * x / 2 + d - d * v + d * log(v))
            return log(d * v) + log(1 - random_uniform(stream)) / shape;
    }
}

float mixup_share(uint64_t seed, uint64_t step, uint64_t position, double alpha)
{
    struct random stream = random_stream(seed, RANDOM_MIXUP, step, position);
    alpha = MAX_OF(alpha, 1e-100); /* Keeps the logarithms finite. */
    double own = log_gamma_draw(&stream, alpha);
    double other = log_gamma_draw(&stream, alpha);
    return (float)(1 / (1 + exp(other - own)));
}

void tower_inputs_fill(const struct plan *plan, const struct device_task *task, void *block)
{
    const struct vision_training *training = &vision_of(&plan->job)->training;
    uint64_t seed = (uint64_t)plan->job.training.seed;
    uint32_t images = plan->tower_images;
    *(struct tower_constants *)block = (struct tower_constants){
        .dropout_key = random_stream(seed, RANDOM_DROPOUT, task->key.step, task->key.unit).key,
        .gradient_scale = (float)((double)task->loss_scale / ((double)plan->towers * images)),
        .label_smoothing = (float)training->label_smoothing,
        .first_image = task->key.unit * images,
    };

    int32_t *labels = (void *)((char *)block + LABELS_OFFSET);
    memcpy(labels, task->batch->data, images * sizeof *labels);
    for (uint32_t i = 0; i < images; i++)
        if (labels[i] >= 0) labels[i] += (int32_t)plan->model->first_class;

    float *mix = (void *)((char *)block + mix_offset(plan));
    bool mixes = task->key.split == SPLIT_TRAIN && training->mixup > 0;
    uint64_t first = (uint64_t)task->key.unit * images;
    for (uint32_t i = 0; i < images; i++)
        mix[i] = mixes ? mixup_share(seed, task->key.step, first + i, training->mixup) : 1;
}
