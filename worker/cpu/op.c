#include <stdlib.h>

#include "worker/cpu/convolution.h"
#include "worker/cpu/device.h"

enum { ADD_PIECE_FLOATS = 1 << 15 };

void *cpu_calloc(size_t bytes, struct error *err)
{
    void *memory = calloc(1, bytes);
    if (!memory) error_format(err, ERROR_FAILED, "no memory to prepare the network; free some");
    return memory;
}

struct op *cpu_op_create(struct device *device, const struct op_config *config, struct error *err)
{
    struct op *op = cpu_calloc(sizeof *op, err);
    if (!op) return NULL;
    *op = (struct op){.device = device, .config = *config, .layer = &config->model->layers[config->layer]};
    return op;
}

struct op *cpu_prepare_plain(struct device *device, const struct op_config *config, struct op_needs *needs,
                             struct error *err)
{
    (void)needs;
    return cpu_op_create(device, config, err);
}

void cpu_op_release(struct op *op)
{
    if (!op) return;
    convolution_destroy(op->convolution);
    free(op);
}

size_t cpu_output_floats(const struct op *op)
{
    return op->device->config.images * shape_floats(op->layer->out);
}

const float *cpu_weights(const struct op *op, const float *weights, int tensor)
{
    return weights + op->config.model->tensors[tensor].offset;
}

float *cpu_gradient(const struct op *op, const struct operands *operands, int tensor)
{
    if (tensor == NONE || !operands->gradient) return NULL;
    const struct tensor *entry = &op->config.model->tensors[tensor];
    bool learned = tensor == op->layer->weight || tensor == op->layer->bias;
    if (entry->frozen || (learned && !op->config.weight_gradient)) return NULL;
    return operands->gradient + entry->offset;
}

void cpu_each_image(const struct op *op, const struct operands *operands, piece_function *function)
{
    team_run(op->device->team, op->device->config.images, function, &(struct call){op, operands});
}

const float *cpu_image_gradient(const struct call *call, size_t image, float *spare)
{
    size_t count = shape_floats(call->op->layer->out);
    const float *first = call->operands->output_gradient[0], *second = call->operands->output_gradient[1];
    if (!second) return first + image * count;
    call->op->device->loops->add(spare, first + image * count, second + image * count, count);
    return spare;
}

struct addition {
    const struct loops *loops;
    float *sum;
    const float *a, *b;
    size_t count;
};

static void add_piece(const void *job, size_t piece, int thread)
{
    (void)thread;
    const struct addition *add = job;
    size_t at = piece * ADD_PIECE_FLOATS;
    add->loops->add(add->sum + at, add->a + at, add->b + at, MIN_OF(add->count - at, ADD_PIECE_FLOATS));
}

void cpu_add(const struct device *device, float *sum, const float *a, const float *b, size_t count)
{
    team_run(device->team, divide_up(count, ADD_PIECE_FLOATS), add_piece,
             &(struct addition){device->loops, sum, a, b, count});
}
