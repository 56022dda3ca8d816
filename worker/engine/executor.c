/* Plans where every operand of a model lies in one arena, and calls the backend's ops with those addresses.
 *
 * Time. With n layers, layer i runs forward at time i and backward at time 2n - 1 - i. Each output, saved
 * value and gradient is a block that is alive from its first write to its last read, and placement.c lets
 * blocks share bytes if they are never alive together.
 *
 * Fusion. An op may absorb the op that produces one of its inputs, and then does the work of both at its own
 * times. The output between them need not exist, unless later layers read it too. An op whose output is
 * tapped (kept for the caller, as for --dump) is never absorbed. An output's only reader may also delegate
 * part of its work to the producer, which has the values in its cache.
 *
 * Several readers. Each reader of an output writes its part of that output's gradient to a block of its own.
 * The first part to be written becomes the running sum, and each later one is added to it as soon as its
 * reader's backward is over. So the order of the additions depends only on the model and the backend, and few
 * parts are alive at once. Most layers can add the last part themselves as they read it, which is all that a
 * residual block needs.
 *
 * Always true:
 * - If a layer has a backward pass, so have all its readers, and every part of its gradient reaches it.
 * - An op absorbs at most one other, which has absorbed none.
 * - A compact gradient is the second of exactly two parts. */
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
    bool is_tapped;
    bool is_read;  /* By a layer that has been prepared. */
    int readers;   /* As model_count_readers counts them. */
    int runs_with; /* The layer that has absorbed it, or else itself. */
    int absorbed;  /* The layer that it has absorbed, or NONE. */
    int delegator; /* The reader that delegates to it, or NONE. */
    bool gets_compact_gradient;
    size_t output_bytes, packed_offset;
    int gradient_parts;               /* How many of its readers' parts have been planned so far. */
    struct block *output_gradient[2]; /* The running sum, then the last part if it adds that itself. */
    /* Whether that input's gradient is added to its producer's running sum. */
    bool adds_to_sum[LAYER_INPUTS];
};

struct executor {
    const struct backend *backend;
    const struct model *model;
    struct node *nodes;
    struct block *blocks;
    size_t scratch_offset, weight_gradient_scratch_offset, arena_bytes, packed_bytes;
};

static struct block *block_of(const struct executor *executor, int layer, int which)
{
    return &executor->blocks[(size_t)layer * BLOCKS_PER_LAYER + (size_t)which];
}

static int forward_time(const struct executor *executor, int layer)
{
    return executor->nodes[layer].runs_with;
}

static int backward_time(const struct executor *executor, int layer)
{
    return 2 * executor->model->layer_count - 1 - forward_time(executor, layer);
}

static bool is_trained(const struct model *model, int tensor)
{
    return tensor != NONE && !model->tensors[tensor].frozen;
}

/* Whether a norm uses its running statistics even in training. One in MoCo's key encoder, which is always
 * frozen, does as its twin in the query encoder does. */
static bool keeps_statistics(const struct model *model, const struct layer *layer)
{
    if (layer->mean == NONE) return false;
    return model->tensors[layer->mean + (layer->mean < model->averages ? model->averages : 0)].frozen;
}

static void count_readers(struct executor *executor, const struct executor_config *config)
{
    const struct model *model = executor->model;
    for (int i = 0; i < model->layer_count; i++) executor->nodes[i].readers = model_count_readers(model, i);
    for (size_t i = 0; i < config->tap_count; i++) executor->nodes[config->taps[i]].is_tapped = true;
}

static struct op_config configure_op(const struct executor *executor, int index, bool trains)
{
    const struct model *model = executor->model;
    const struct layer *layer = &model->layers[index];
    struct op_config config = {.model = model, .layer = index, .only_evaluates = !trains};
    config.weight_gradient = trains && (is_trained(model, layer->weight) || is_trained(model, layer->bias));
    config.trains = config.weight_gradient;
    for (int i = 0; i < LAYER_INPUTS; i++) {
        if (layer->inputs[i] == NONE) continue;
        const struct node *producer = &executor->nodes[layer->inputs[i]];
        config.input_gradient[i] = producer->has_backward;
        config.trains = config.trains || producer->has_backward;
        if (producer->readers == 1 && !producer->is_tapped && producer->absorbed == NONE)
            config.absorbable[i] = producer->op;
        if (i == 0 && !producer->is_read && !producer->is_tapped && producer->absorbed == NONE)
            config.first_read = producer->op;
        if (i == 0 && producer->readers == 1) config.producer = producer->op;
        if (i == 0)
            config.may_compact_gradient = producer->needs.accepts_compact_gradient &&
                                          producer->readers == 2 && !producer->gets_compact_gradient;
    }
    return config;
}

static bool prepare_layer(struct executor *executor, struct device *device, int index, bool trains,
                          struct error *err)
{
    const struct backend *backend = executor->backend;
    const struct layer *layer = &executor->model->layers[index];
    const struct op_config config = configure_op(executor, index, trains);
    struct node *node = &executor->nodes[index];
    node->has_backward = config.trains;
    node->runs_with = index;
    node->absorbed = node->delegator = NONE;
    node->operation = backend->operations[layer->kind];
    if (!node->operation)
        return error_fail(err, "layer %s cannot run on %s; choose another --device", layer->name,
                          backend->name);
    node->op = node->operation->prepare(device, &config, &node->needs, err);
    if (!node->op) return error_wrap(err, "layer %s", layer->name);

    for (int i = 0; i < LAYER_INPUTS; i++) {
        if (layer->inputs[i] == NONE) continue;
        executor->nodes[layer->inputs[i]].is_read = true;
        const struct op *offered =
            i == 0 && node->needs.writes_absorbed_output ? config.first_read : config.absorbable[i];
        if (offered && node->needs.absorbs == offered) node->absorbed = layer->inputs[i];
    }
    assert(!node->needs.absorbs || node->absorbed != NONE);
    assert(!node->needs.writes_compact_gradient || config.may_compact_gradient);
    assert(!node->needs.delegates || config.producer);
    if (node->absorbed != NONE) executor->nodes[node->absorbed].runs_with = index;
    if (node->needs.delegates) executor->nodes[layer->inputs[0]].delegator = index;
    if (node->needs.writes_compact_gradient) executor->nodes[layer->inputs[0]].gets_compact_gradient = true;
    node->output_bytes = layer_is_loss(layer) ? 0 : backend->activation_bytes(device, layer);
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
    bool read_again = node->has_backward && node->needs.backward_reads_input[input];
    keep_until(block_of(executor, source, OUTPUT), read_again ? backward : forward_time(executor, reader));
}

static void plan_delegation(struct executor *executor, int reader)
{
    int producer = executor->model->layers[reader].inputs[0];
    block_of(executor, reader, SAVED)->first = forward_time(executor, producer);
    if (!executor->nodes[producer].has_backward) return;
    keep_until(block_of(executor, reader, SAVED), backward_time(executor, producer));
    keep_until(block_of(executor, producer, OUTPUT), backward_time(executor, producer));
}

static void plan_layer(struct executor *executor, int index)
{
    const struct node *node = &executor->nodes[index];
    int start = forward_time(executor, index);
    int end = node->has_backward ? backward_time(executor, index) : start;
    bool has_output =
        node->runs_with == index || executor->nodes[node->runs_with].needs.writes_absorbed_output;
    *block_of(executor, index, OUTPUT) =
        (struct block){.bytes = has_output ? node->output_bytes : 0,
                       .first = start,
                       .last = node->needs.backward_reads_output ? end : start};
    *block_of(executor, index, SAVED) =
        (struct block){.bytes = node->needs.saved_bytes, .first = start, .last = end};
    for (int input = 0; input < LAYER_INPUTS; input++) plan_input(executor, index, input);
    if (node->needs.delegates) plan_delegation(executor, index);
}

/* Gives a reader's part of a gradient its block, and decides how it reaches the layer that it is for. */
static void plan_gradient_part(struct executor *executor, int reader, int input)
{
    int source = executor->model->layers[reader].inputs[input];
    if (source == NONE || !executor->nodes[source].has_backward) return;
    struct node *node = &executor->nodes[reader], *producer = &executor->nodes[source];
    assert(node->has_backward);
    struct block *part = block_of(executor, reader, INPUT_GRADIENT + input);
    *part = (struct block){.bytes = producer->output_bytes,
                           .first = backward_time(executor, reader),
                           .last = backward_time(executor, source)};
    bool is_last = ++producer->gradient_parts == producer->readers;
    bool is_compact = input == 0 && node->needs.writes_compact_gradient;
    if (!is_compact && !producer->output_gradient[0]) {
        producer->output_gradient[0] = part;
    } else if (is_compact || (is_last && layer_takes_two_gradients(&executor->model->layers[source]))) {
        assert(!producer->output_gradient[1]);
        producer->output_gradient[1] = part;
    } else {
        node->adds_to_sum[input] = true;
        part->last = part->first;
    }
    if (node->needs.delegates)
        keep_until(part, backward_time(executor, executor->model->layers[reader].inputs[0]));
}

/* Visits the parts in the order in which executor_backward writes and adds them. */
static void plan_gradients(struct executor *executor)
{
    for (int index = executor->model->layer_count - 1; index >= 0; index--) {
        const struct node *node = &executor->nodes[index];
        assert(!node->has_backward || node->gradient_parts == node->readers);
        if (node->runs_with != index) continue;
        for (int input = 0; input < LAYER_INPUTS; input++) plan_gradient_part(executor, index, input);
        for (int input = 0; input < LAYER_INPUTS && node->absorbed != NONE; input++)
            plan_gradient_part(executor, node->absorbed, input);
    }
}

/* Keeps what a deferred weight gradient reads alive until QUEUE_COMPUTE waits for it; see executor_defers. */
static void plan_weight_gradients(struct executor *executor)
{
    int awaited_at = 2 * executor->model->layer_count;
    for (int index = 0; index < executor->model->layer_count; index++) {
        const struct node *node = &executor->nodes[index];
        if (!node->needs.defers_weight_gradient) continue;
        keep_until(block_of(executor, executor->model->layers[index].inputs[0], OUTPUT), awaited_at);
        keep_until(block_of(executor, index, SAVED), awaited_at);
        /* A model without a loss can be measured, though its last layer gets no gradient. */
        if (node->output_gradient[0]) keep_until(node->output_gradient[0], awaited_at);
        awaited_at = backward_time(executor, index);
    }
}

static size_t own_scratch_bytes(const struct node *node)
{
    return round_up(node->needs.scratch_bytes, DEVICE_ALIGNMENT);
}

/* All layers share one scratch block for each queue, so that it stays in the processor's cache. */
static void plan_scratch(struct executor *executor)
{
    size_t most = 0, most_for_weight_gradients = 0;
    for (const struct node *node = executor->nodes; node < executor->nodes + executor->model->layer_count;
         node++) {
        size_t absorbed = node->absorbed == NONE ? 0 : own_scratch_bytes(&executor->nodes[node->absorbed]);
        most = MAX_OF(most, own_scratch_bytes(node) + absorbed);
        most_for_weight_gradients =
            MAX_OF(most_for_weight_gradients, node->needs.weight_gradient_scratch_bytes);
    }
    executor->weight_gradient_scratch_offset = executor->scratch_offset + most;
    executor->arena_bytes =
        executor->weight_gradient_scratch_offset + round_up(most_for_weight_gradients, DEVICE_ALIGNMENT);
}

struct executor *executor_create(const struct backend *backend, struct device *device,
                                 const struct executor_config *config, struct error *err)
{
    const struct model *model = config->model;
    size_t block_count = (size_t)model->layer_count * BLOCKS_PER_LAYER;
    struct executor *executor = calloc(1, sizeof *executor);
    if (!executor) goto no_memory;
    executor->backend = backend;
    executor->model = model;
    executor->nodes = calloc((size_t)model->layer_count, sizeof *executor->nodes);
    executor->blocks = calloc(block_count, sizeof *executor->blocks);
    if (!executor->nodes || !executor->blocks) goto no_memory;

    count_readers(executor, config);
    for (int i = 0; i < model->layer_count; i++)
        if (!prepare_layer(executor, device, i, config->trains, err)) goto failed;
    for (int i = 0; i < model->layer_count; i++) plan_layer(executor, i);
    plan_gradients(executor);
    plan_weight_gradients(executor);
    for (size_t i = 0; i < config->tap_count; i++)
        keep_until(block_of(executor, config->taps[i], OUTPUT), model->layer_count);
    if (!place_blocks(executor->blocks, block_count, &executor->scratch_offset)) goto no_memory;
    plan_scratch(executor);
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

size_t executor_operand_bytes(const struct executor *executor)
{
    return executor->scratch_offset;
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
        .second_is_compact = node->gets_compact_gradient,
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

static void run_op(const struct executor *executor, const struct pass *pass, int layer,
                   void (*function)(struct op *, const struct operands *))
{
    const struct node *node = &executor->nodes[layer];
    struct operands operands = operands_of(executor, pass, layer), absorbed, delegator;
    if (node->absorbed != NONE) {
        absorbed = operands_of(executor, pass, node->absorbed);
        absorbed.scratch = (char *)operands.scratch + own_scratch_bytes(node);
        operands.absorbed = &absorbed;
    }
    if (node->delegator != NONE) {
        delegator = operands_of(executor, pass, node->delegator);
        delegator.scratch = NULL;
        operands.delegator = &delegator;
    }
    function(node->op, &operands);
}

void executor_forward(struct executor *executor, const struct pass *pass, int layer)
{
    const struct node *node = &executor->nodes[layer];
    if (node->runs_with == layer) run_op(executor, pass, layer, node->operation->forward);
}

static void add_gradient_parts(const struct executor *executor, const struct pass *pass, int reader)
{
    for (int input = 0; input < LAYER_INPUTS; input++) {
        if (!executor->nodes[reader].adds_to_sum[input]) continue;
        const struct node *producer = &executor->nodes[executor->model->layers[reader].inputs[input]];
        executor->backend->add_gradient(producer->op, address(pass, producer->output_gradient[0]),
                                        address(pass, block_of(executor, reader, INPUT_GRADIENT + input)));
    }
}

void executor_backward(struct executor *executor, const struct pass *pass, int layer)
{
    const struct node *node = &executor->nodes[layer];
    if (!node->has_backward || node->runs_with != layer) return;
    assert(node->output_gradient[0] || layer_is_loss(&executor->model->layers[layer]));
    run_op(executor, pass, layer, node->operation->backward);
    add_gradient_parts(executor, pass, layer);
    if (node->absorbed != NONE) add_gradient_parts(executor, pass, node->absorbed);
}

bool executor_defers(const struct executor *executor, int layer)
{
    return executor->nodes[layer].needs.defers_weight_gradient;
}

void executor_weight_gradient(struct executor *executor, const struct pass *pass, int layer)
{
    struct operands operands = operands_of(executor, pass, layer);
    operands.scratch = (char *)pass->arena + executor->weight_gradient_scratch_offset;
    executor->backend->weight_gradient(executor->nodes[layer].op, &operands);
}
