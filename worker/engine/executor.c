#include "worker/engine/executor.h"

#include <assert.h>
#include <stdlib.h>

#include "common/util.h"
#include "worker/engine/placement.h"

/* A layer's blocks. The gradients of its inputs come last, one for each. */
enum { OUTPUT, SAVED, INPUT_GRADIENT, BLOCKS_PER_LAYER = INPUT_GRADIENT + LAYER_INPUTS };

struct node {
    const struct operation *operation;
    struct op *op;
    struct op_needs needs;
    bool has_backward;
    size_t packed_offset;
    const struct block *output_gradient[2]; /* Its readers' input gradients. */
};

struct executor {
    const struct model *model;
    struct node *nodes;
    struct block *blocks;
    size_t scratch_offset, arena_bytes, packed_bytes;
};

static struct block *block_of(const struct executor *executor, int layer, int which)
{
    return &executor->blocks[(size_t)layer * BLOCKS_PER_LAYER + (size_t)which];
}

/* Forward runs layer i at time i. */
static int backward_time(const struct executor *executor, int layer)
{
    return 2 * executor->model->layer_count - 1 - layer;
}

static bool is_trained(const struct model *model, int tensor)
{
    return tensor != NONE && !model->tensors[tensor].frozen;
}

/* An average's norms measure their batch wherever those that they follow do. */
static bool keeps_statistics(const struct model *model, const struct layer *layer)
{
    if (layer->mean == NONE) return false;
    return model->tensors[layer->mean + (layer->mean < model->averages ? model->averages : 0)].frozen;
}

static bool prepare_layer(struct executor *executor, const struct backend *backend, struct device *device,
                          int index, bool trains, struct error *err)
{
    const struct model *model = executor->model;
    const struct layer *layer = &model->layers[index];
    struct op_config config = {.model = model, .layer = index};
    config.weight_gradient = trains && (is_trained(model, layer->weight) || is_trained(model, layer->bias));
    config.trains = config.weight_gradient;
    for (int i = 0; i < LAYER_INPUTS; i++) {
        config.input_gradient[i] = layer->inputs[i] != NONE && executor->nodes[layer->inputs[i]].has_backward;
        config.trains = config.trains || config.input_gradient[i];
    }

    struct node *node = &executor->nodes[index];
    node->has_backward = config.trains;
    node->operation = backend->operations[layer->kind];
    if (!node->operation)
        return error_fail(err, "layer %s cannot run on %s; choose another --device", layer->name,
                          backend->name);
    node->op = node->operation->prepare(device, &config, &node->needs, err);
    if (!node->op) return error_wrap(err, "layer %s", layer->name);
    node->packed_offset = executor->packed_bytes;
    executor->packed_bytes += round_up(node->needs.packed_bytes, DEVICE_ALIGNMENT);
    return true;
}

static void keep_until(struct block *block, int time)
{
    block->last = MAX_OF(block->last, time);
}

static void plan_input(struct executor *executor, int reader, int input)
{
    int source = executor->model->layers[reader].inputs[input];
    if (source == NONE) return;
    const struct node *node = &executor->nodes[reader];
    int backward = backward_time(executor, reader);
    struct block *values = block_of(executor, source, OUTPUT);
    keep_until(values, node->has_backward && node->needs.backward_reads_input[input] ? backward : reader);

    struct node *writer = &executor->nodes[source];
    if (!writer->has_backward) return;
    struct block *gradient = block_of(executor, reader, INPUT_GRADIENT + input);
    *gradient =
        (struct block){.bytes = values->bytes, .first = backward, .last = backward_time(executor, source)};
    assert(!writer->output_gradient[1] && "at most two layers read an output");
    writer->output_gradient[writer->output_gradient[0] != NULL] = gradient;
}

static void plan_layer(struct executor *executor, int index, size_t output_bytes)
{
    const struct node *node = &executor->nodes[index];
    int end = node->has_backward ? backward_time(executor, index) : index;
    *block_of(executor, index, OUTPUT) = (struct block){
        .bytes = output_bytes, .first = index, .last = node->needs.backward_reads_output ? end : index};
    *block_of(executor, index, SAVED) =
        (struct block){.bytes = node->needs.saved_bytes, .first = index, .last = end};
    for (int input = 0; input < LAYER_INPUTS; input++) plan_input(executor, index, input);
}

struct executor *executor_create(const struct backend *backend, struct device *device,
                                 const struct executor_config *config, struct error *err)
{
    const struct model *model = config->model;
    size_t block_count = (size_t)model->layer_count * BLOCKS_PER_LAYER;
    struct executor *executor = calloc(1, sizeof *executor);
    if (!executor) goto no_memory;
    executor->model = model;
    executor->nodes = calloc((size_t)model->layer_count, sizeof *executor->nodes);
    executor->blocks = calloc(block_count, sizeof *executor->blocks);
    if (!executor->nodes || !executor->blocks) goto no_memory;

    size_t scratch_bytes = 0;
    for (int i = 0; i < model->layer_count; i++) {
        if (!prepare_layer(executor, backend, device, i, config->trains, err)) goto failed;
        const struct layer *layer = &model->layers[i];
        plan_layer(executor, i, layer->kind >= LAYER_LOSS ? 0 : backend->activation_bytes(device, layer));
        scratch_bytes = MAX_OF(scratch_bytes, executor->nodes[i].needs.scratch_bytes);
    }
    for (size_t i = 0; i < config->tap_count; i++)
        keep_until(block_of(executor, config->taps[i], OUTPUT), model->layer_count);
    if (!place_blocks(executor->blocks, block_count, &executor->scratch_offset)) goto no_memory;
    /* All layers share one scratch block, which so stays in a processor's cache. */
    executor->arena_bytes = executor->scratch_offset + round_up(scratch_bytes, DEVICE_ALIGNMENT);
    return executor;

no_memory:
    error_fail(err, "no memory to plan the model; free some and try again");
failed:
    executor_destroy(executor);
    return NULL;
}

void executor_destroy(struct executor *executor)
{
    if (!executor) return;
    for (int i = 0; executor->nodes && i < executor->model->layer_count; i++)
        if (executor->nodes[i].op) executor->nodes[i].operation->release(executor->nodes[i].op);
    free(executor->nodes);
    free(executor->blocks);
    free(executor);
}

size_t executor_arena_bytes(const struct executor *executor)
{
    return executor->arena_bytes;
}

size_t executor_packed_bytes(const struct executor *executor)
{
    return executor->packed_bytes;
}

static void *address(const struct pass *pass, const struct block *block)
{
    return block && block->bytes ? (char *)pass->arena + block->offset : NULL;
}

const void *executor_output(const struct executor *executor, const struct pass *pass, int layer)
{
    return address(pass, block_of(executor, layer, OUTPUT));
}

static struct operands operands_of(const struct executor *executor, const struct pass *pass, int index)
{
    const struct layer *layer = &executor->model->layers[index];
    const struct node *node = &executor->nodes[index];
    struct operands operands = {
        .output = address(pass, block_of(executor, index, OUTPUT)),
        .output_gradient = {address(pass, node->output_gradient[0]), address(pass, node->output_gradient[1])},
        .packed = (char *)pass->packed + node->packed_offset,
        .saved = address(pass, block_of(executor, index, SAVED)),
        .scratch = (char *)pass->arena + executor->scratch_offset,
        .gradient = pass->gradient,
        .tower = pass->tower,
        .training = pass->training,
        .running_statistics = !pass->training || keeps_statistics(executor->model, layer),
    };
    for (int i = 0; i < LAYER_INPUTS; i++) {
        if (layer->inputs[i] == NONE) continue;
        operands.input[i] = executor_output(executor, pass, layer->inputs[i]);
        operands.input_gradient[i] = address(pass, block_of(executor, index, INPUT_GRADIENT + i));
    }
    return operands;
}

void executor_load(struct executor *executor, const struct pass *pass, int layer, const float *weights)
{
    const struct node *node = &executor->nodes[layer];
    if (!node->operation->load) return;
    struct operands operands = operands_of(executor, pass, layer);
    node->operation->load(node->op, weights, operands.packed, operands.scratch);
}

void executor_forward(struct executor *executor, const struct pass *pass, int layer)
{
    const struct node *node = &executor->nodes[layer];
    struct operands operands = operands_of(executor, pass, layer);
    node->operation->forward(node->op, &operands);
}

void executor_backward(struct executor *executor, const struct pass *pass, int layer)
{
    const struct node *node = &executor->nodes[layer];
    if (!node->has_backward) return;
    struct operands operands = operands_of(executor, pass, layer);
    node->operation->backward(node->op, &operands);
}
