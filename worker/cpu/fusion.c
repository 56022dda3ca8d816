#include "worker/cpu/fusion.h"

/* Backward leaves the output's gradient in the room for that of the producer's input, and may compute the
 * output again. A producer that passes no gradient on has neither its input nor that room then. */
static bool can_be_fused(const struct op *producer, bool trains)
{
    if (!producer || (trains && !producer->config.input_gradient[0])) return false;
    const struct layer *layer = producer->layer;
    if (layer->kind == LAYER_GATE) return layer->inputs[1] == NONE && !layer->activation;
    return layer->kind == LAYER_NORM && layer->groups == 1;
}

void fusion_absorb(struct op *op, bool can_keep, struct op_needs *needs)
{
    struct op *producer = op->config.first_read;
    if (!can_be_fused(producer, op->config.trains)) return;
    /* Computing the output again for backward would need the residual as well. */
    const bool keeps = !op->config.absorbable[0] || producer->layer->inputs[1] != NONE;
    if (keeps && !(can_keep && producer->layer->kind == LAYER_NORM)) return;
    op->absorbed = needs->absorbs = producer;
    needs->writes_absorbed_output = keeps;
}

void fusion_run(const struct call *call, bool backward, fused_pass *pass)
{
    const struct call absorbed = {call->op->absorbed, call->operands->absorbed};
    if (!absorbed.op)
        pass(call, NULL);
    else if (absorbed.op->layer->kind == LAYER_NORM)
        norm_around(&absorbed, backward, pass, call);
    else
        gate_around(&absorbed, backward, pass, call);
}
