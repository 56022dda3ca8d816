/* The state before the first step, from the seed and --weights. */
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "ps/run/state_tensors.h"
#include "ps/schedule.h"

static void warn_of_other_classes(const struct weights *weights, const struct plan *plan)
{
    bool head_kept = !plan->model->averages && weights->outputs == model_head(plan->model)->out.channels;
    for (uint32_t i = 0; head_kept && i < MIN_OF(weights->class_count, plan->facts.class_count); i++) {
        if (strcmp(weights->class_names[i], plan->facts.class_names[i]) == 0) continue;
        log_warning(
            "class %u is '%s' in %s and '%s' in the data; the head is kept, and must learn the new classes",
            i, weights->class_names[i], weights->path, plan->facts.class_names[i]);
        return;
    }
}

static bool load_start(const struct plan *plan, float *flat, struct error *err)
{
    struct weights *weights = weights_open(plan->job.model.weights, err);
    if (!weights) return false;
    const char *digest = plan->job.training.weights_digest;
    bool same = !digest[0] || strtoull(digest, NULL, 16) == safetensors_tensor_digest(weights->file);
    bool loaded =
        same ? weights_load(weights, plan->model, HEAD_MAY_BE_NEW, flat, err)
             : error_fail(err, "%s has changed since the job began; start the job again", weights->path);
    if (loaded) warn_of_other_classes(weights, plan);
    model_start_averages(plan->model, flat);
    weights_close(weights);
    return loaded;
}

struct snapshot *initial_snapshot(const struct plan *plan, struct error *err)
{
    float *flat = malloc(plan->model->floats * sizeof *flat);
    if (!flat) {
        error_fail(err, "no memory for the initial weights; give the chief more");
        return NULL;
    }
    model_initialize(plan->model, (uint64_t)plan->job.training.seed, flat);
    bool ready = !plan->job.model.weights[0] || load_start(plan, flat, err);
    struct snapshot *snapshot = ready ? zeroed_snapshot(plan, err) : NULL;
    for (uint32_t i = 0; snapshot && i < plan->chunks.count; i++) {
        const struct chunk *chunk = &plan->chunks.chunks[i];
        memcpy(snapshot->chunks[i]->data, flat + chunk->offset, chunk->count * sizeof *flat);
    }
    if (snapshot) snapshot->progress = schedule_start(plan);
    free(flat);
    return snapshot;
}
