/* device.h: what the CPU backend's operations share. Activations are dense fp32 NHWC. */
#pragma once
#include <stdatomic.h>

#include "common/random.h"
#include "common/util.h"
#include "worker/backend.h"
#include "worker/cpu/loops.h"
#include "worker/cpu/team.h"

enum instruction_set { ISA_BASELINE, ISA_AVX2, ISA_AVX512 };

struct device {
    struct device_config config;
    int thread_count; /* Of the team. */
    enum instruction_set isa;
    const struct loops *loops;
    struct team *team;
    struct dnnl_engine *engine;
    struct dnnl_stream **streams; /* One for each thread of the team. */
    atomic_int failure;           /* The status of a oneDNN call that failed, or 0. */
    char description[256];
};

struct op {
    struct device *device;
    struct op_config config;
    const struct layer *layer;
    struct convolution *convolution; /* Of a convolution or a linear layer. */
    const struct op *absorbed;       /* May be NULL. */
    size_t delegated_runs;           /* Of a norm that delegates: its producer's runs. Otherwise 0. */
};

/* The arguments of a forward or backward call, as a job for the team. */
struct call {
    const struct op *op;
    const struct operands *operands;
};

enum { LINE_FLOATS = 16 }; /* A cache line. */

static inline size_t shape_pixels(struct shape shape)
{
    return (size_t)shape.height * shape.width;
}

static inline size_t shape_floats(struct shape shape)
{
    return shape_pixels(shape) * shape.channels;
}

/* One image of a tensor that is shaped like the output. NULL for an absent tensor. */
static inline float *image_of(const struct call *call, const void *tensor, size_t image)
{
    return tensor ? (float *)tensor + image * shape_floats(call->op->layer->out) : NULL;
}

/* Whether dropout keeps this element, or stochastic depth this image. */
static inline bool cpu_keeps(const struct call *call, size_t index)
{
    uint64_t key = call->operands->tower.constants->dropout_key + (uint64_t)call->op->config.layer;
    return (float)(random_at(key, index) >> 40) >= call->op->layer->drop_rate * 0x1p24F;
}

/* Zeroed. Fills `err` when memory is short. */
void *cpu_calloc(size_t bytes, struct error *err);

struct op *cpu_op_create(struct device *device, const struct op_config *config, struct error *err);
void cpu_op_release(struct op *op);

/* For layers that ask nothing of the memory plan. */
struct op *cpu_prepare_plain(struct device *device, const struct op_config *config, struct op_needs *needs,
                             struct error *err);

size_t cpu_output_floats(const struct op *op);
const float *cpu_weights(const struct op *op, const float *weights, int tensor);
/* The tensor's place in the gradient; NULL if it is frozen. */
float *cpu_gradient(const struct op *op, const struct operands *operands, int tensor);

/* Calls `function` once for each image of the tower, with a struct call. */
void cpu_each_image(const struct op *op, const struct operands *operands, piece_function *function);
/* One image of the output's gradient. Where there are two, their sum is left in `spare`. */
const float *cpu_image_gradient(const struct call *call, size_t image, float *spare);
/* sum = a + b. `sum` may be `a`. */
void cpu_add(const struct device *device, float *sum, const float *a, const float *b, size_t count);

#define CPU_DECLARE_OPERATION(kind, name, ...) extern const struct operation cpu_##name;
LAYER_KINDS(CPU_DECLARE_OPERATION)
