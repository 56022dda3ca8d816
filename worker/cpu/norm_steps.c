#include "worker/cpu/norm_steps.h"

#include <math.h>

#include "common/random.h"
#include "worker/cpu/fusion.h"

enum { PIVOT_PIXELS = 16 };

/* Squares taken around a rough mean lose no digits, however far the true mean lies from zero. */
static void choose_pivot(const struct norm_pass *pass)
{
    memset(pass->mean, 0, pass->channels * sizeof(float));
    for (size_t k = 0; k < PIVOT_PIXELS; k++) {
        const float *pixel = pass->x + random_at(0, k) % pass->pixels * pass->channels;
        for (size_t c = 0; c < pass->channels; c++) pass->mean[c] += pixel[c] / PIVOT_PIXELS;
    }
    norm_pass_repeat(pass, pass->mean);
}

void *norm_moments(const struct call *norm)
{
    return norm->operands->running_statistics ? NULL
                                              : array_at(norm->op, norm->operands->saved, SAVED_MOMENTS);
}

/* In place of the first pass. The first run's means are the pivot. */
static void total_runs(const struct op *op, const struct operands *operands, const struct norm_pass *pass)
{
    const size_t channels = pass->channels;
    void *all = array_at(op, operands->saved, SAVED_MOMENTS);
    memcpy(pass->mean, moments_of_run(all, channels, 0)->values, channels * sizeof(float));
    memset(pass->totals, 0, 2 * channels * sizeof *pass->totals);
    for (size_t i = 0; i < op->delegated_runs; i++) {
        const struct moments *run = moments_of_run(all, channels, i);
        for (size_t c = 0; c < channels; c++) {
            double distance = (double)run->values[c] - pass->mean[c];
            pass->totals[c] += run->pixels * distance;
            pass->totals[channels + c] += run->pixels * distance * distance + run->values[channels + c];
        }
    }
}

/* The first sub-batch sets a result, and the others add to it. */
static void contribute(const struct norm_pass *pass, float *results, size_t channel, double value)
{
    if (results) results[channel] = (float)(pass->sub_batch ? results[channel] + value : value);
}

static void measure_statistics(const struct op *op, const struct operands *operands, struct norm_pass *pass)
{
    float *mean = array_at(op, operands->saved, SAVED_MEAN);
    float *inverse = array_at(op, operands->saved, SAVED_INVERSE_DEVIATION);
    float *reported_mean = cpu_gradient(op, operands, op->layer->mean);
    float *reported_variance = cpu_gradient(op, operands, op->layer->variance);
    if (op->delegated_runs) {
        total_runs(op, operands, pass);
    } else {
        pass->x = operands->input[0];
        choose_pivot(pass);
        norm_pass_sum(op, pass);
    }
    double count = (double)pass->pixels;
    for (size_t c = 0; c < pass->channels; c++) {
        double distance = pass->totals[c] / count;
        double variance = pass->totals[pass->channels + c] / count - distance * distance;
        if (variance < 0) variance = 0;
        mean[c] = (float)(pass->mean[c] + distance);
        inverse[c] = (float)(1 / sqrt(variance + op->layer->epsilon));
        contribute(pass, reported_mean, c, (double)mean[c] / op->layer->groups);
        contribute(pass, reported_variance, c, variance * count / MAX_OF(count - 1, 1) / op->layer->groups);
    }
}

static void take_running_statistics(const struct op *op, const struct operands *operands)
{
    for (size_t c = 0; c < op->layer->out.channels; c++) {
        double variance = array_at(op, operands->packed, PACKED_VARIANCE)[c];
        array_at(op, operands->saved, SAVED_MEAN)[c] = array_at(op, operands->packed, PACKED_MEAN)[c];
        array_at(op, operands->saved, SAVED_INVERSE_DEVIATION)[c] =
            (float)(1 / sqrt(variance + op->layer->epsilon));
    }
}

void norm_take_statistics(const struct op *op, const struct operands *operands, struct norm_pass *pass)
{
    if (operands->running_statistics)
        take_running_statistics(op, operands);
    else
        measure_statistics(op, operands, pass);
}

void norm_fold_statistics(const struct op *op, const struct operands *operands, const struct norm_pass *pass)
{
    const float *gamma = array_at(op, operands->packed, PACKED_SCALE);
    const float *beta = array_at(op, operands->packed, PACKED_SHIFT);
    const float *mean = array_at(op, operands->saved, SAVED_MEAN);
    const float *inverse = array_at(op, operands->saved, SAVED_INVERSE_DEVIATION);
    for (size_t c = 0; c < pass->channels; c++) {
        pass->mean[c] = mean[c];
        pass->scale[c] = gamma[c] * inverse[c];
        pass->shift[c] = (float)(beta[c] - (double)mean[c] * pass->scale[c]);
    }
    norm_pass_repeat(pass, pass->mean);
    norm_pass_repeat(pass, pass->scale);
    norm_pass_repeat(pass, pass->shift);
}

bool norm_delegates_gradient(const struct op *op)
{
    if (!op->delegated_runs || !has_residual(op)) return op->delegated_runs;
    const struct model *model = op->config.model;
    const int source = op->layer->inputs[1];
    return model_count_readers(model, source) <= 1 + layer_takes_two_gradients(&model->layers[source]);
}

void norm_finish_channels(const struct op *op, const struct operands *operands, const struct norm_pass *pass)
{
    const float *inverse = array_at(op, operands->saved, SAVED_INVERSE_DEVIATION);
    float *scale_gradient = cpu_gradient(op, operands, op->layer->weight);
    float *shift_gradient = cpu_gradient(op, operands, op->layer->bias);
    /* Running statistics do not depend on x, so nothing flows back through them. */
    double share = operands->running_statistics ? 0 : 1 / (double)pass->pixels;
    for (size_t c = 0; c < pass->channels; c++) {
        double sum = pass->totals[c], product = pass->totals[pass->channels + c] * inverse[c];
        contribute(pass, shift_gradient, c, sum);
        contribute(pass, scale_gradient, c, product);
        pass->offset[c] = (float)(pass->scale[c] * sum * share);
        pass->slope[c] = (float)(pass->scale[c] * product * inverse[c] * share);
    }
    norm_pass_repeat(pass, pass->offset);
    norm_pass_repeat(pass, pass->slope);
}

void norm_second_backward_pass(const struct op *op, const struct operands *operands,
                               const struct norm_pass *pass)
{
    if (!norm_delegates_gradient(op)) {
        norm_pass_gradient(op, pass);
        return;
    }
    memcpy(array_at(op, operands->saved, SAVED_SCALE), pass->scale, pass->channels * sizeof(float));
    memcpy(array_at(op, operands->saved, SAVED_SLOPE), pass->slope, pass->channels * sizeof(float));
    memcpy(array_at(op, operands->saved, SAVED_OFFSET), pass->offset, pass->channels * sizeof(float));
}

bool norm_leaves_gradient(const struct call *norm, struct unfinished_gradient *gradient)
{
    const struct op *op = norm->op;
    void *saved = norm->operands->saved;
    *gradient = (struct unfinished_gradient){.g = place_of_g(norm->operands),
                                             .x = norm->operands->input[0],
                                             .mean = array_at(op, saved, SAVED_MEAN),
                                             .scale = array_at(op, saved, SAVED_SCALE),
                                             .slope = array_at(op, saved, SAVED_SLOPE),
                                             .offset = array_at(op, saved, SAVED_OFFSET)};
    return norm_delegates_gradient(op);
}
