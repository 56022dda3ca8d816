/* layout.h: all that the servers and a worker's protocol know of a model.
 *
 * A model is a list of tensors, which lie one after another in one flat vector of floats. Weights and
 * gradients share that arrangement. Each tensor has an update rule, which says how a step changes it. The
 * vector is cut into chunks (chunks.h), the unit in which it is owned, sent and updated.
 *
 * The task describes the layout, and the chief sends that description to every member. Each process then
 * derives the offsets, the chunks and the digest for itself, so equal digests show that two builds agree.
 *
 * What always holds:
 * - A layout never changes once it is made.
 * - Every tensor begins at a multiple of TENSOR_ALIGNMENT floats. The gaps hold zeros.
 * - The last tensor, and no other, is the report. */
#pragma once
#include <math.h>

#include "common/error.h"
#include "common/layout/chunks.h"
#include "common/layout/metrics.h"
#include "common/layout/tables.h"
#include "common/layout/tensor_type.h"
#include "common/settings/training.h"

enum { TENSOR_ALIGNMENT = 16, MAX_RANK = 8, MAX_TENSOR_NAME_BYTES = 256 };
/* A checkpoint has up to eight tensors for each, and must stay within MAX_FILE_TENSORS. */
enum { MAX_TENSORS = 1 << 14 };

/* The tensors of a checkpoint that are not weights begin so, and those of a layout never do. */
#define OPTIMIZER_PREFIX "optimizer."
/* The slot with the averaged weights, and what a checkpoint puts before their names. */
#define AVERAGE_SLOT "average"
#define AVERAGE_PREFIX OPTIMIZER_PREFIX AVERAGE_SLOT "."

enum update_rule {
    /* The optimizer moves it along the sum of the towers' gradients. */
    RULE_TRAINED,
    /* In place of a gradient, each tower reports a value. The tensor moves `rate` of the way to their mean.
     */
    RULE_AVERAGED,
    /* Every `period` steps, it moves `rate` of the way to the new value of the tensor `source`. */
    RULE_FOLLOWS,
    /* A ring buffer. Each step overwrites its oldest block with what the report holds after the metrics. */
    RULE_RING,
    RULE_CONSTANT,
    /* It exists only in gradients: METRIC_SLOTS sums for the metrics, and then a block for the ring, if there
     * is one. The loss scale never multiplies it. Its place in the weights holds zeros, and no file has it.
     */
    RULE_REPORT,
    /* It takes the value that tower 0 reports in place of a gradient. The other towers report zeros. */
    RULE_FIRST_TOWER,
};

struct layout_tensor {
    const char *name;
    uint32_t rank, shape[MAX_RANK];
    enum update_rule rule;
    uint32_t group;          /* RULE_TRAINED: an index into the layout's groups. */
    double rate;             /* RULE_AVERAGED and RULE_FOLLOWS: from 0 to 1. */
    uint32_t source, period; /* RULE_FOLLOWS. */
    bool rounded;            /* Workers get it in 16 bits, if the job's precision has 16. */
    bool checkpoint_only;    /* Training needs it, but the final model leaves it out. */
    bool bounded;            /* RULE_TRAINED: each update ends by clamping it to [low, high]. */
    double low, high;
    enum tensor_type type;
    const char *const *aliases; /* Further names under which the final model repeats it. */
    uint32_t alias_count;

    /* Derived. */
    size_t offset, count; /* In floats. A tensor without elements has one, which nobody reads. */
    size_t bytes;         /* In a file. */
    bool as_digits;       /* See tensor_type.h. */
};

/* The optimizer's settings that may differ between groups; belfry.h explains them. */
struct group_constants {
    double momentum, beta2, epsilon, dampening;
    bool nesterov, centered, no_bias_correction, no_grad_averaging, trust_clip;
};

/* How the optimizer treats some of the trained tensors. */
struct parameter_group {
    double rate_factor; /* Multiplies the step's learning rate. */
    double weight_decay;
    bool trust_ratio;   /* Whether LARS or LAMB scales each tensor's rate. */
    bool has_constants; /* If not, layout_create fills them in from the optimizer's settings. */
    struct group_constants constants;
    uint32_t rates, momenta; /* One more than an index into the layout's tables; 0 for none. */
};

enum { MAX_RECOMPUTED_BATCHES = (1 << 14) - 1 };

struct layout {
    struct layout_tensor *tensors;
    struct parameter_group *groups;
    struct metric *metrics;
    struct step_table *tables;
    uint32_t tensor_count, group_count, metric_count, table_count;

    struct optimizer_settings optimizer;
    enum precision precision;
    enum wire_format wire;
    uint32_t wire_level; /* With bf16, the level of the tree from which sums are rounded; see encoding.h. */
    double loss_scale;   /* At the start; 1 outside fp16. */
    bool dynamic_loss_scale;
    /* The gradient is divided by the total in the training loss's weight slot, in place of the batch. */
    bool weighted;
    /* Towers can say that they have nothing for a tensor; see unused.h. */
    bool skips_unused;

    uint64_t batch;       /* The samples of one step. */
    uint32_t towers;      /* The equal parts of a step. */
    uint32_t eval_slices; /* The parts of an evaluation; 0 without validation data. */
    /* Before each evaluation, averaged tensors are set to their mean over the batches of steps 1 to this
     * number, as computed with the weights that are about to be evaluated. Nothing else changes. */
    uint32_t recomputed_batches;
    uint64_t epoch_steps, total_steps;
    size_t batch_bytes; /* What a feeder sends for one tower or slice; 0 if the job has no feeders. */
    size_t slice_bytes; /* What it sends for a slice, if that differs; else 0. */

    /* The task's digest of whatever else decides the result, such as the network and the data. */
    uint64_t task_digest;

    /* Derived. */
    bool any_momentum, any_dampening, any_centered; /* In any group, and any step. */
    size_t floats;
    struct chunk *chunks;
    uint32_t chunk_count;
    uint64_t digest; /* Of everything above. */
};

/* Checks a description, which may come from a user or a peer, copies it, and derives the rest. */
struct layout *layout_create(const struct layout *description, struct error *err);
void layout_destroy(struct layout *layout); /* Accepts NULL. */

/* Whether towers send something for it. */
static inline bool tensor_is_pushed(const struct layout_tensor *tensor)
{
    return tensor->rule == RULE_TRAINED || tensor->rule == RULE_AVERAGED ||
           tensor->rule == RULE_FIRST_TOWER || tensor->rule == RULE_REPORT;
}

/* Whether its floats are the tensor's elements, and so may be computed with. If not, they may only be copied.
 */
static inline bool tensor_is_plain(const struct layout_tensor *tensor)
{
    return tensor->type == TENSOR_F32 && !tensor->as_digits;
}

/* The first beta must stay below 1, since the correction of its bias divides by the difference. */
static inline bool momentum_is_valid(const struct layout *layout, double momentum)
{
    return momentum >= 0 && (optimizer_has_betas(layout->optimizer.kind) ? momentum < 1 : momentum <= 1);
}

/* With the gap after it. */
static inline size_t tensor_padded_count(const struct layout_tensor *tensor)
{
    return (tensor->count + TENSOR_ALIGNMENT - 1) / TENSOR_ALIGNMENT * TENSOR_ALIGNMENT;
}

static inline const struct layout_tensor *layout_report(const struct layout *layout)
{
    return &layout->tensors[layout->tensor_count - 1];
}

/* The floats that a step writes into the ring; 0 if there is none. */
static inline size_t layout_ring_block(const struct layout *layout)
{
    size_t count = layout_report(layout)->count;
    return count > METRIC_SLOTS ? count - METRIC_SLOTS : 0;
}

static inline double steps_in_epochs(const struct layout *layout, double epochs)
{
    return round(epochs * (double)layout->epoch_steps);
}

double layout_loss(const struct layout *layout, enum metric_phase phase, const struct metric_sums *sums);
/* The metric by which the task judges an evaluation: the one with is_score, or else the loss. */
const struct metric *layout_score_metric(const struct layout *layout);
