/* MoCo's end of the network: vectors of unit length, and the loss that sets each query's key against the
 * queue. */
#include <math.h>

#include "worker/cpu/device.h"

static double dot(const float *a, const float *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

static double inverse_length(const float *x, size_t count)
{
    return 1 / fmax(sqrt(dot(x, x, count)), UNIT_LEAST_LENGTH);
}

static void unit_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct call *call = job;
    size_t count = call->op->layer->out.channels;
    const float *x = (const float *)call->operands->input[0] + image * count;
    float *y = (float *)call->operands->output + image * count;
    double scale = inverse_length(x, count);
    for (size_t i = 0; i < count; i++) y[i] = (float)(x[i] * scale);
}

static void unit_backward_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct call *call = job;
    size_t count = call->op->layer->out.channels;
    const float *x = (const float *)call->operands->input[0] + image * count;
    float *dx = (float *)call->operands->input_gradient[0] + image * count;
    const float *dy = cpu_image_gradient(call, image, dx);
    double scale = inverse_length(x, count), along = dot(x, dy, count) * scale * scale;
    for (size_t i = 0; i < count; i++) dx[i] = (float)((dy[i] - along * x[i]) * scale);
}

static void unit_forward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, unit_image);
}

static void unit_backward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, unit_backward_image);
}

static struct op *unit_prepare(struct device *device, const struct op_config *config, struct op_needs *needs,
                               struct error *err)
{
    needs->backward_reads_input[0] = true;
    return cpu_op_create(device, config, err);
}

const struct operation cpu_unit = {unit_prepare, cpu_op_release, NULL, unit_forward, unit_backward};

/* What forward saves of each image. Both logits are over the temperature. */
struct score {
    double positive, normalizer;
    size_t rank; /* How many of the queue's keys are nearer than the query's own. */
};

static const float *key_of(const struct call *call, size_t image)
{
    uint32_t place = key_place((uint32_t)image, call->op->device->config.images, call->op->layer->groups);
    return (const float *)call->operands->input[2] + (size_t)place * KEY_FLOATS;
}

static void score_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct call *call = job;
    size_t count = call->op->layer->in.channels, rank = 0;
    const float *products = (const float *)call->operands->input[0] + image * count;
    const float *query = (const float *)call->operands->input[1] + image * KEY_FLOATS;
    float positive = (float)dot(query, key_of(call, image), KEY_FLOATS), peak = positive;
    for (size_t i = 0; i < count; i++) {
        peak = MAX_OF(peak, products[i]);
        rank += !(products[i] <= positive);
    }
    float sharpness = 1 / call->op->layer->temperature;
    double total = expf((positive - peak) * sharpness);
    for (size_t i = 0; i < count; i++) total += expf((products[i] - peak) * sharpness);
    ((struct score *)call->operands->saved)[image] =
        (struct score){(double)positive * sharpness, (double)peak * sharpness + log(total), rank};
}

static void contrast_forward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, score_image);
    const struct tensor *tensor = model_metrics(op->config.model);
    float *metrics = memset(operands->gradient + tensor->offset, 0, tensor->count * sizeof(float));
    float *keys = metrics + METRICS_KEYS + (size_t)operands->tower.constants->first_image * KEY_FLOATS;
    double loss = 0;
    for (size_t image = 0; image < op->device->config.images; image++) {
        const struct score *score = (const struct score *)operands->saved + image;
        loss += score->normalizer - score->positive;
        metrics[METRIC_CORRECT1] += (float)(score->rank < 1);
        metrics[METRIC_CORRECT5] += (float)(score->rank < 5);
        metrics[METRIC_SAMPLES] += 1;
        memcpy(keys + image * KEY_FLOATS, key_of(&(struct call){op, operands}, image),
               KEY_FLOATS * sizeof *keys);
    }
    metrics[METRIC_LOSS] = (float)loss;
}

static void contrast_backward_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct call *call = job;
    const struct operands *operands = call->operands;
    const struct score *score = (const struct score *)operands->saved + image;
    size_t count = call->op->layer->in.channels;
    float sharpness = 1 / call->op->layer->temperature;
    float scale = operands->tower.constants->gradient_scale * sharpness;

    const float *products = (const float *)operands->input[0] + image * count;
    float *gradient = (float *)operands->input_gradient[0] + image * count;
    for (size_t i = 0; i < count; i++)
        gradient[i] = scale * expf((float)((double)products[i] * sharpness - score->normalizer));

    const float *key = key_of(call, image);
    float *query_gradient = (float *)operands->input_gradient[1] + image * KEY_FLOATS;
    float pull = (float)(scale * expm1(score->positive - score->normalizer));
    for (size_t i = 0; i < KEY_FLOATS; i++) query_gradient[i] = pull * key[i];
}

static void contrast_backward(struct op *op, const struct operands *operands)
{
    cpu_each_image(op, operands, contrast_backward_image);
}

static struct op *contrast_prepare(struct device *device, const struct op_config *config,
                                   struct op_needs *needs, struct error *err)
{
    needs->saved_bytes = device->config.images * sizeof(struct score);
    needs->backward_reads_input[0] = needs->backward_reads_input[2] = true;
    return cpu_op_create(device, config, err);
}

const struct operation cpu_contrast = {contrast_prepare, cpu_op_release, NULL, contrast_forward,
                                       contrast_backward};
