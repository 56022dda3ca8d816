/* The weights before the first step. */
#include <math.h>

#include "common/host.h"
#include "common/parallel.h"
#include "common/random.h"
#include "common/util.h"
#include "vision/model/model.h"

/* In (-1, 1). */
static float centred(uint32_t bits)
{
    return ((float)(bits >> 9) + 0.5F) * 0x1p-22F - 1;
}

/* Marsaglia's polar method. Large models wait for this, so it keeps both values of a pair, and it rejects
 * points in a loop of its own, without a branch. */
static void fill_normal(float *values, size_t count, float deviation, struct random *stream)
{
    enum { BLOCK = 256 };
    float x[BLOCK], y[BLOCK];
    for (size_t done = 0; done < count;) {
        size_t kept = 0;
        for (size_t i = 0; i < BLOCK; i++) {
            uint64_t bits = random_bits(stream);
            x[kept] = centred((uint32_t)bits);
            y[kept] = centred((uint32_t)(bits >> 32));
            kept += x[kept] * x[kept] + y[kept] * y[kept] < 1;
        }
        for (size_t i = 0; i < kept && done < count; i++) {
            float radius = x[i] * x[i] + y[i] * y[i];
            float scale = deviation * sqrtf(-2 * logf(radius) / radius);
            values[done++] = x[i] * scale;
            if (done < count) values[done++] = y[i] * scale;
        }
    }
}

static void fill_unit_rows(const struct tensor *tensor, float *values, struct random *stream)
{
    fill_normal(values, tensor->count, 1, stream);
    for (float *row = values; row < values + tensor->count; row += tensor->shape[1]) {
        double squares = 0;
        for (uint32_t i = 0; i < tensor->shape[1]; i++) squares += (double)row[i] * row[i];
        for (uint32_t i = 0; i < tensor->shape[1]; i++) row[i] = (float)(row[i] / sqrt(squares));
    }
}

void model_start_averages(const struct model *model, float *weights)
{
    size_t floats = model->tensors[model->averages].offset;
    memcpy(weights, weights + floats, floats * sizeof *weights);
}

struct drawing {
    const struct model *model;
    uint64_t seed;
    float *weights;
};

/* Each tensor has a stream of its own. The last come first, since they are usually the largest. */
static bool draw_tensor(void *context, int thread, size_t from_end, struct error *err)
{
    (void)thread, (void)err;
    const struct drawing *drawing = context;
    const size_t index = (size_t)drawing->model->tensor_count - 1 - from_end;
    const struct tensor *tensor = &drawing->model->tensors[index];
    struct random stream = random_stream(drawing->seed, RANDOM_INITIAL_WEIGHTS, 0, index);
    float *values = drawing->weights + tensor->offset;
    float value = tensor->start.value;
    switch (tensor->start.kind) {
    case START_CONSTANT:
        for (size_t i = 0; i < tensor->count; i++) values[i] = value;
        break;
    case START_UNIFORM:
        for (size_t i = 0; i < tensor->count; i++)
            values[i] = value * centred((uint32_t)random_bits(&stream));
        break;
    case START_NORMAL: fill_normal(values, tensor->count, value, &stream); break;
    case START_UNIT_ROWS: fill_unit_rows(tensor, values, &stream); break;
    }
    for (size_t i = tensor->count; i < round_up(tensor->count, TENSOR_ALIGNMENT); i++) values[i] = 0;
    return true;
}

void model_initialize(const struct model *model, uint64_t seed, float *weights)
{
    enum { USEFUL_THREADS = 8 };
    parallel_for(MIN_OF(host_cpu_count(), USEFUL_THREADS), (size_t)(model->tensor_count - model->averages),
                 draw_tensor, &(struct drawing){model, seed, weights}, &(struct error){0});
    model_start_averages(model, weights);
}
