/* plan.h: a job with every default settled, and all that follows from it. Immutable once made. */
#pragma once
#include "common/facts.h"
#include "common/model/chunks.h"
#include "common/settings/settings.h"

/* A run's engines are one text, which says how GPUs compute each convolution. Only the CUDA backend reads
 * it; the chief makes all workers use the same, and checkpoints keep it. */
enum { ENGINES_BYTES = 8192 };
#define UNTUNED_ENGINES "heuristics" /* How the text begins without --autotune. */

struct plan {
    struct job job;
    struct data_facts facts;
    struct model *model;
    struct chunk_table chunks;
    uint32_t towers, tower_images, image_size;
    uint64_t steps_per_epoch; /* Of one pass over the data. */
    uint64_t epoch_steps;     /* Of an epoch as options and logs count it: the same, or --epoch-steps. */
    uint64_t total_steps;
    double loss_scale; /* At the start; 1 outside fp16. */
    bool dynamic_loss_scale;
    bool *decays;          /* For each tensor, whether weight decay applies. */
    uint64_t eval_samples; /* Evaluation counts this many, from the first; later ones are padding. */
    uint32_t eval_slices;  /* Of tower_images each, in index order; 0 without validation data. */
    uint64_t digest;       /* Of the job and the facts: equal exactly where two processes run one job. */
};

/* Whether a chunk's gradient travels in bf16. The last one's never does, since it holds counts and keys. */
static inline bool plan_rounds_push(const struct plan *plan, uint32_t chunk)
{
    return plan->job.training.wire == WIRE_BF16 && chunk + 1 < plan->chunks.count;
}

static inline size_t plan_push_bytes(const struct plan *plan, uint32_t chunk)
{
    return plan->chunks.chunks[chunk].count *
           (plan_rounds_push(plan, chunk) ? sizeof(uint16_t) : sizeof(float));
}

/* Of one tower or slice. */
static inline size_t plan_batch_bytes(const struct plan *plan)
{
    return batch_bytes(plan->tower_images, objective_views(&plan->job.objective), plan->image_size);
}

/* What can be refused before any data is opened: a missing model, towers that do not divide the batch. */
bool job_check(const struct job *job, struct error *err);

/* Settles the defaults. Given its own plan->job and plan->facts, it makes the same plan again. */
struct plan *plan_create(const struct job *job, const struct data_facts *facts, struct error *err);
void plan_destroy(struct plan *plan);

/* For tools, which fill a plan only in part: from job (and for MoCo tower_images) to image_size, model and
 * chunks. Without classes the model is a backbone. */
bool plan_build_model(struct plan *plan, const struct data_facts *facts, struct error *err);
