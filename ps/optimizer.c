#include "ps/optimizer.h"

#include <float.h>
#include <math.h>

#include "common/util.h"
#include "ps/update_kernels.h"

enum { BLOCK_FLOATS = 1024 };

/* The part of a tensor that one chunk holds. */
struct piece {
    size_t start, count; /* Within the chunk. */
    size_t gap;          /* Floats of padding after it. */
};

static bool is_adam(const struct optimizer_settings *optimizer)
{
    return optimizer->kind == OPTIMIZER_ADAM || optimizer->kind == OPTIMIZER_ADAMW;
}

uint32_t optimizer_slots(const struct plan *plan)
{
    return is_adam(&plan->job.training.optimizer) ? 2 : 1;
}

bool optimizer_counts_updates(const struct plan *plan)
{
    return is_adam(&plan->job.training.optimizer);
}

size_t missed_updates_offset(const struct plan *plan, uint32_t chunk, int tensor)
{
    const struct chunk *layout = &plan->chunks.chunks[chunk];
    return layout->count * (1 + optimizer_slots(plan)) * sizeof(float) +
           (size_t)(tensor - layout->first_tensor) * sizeof(uint64_t);
}

size_t chunk_state_bytes(const struct plan *plan, uint32_t chunk)
{
    const struct chunk *layout = &plan->chunks.chunks[chunk];
    if (layout->source != chunk) return layout->count * sizeof(float);
    size_t counts = optimizer_counts_updates(plan) ? (size_t)layout->tensor_count : 0;
    return layout->count * (1 + optimizer_slots(plan)) * sizeof(float) + counts * sizeof(uint64_t);
}

const char *optimizer_slot_name(const struct plan *plan, uint32_t slot)
{
    const struct optimizer_settings *optimizer = &plan->job.training.optimizer;
    if (is_adam(optimizer)) return slot == 0 ? "exp_avg" : "exp_avg_sq";
    return optimizer->form == MOMENTUM_INNER ? "velocity" : "momentum_buffer";
}

bool optimizer_needs_whole_tensors(const struct plan *plan)
{
    return plan->job.training.optimizer.kind == OPTIMIZER_LARS;
}

static struct piece piece_of(const struct chunk *chunk, const struct tensor *tensor)
{
    size_t first = MAX_OF(tensor->offset, chunk->offset);
    size_t end = MIN_OF(tensor->offset + tensor->count, chunk->offset + chunk->count);
    if (end <= first) return (struct piece){0};
    return (struct piece){first - chunk->offset, end - first, round_up(end, TENSOR_ALIGNMENT) - end};
}

/* `updates` starts with the tensor's first piece. */
static double trust_ratio(const struct plan *plan, const struct step_hyper *hyper, int tensor,
                          const struct chunk_update *updates, size_t count)
{
    const struct optimizer_settings *optimizer = &plan->job.training.optimizer;
    double weight_squares = 0;
    double gradient_squares = 0;
    for (size_t i = 0; i < count; i++) {
        struct piece piece = piece_of(&plan->chunks.chunks[updates[i].chunk], &plan->model->tensors[tensor]);
        if (piece.count == 0) break;
        weight_squares += sum_of_squares(updates[i].before + piece.start, piece.count);
        gradient_squares += sum_of_squares(updates[i].gradient + piece.start, piece.count);
    }
    if (weight_squares == 0 || gradient_squares == 0) return 1;
    double weight_norm = sqrt(weight_squares);
    double decay = plan->decays[tensor] ? optimizer->weight_decay : 0;
    return optimizer->lars_trust * weight_norm /
           (sqrt(gradient_squares) / hyper->loss_scale + decay * weight_norm + optimizer->epsilon);
}

static struct update_pass pass_for(const struct plan *plan, const struct step_hyper *hyper, int tensor,
                                   double trust, uint64_t missed_updates)
{
    const struct optimizer_settings *optimizer = &plan->job.training.optimizer;
    double decay = plan->decays[tensor] ? optimizer->weight_decay : 0;
    bool in_head = plan->model->layers[plan->model->tensors[tensor].layer].logits;
    double rate = hyper->learning_rate * trust * (in_head ? optimizer->head_lr_factor : 1);
    if (!is_adam(optimizer)) {
        bool inner = optimizer->form == MOMENTUM_INNER;
        return (struct update_pass){.rule =
                                        optimizer->kind == OPTIMIZER_NESTEROV ? RULE_NESTEROV : RULE_MOMENTUM,
                                    .unscale = (float)(1 / hyper->loss_scale),
                                    .decay = (float)decay,
                                    .keep = (float)optimizer->momentum,
                                    .gain = inner ? (float)rate : 1,
                                    .rate = inner ? 1 : (float)rate};
    }
    bool decoupled = optimizer->kind == OPTIMIZER_ADAMW;
    double age = (double)(hyper->updates - missed_updates) + 1;
    return (struct update_pass){.rule = RULE_ADAM,
                                .unscale = (float)(1 / hyper->loss_scale),
                                .decay = decoupled ? 0 : (float)decay,
                                .shrink = decoupled ? (float)(1 - rate * decay) : 1,
                                .keep = (float)optimizer->betas[0],
                                .gain = (float)(1 - optimizer->betas[0]),
                                .keep2 = (float)optimizer->betas[1],
                                .gain2 = (float)(1 - optimizer->betas[1]),
                                .rate = (float)(rate / (1 - pow(optimizer->betas[0], age))),
                                .unbias = (float)(1 / sqrt(1 - pow(optimizer->betas[1], age))),
                                .epsilon = fmaxf((float)optimizer->epsilon, FLT_MIN)};
}

static const float *gradient_block(const struct chunk_update *update, size_t first, size_t count,
                                   float room[BLOCK_FLOATS])
{
    return update->gradient ? update->gradient + first : parts_sum(update->parts, first, count, room);
}

/* For frozen tensors, running statistics and metrics, none of which has optimizer state. */
static bool update_without_state(const struct plan *plan, const struct tensor *tensor,
                                 const struct chunk_update *update, struct piece piece)
{
    memcpy(update->after + piece.start, update->before + piece.start, piece.count * sizeof(float));
    if (tensor->frozen && tensor->kind != TENSOR_METRICS) return true;
    double share = plan->job.training.optimizer.bn_momentum;
    bool finite = true;
    for (size_t at = piece.start, end = at + piece.count; at < end; at += BLOCK_FLOATS) {
        float room[BLOCK_FLOATS];
        size_t count = MIN_OF(end - at, BLOCK_FLOATS);
        const float *sums = gradient_block(update, at, count, room);
        for (size_t i = 0; i < count; i++) {
            finite &= isfinite(sums[i]) != 0;
            if (tensor->kind != TENSOR_METRICS)
                update->after[at + i] =
                    (float)((1 - share) * update->before[at + i] + share * sums[i] / plan->towers);
        }
    }
    return finite;
}

static bool update_with_state(struct update_pass pass, const struct chunk_update *update, struct piece piece)
{
    enum vector_width width = vector_width_of_host();
    bool finite = true;
    for (size_t at = piece.start, end = at + piece.count; at < end; at += BLOCK_FLOATS) {
        float room[BLOCK_FLOATS];
        pass.count = MIN_OF(end - at, BLOCK_FLOATS);
        pass.gradient = gradient_block(update, at, pass.count, room);
        pass.before = update->before + at;
        pass.after = update->after + at;
        finite &= update_pass_run(&pass, width);
    }
    return finite;
}

static uint64_t carry_missed_updates(const struct plan *plan, const struct chunk_update *update, int tensor)
{
    uint64_t missed = 0;
    if (!optimizer_counts_updates(plan)) return missed;
    size_t offset = missed_updates_offset(plan, update->chunk, tensor);
    memcpy(&missed, (const char *)update->before + offset, sizeof missed);
    memcpy((char *)update->after + offset, &missed, sizeof missed);
    return missed;
}

/* `trust` carries a tensor's ratio from its first piece to the others. */
static bool update_chunk(const struct plan *plan, const struct step_hyper *hyper,
                         const struct chunk_update *update, size_t remaining, double *trust)
{
    const struct chunk *chunk = &plan->chunks.chunks[update->chunk];
    bool finite = true;
    for (int index = chunk->first_tensor; index < chunk->first_tensor + chunk->tensor_count; index++) {
        const struct tensor *tensor = &plan->model->tensors[index];
        struct piece piece = piece_of(chunk, tensor);
        bool has_state = tensor_is_parameter(tensor) && !tensor->frozen;
        for (uint32_t part = 0; part <= optimizer_slots(plan); part++) {
            size_t written = has_state || part == 0 ? piece.count : 0;
            memset(update->after + part * chunk->count + piece.start + written, 0,
                   (piece.count - written + piece.gap) * sizeof(float));
        }
        uint64_t missed_updates = carry_missed_updates(plan, update, index);
        if (!has_state) {
            finite &= update_without_state(plan, tensor, update, piece);
            continue;
        }
        if (optimizer_needs_whole_tensors(plan) && tensor->offset >= chunk->offset)
            *trust = tensor->kind == TENSOR_KERNEL ? trust_ratio(plan, hyper, index, update, remaining) : 1;
        struct update_pass pass = pass_for(plan, hyper, index, *trust, missed_updates);
        pass.slot_stride = chunk->count;
        finite &= update_with_state(pass, update, piece);
    }
    return finite;
}

bool optimizer_update(const struct plan *plan, const struct step_hyper *hyper,
                      const struct chunk_update *updates, size_t count)
{
    bool finite = true;
    double trust = 1;
    for (size_t i = 0; i < count; i++) finite &= update_chunk(plan, hyper, &updates[i], count - i, &trust);
    return finite;
}

void optimizer_follow(const struct plan *plan, const struct chunk_update *source, const float *before,
                      float *after)
{
    const struct chunk *chunk = &plan->chunks.chunks[source->chunk];
    if (chunk->role == CHUNK_KEYS) {
        memcpy(after, source->gradient + METRICS_KEYS, (chunk->count - METRICS_KEYS) * sizeof *after);
        return;
    }
    /* In this form an average stays exactly on a weight that does not move. */
    float share = (float)(1 - plan->job.objective.key_momentum);
    for (size_t i = 0; i < chunk->count; i++) after[i] = before[i] + share * (source->after[i] - before[i]);
}
