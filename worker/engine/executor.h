/* executor.h: one model on one device: its layers' operations, and where each of their operands lies.
 * It owns no device memory. Use it on the device's thread. */
#pragma once
#include "worker/backend.h"

struct executor;

struct executor_config {
    const struct model *model;
    bool trains;     /* Otherwise nothing is kept for a backward pass. */
    const int *taps; /* Layers whose outputs must outlast the forward pass. */
    size_t tap_count;
};

/* Device addresses, and what kind of pass uses them. */
struct pass {
    void *arena, *packed;
    float *gradient;
    struct tower_data tower;
    bool training;
};

/* Prepares the operations and plans their memory. Borrows the model. */
struct executor *executor_create(const struct backend *backend, struct device *device,
                                 const struct executor_config *config, struct error *err);
void executor_destroy(struct executor *executor); /* Accepts NULL. */

size_t executor_arena_bytes(const struct executor *executor);
/* The arena's start, which loading leaves alone. */
size_t executor_operand_bytes(const struct executor *executor);
size_t executor_packed_bytes(const struct executor *executor);

/* Each handles one layer. Call forward for all layers in order, and then backward in reverse. Both do nothing
 * for a layer that a later one has absorbed. Backward also skips a layer if neither it nor any layer that
 * feeds it has a tensor to train. */
void executor_load(struct executor *executor, const struct pass *pass, int layer, const float *weights);
void executor_forward(struct executor *executor, const struct pass *pass, int layer);
void executor_backward(struct executor *executor, const struct pass *pass, int layer);

/* Whether the layer's backward leaves its weight gradient to executor_weight_gradient, which runs on another
 * queue and must wait for that backward. In turn, QUEUE_COMPUTE must wait for the weight gradient right after
 * the backward of the next layer that defers, because the memory that it reads is reused from then on. */
bool executor_defers(const struct executor *executor, int layer);
void executor_weight_gradient(struct executor *executor, const struct pass *pass, int layer);

/* A tap's output, after the forward pass. */
const void *executor_output(const struct executor *executor, const struct pass *pass, int layer);
