#include "ps/optimizer/optimizer.h"

#include <assert.h>
#include <math.h>

#include "common/layout/unused.h"
#include "common/util.h"
#include "ps/optimizer/rules.h"

enum { BLOCK_FLOATS = 1024 };

/* The part of a tensor that one chunk holds. */
struct piece {
    size_t start, count; /* Within the chunk. */
    size_t gap;          /* Floats of padding after it. */
};

enum { MAX_SLOTS = 4 };

/* Returns their number. */
static uint32_t list_slots(const struct layout *layout, const char *names[MAX_SLOTS])
{
    enum optimizer_kind kind = layout->optimizer.kind;
    uint32_t count = 0;
    if (optimizer_has_betas(kind)) {
        names[count++] = "exp_avg";
        names[count++] = "exp_avg_sq";
    } else if (kind == OPTIMIZER_RMSPROP) {
        names[count++] = "square_avg";
        if (layout->any_momentum) names[count++] = "rmsprop_velocity";
        if (layout->any_centered) names[count++] = "grad_avg";
    } else if (kind != OPTIMIZER_SGD || layout->any_momentum) {
        names[count++] = layout->optimizer.form == MOMENTUM_INNER ? "velocity" : "momentum_buffer";
    }
    if (optimizer_has_averages(layout)) names[count++] = AVERAGE_SLOT;
    return count;
}

uint32_t optimizer_slots(const struct layout *layout)
{
    return list_slots(layout, (const char *[MAX_SLOTS]){0});
}

const char *optimizer_slot_name(const struct layout *layout, uint32_t slot)
{
    const char *names[MAX_SLOTS] = {0};
    list_slots(layout, names);
    return names[slot];
}

bool optimizer_slot_is_of(const struct layout *layout, uint32_t slot, const struct layout_tensor *tensor)
{
    bool is_average = optimizer_has_averages(layout) && slot + 1 == optimizer_slots(layout);
    return tensor->rule == RULE_TRAINED || (tensor->rule == RULE_AVERAGED && is_average);
}

bool optimizer_counts_updates(const struct layout *layout)
{
    return optimizer_has_betas(layout->optimizer.kind) ||
           (layout->optimizer.kind == OPTIMIZER_SGD && layout->any_dampening);
}

size_t missed_updates_offset(const struct layout *layout, uint32_t chunk, uint32_t tensor)
{
    const struct chunk *extent = &layout->chunks[chunk];
    return extent->count * (1 + optimizer_slots(layout)) * sizeof(float) +
           (size_t)(tensor - extent->first_tensor) * sizeof(uint64_t);
}

size_t chunk_state_bytes(const struct layout *layout, uint32_t chunk)
{
    const struct chunk *extent = &layout->chunks[chunk];
    if (extent->role != CHUNK_TRAINED) return extent->count * sizeof(float);
    size_t counts = optimizer_counts_updates(layout) ? (size_t)extent->tensor_count : 0;
    return extent->count * (1 + optimizer_slots(layout)) * sizeof(float) + counts * sizeof(uint64_t);
}

bool optimizer_needs_whole_tensors(const struct layout *layout)
{
    return layout->optimizer.kind == OPTIMIZER_LARS || layout->optimizer.kind == OPTIMIZER_LAMB;
}

struct step_hyper step_hyper_make(const struct layout *layout, uint64_t step, uint64_t updates,
                                  double learning_rate, double divisor)
{
    return (struct step_hyper){.learning_rate = learning_rate,
                               .divisor = divisor,
                               .updates = updates,
                               .step = step,
                               .table_rate =
                                   tables_give_rates(layout) ? tables_largest_rate(layout, step) : 0};
}

static struct piece piece_of(const struct chunk *chunk, const struct layout_tensor *tensor)
{
    size_t first = MAX_OF(tensor->offset, chunk->offset);
    size_t end = MIN_OF(tensor->offset + tensor->count, chunk->offset + chunk->count);
    if (end <= first) return (struct piece){0};
    return (struct piece){first - chunk->offset, end - first, round_up(end, TENSOR_ALIGNMENT) - end};
}

static const struct parameter_group *group_of(const struct layout *layout, uint32_t tensor)
{
    return &layout->groups[layout->tensors[tensor].group];
}

static const float *gradient_block(const struct chunk_update *update, size_t first, size_t count,
                                   float room[BLOCK_FLOATS])
{
    return update->gradient ? update->gradient + first : parts_sum(update->parts, first, count, room);
}

/* Whether this float of the report may be NaN in a finite step: only a metric that the loss does not need. */
static bool may_be_nan(const struct layout *layout, size_t index)
{
    const struct metric *loss =
        metrics_find(layout->metrics, layout->metric_count, PHASE_TRAINING, LOSS_METRIC);
    return index < METRIC_SLOTS && index != loss->slot && index != loss->weight_slot;
}

static float averaged_value(const struct layout *layout, double share, float before, float sum)
{
    if (!layout->skips_unused) return (float)((1 - share) * before + share * sum / layout->towers);
    if (is_unused_mark(sum)) return before;
    return isfinite(before) ? (float)(before + share * sum / layout->towers) : sum / (float)layout->towers;
}

/* For a tensor that is not trained, and so has no optimizer state. */
static bool update_without_state(const struct layout *layout, const struct layout_tensor *tensor,
                                 const struct chunk_update *update, struct piece piece)
{
    memcpy(update->after + piece.start, update->before + piece.start, piece.count * sizeof(float));
    if (tensor->rule == RULE_CONSTANT) return true;
    bool finite = true;
    for (size_t at = piece.start, end = at + piece.count; at < end; at += BLOCK_FLOATS) {
        float room[BLOCK_FLOATS];
        size_t count = MIN_OF(end - at, BLOCK_FLOATS);
        const float *sums = gradient_block(update, at, count, room);
        for (size_t i = 0; i < count; i++) {
            finite &= isfinite(sums[i]) ||
                      (tensor->rule == RULE_REPORT && may_be_nan(layout, at + i - piece.start));
            if (tensor->rule == RULE_FIRST_TOWER) update->after[at + i] = sums[i];
            if (tensor->rule == RULE_AVERAGED)
                update->after[at + i] = averaged_value(layout, tensor->rate, update->before[at + i], sums[i]);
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

static bool is_unused(const struct layout *layout, const struct chunk_update *update, struct piece piece)
{
    float room[BLOCK_FLOATS];
    return layout->skips_unused && is_unused_mark(*gradient_block(update, piece.start, 1, room));
}

/* Returns the count before this update. */
static uint64_t carry_missed_updates(const struct layout *layout, const struct chunk_update *update,
                                     uint32_t tensor, bool misses_this)
{
    uint64_t missed = 0;
    if (!optimizer_counts_updates(layout) || layout->chunks[update->chunk].role != CHUNK_TRAINED)
        return missed;
    size_t offset = missed_updates_offset(layout, update->chunk, tensor);
    memcpy(&missed, (const char *)update->before + offset, sizeof missed);
    uint64_t next = missed + misses_this;
    memcpy((char *)update->after + offset, &next, sizeof next);
    return missed;
}

/* Over all pieces of a tensor, of which `updates` starts with the first. The direction is the gradient under
 * LARS, and under LAMB what the pass has left in place of the weights. */
static double trust_ratio(const struct layout *layout, const struct step_hyper *hyper, uint32_t tensor,
                          const struct chunk_update *updates, size_t count)
{
    const struct parameter_group *group = group_of(layout, tensor);
    if (!group->trust_ratio) return 1;
    double weight_squares = 0;
    double direction_squares = 0;
    for (size_t i = 0; i < count; i++) {
        struct piece piece = piece_of(&layout->chunks[updates[i].chunk], &layout->tensors[tensor]);
        if (piece.count == 0) break;
        const float *direction =
            layout->optimizer.kind == OPTIMIZER_LARS ? updates[i].gradient : updates[i].after;
        assert(direction);
        weight_squares += sum_of_squares(updates[i].before + piece.start, piece.count);
        direction_squares += sum_of_squares(direction + piece.start, piece.count);
    }
    return rule_trust_ratio(layout, hyper, group, sqrt(weight_squares), sqrt(direction_squares));
}

/* `update` is the first of `remaining` consecutive ones. `trust` carries a tensor's trust ratio from the
 * chunk with its first piece to the chunks with the others. */
static bool train_piece(const struct layout *layout, const struct step_hyper *hyper, uint32_t tensor,
                        const struct chunk_update *update, size_t remaining, double *trust)
{
    const struct chunk *chunk = &layout->chunks[update->chunk];
    const struct parameter_group *group = group_of(layout, tensor);
    struct piece piece = piece_of(chunk, &layout->tensors[tensor]);
    bool unused = is_unused(layout, update, piece);
    uint64_t missed =
        carry_missed_updates(layout, update, tensor, rule_misses_update(layout, hyper, group, unused));
    if (layout->optimizer.kind == OPTIMIZER_LARS && !chunk->continues)
        *trust = trust_ratio(layout, hyper, tensor, update, remaining);
    struct update_pass pass = rule_pass(layout, hyper, group, *trust, missed, chunk->count);
    /* Array 0 is the weights, and the others are the slots. */
    for (uint32_t array = 0; array <= optimizer_slots(layout) - optimizer_has_averages(layout); array++) {
        size_t at = array * chunk->count + piece.start;
        if (unused || !update_pass_writes(&pass, array * chunk->count))
            memcpy(update->after + at, update->before + at, piece.count * sizeof(float));
    }
    return unused || update_with_state(pass, update, piece);
}

/* Zeros go into the padding of the weights and of each slot, and into the slots that a tensor does not use.
 */
static void clear_padding(const struct layout *layout, const struct layout_tensor *tensor,
                          const struct chunk_update *update)
{
    const struct chunk *chunk = &layout->chunks[update->chunk];
    struct piece piece = piece_of(chunk, tensor);
    uint32_t slots = chunk->role == CHUNK_TRAINED ? optimizer_slots(layout) : 0;
    for (uint32_t array = 0; array <= slots; array++) {
        size_t written = array == 0 || optimizer_slot_is_of(layout, array - 1, tensor) ? piece.count : 0;
        memset(update->after + array * chunk->count + piece.start + written, 0,
               (piece.count - written + piece.gap) * sizeof(float));
    }
}

/* The arguments are train_piece's. */
static bool update_chunk(const struct layout *layout, const struct step_hyper *hyper,
                         const struct chunk_update *update, size_t remaining, double *trust)
{
    const struct chunk *chunk = &layout->chunks[update->chunk];
    assert(chunk_is_pushed(chunk));
    bool finite = true;
    for (uint32_t index = chunk->first_tensor; index < chunk->first_tensor + chunk->tensor_count; index++) {
        const struct layout_tensor *tensor = &layout->tensors[index];
        clear_padding(layout, tensor, update);
        if (tensor->rule == RULE_TRAINED) {
            finite &= train_piece(layout, hyper, index, update, remaining, trust);
        } else {
            carry_missed_updates(layout, update, index, false);
            finite &= update_without_state(layout, tensor, update, piece_of(chunk, tensor));
        }
    }
    return finite;
}

static void clamp(float *weights, size_t count, float low, float high)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = weights[i] < low ? low : weights[i] > high ? high : weights[i];
}

static void move_average(const struct layout *layout, const struct step_hyper *hyper,
                         const struct chunk_update *update, struct piece piece)
{
    size_t at = optimizer_slots(layout) * layout->chunks[update->chunk].count + piece.start;
    const float *weights = update->after + piece.start;
    if (hyper->updates == 0)
        memcpy(update->after + at, weights, piece.count * sizeof(float));
    else if (hyper->updates % (uint64_t)layout->optimizer.ema_every != 0)
        memcpy(update->after + at, update->before + at, piece.count * sizeof(float));
    else
        move_towards(update->after + at, update->before + at, weights, (float)(1 - layout->optimizer.ema),
                     piece.count);
}

/* What follows the pass over all chunks: LAMB's descent, the bounds and the average. The arguments are
 * train_piece's. */
static bool finish_chunk(const struct layout *layout, const struct step_hyper *hyper,
                         const struct chunk_update *update, size_t remaining, double *trust)
{
    const struct chunk *chunk = &layout->chunks[update->chunk];
    bool finite = true;
    for (uint32_t index = chunk->first_tensor; index < chunk->first_tensor + chunk->tensor_count; index++) {
        const struct layout_tensor *tensor = &layout->tensors[index];
        struct piece piece = piece_of(chunk, tensor);
        bool was_trained = tensor->rule == RULE_TRAINED && !is_unused(layout, update, piece);
        if (was_trained && layout->optimizer.kind == OPTIMIZER_LAMB) {
            if (!chunk->continues) *trust = trust_ratio(layout, hyper, index, update, remaining);
            finite &= descend(update->after + piece.start, update->before + piece.start,
                              (float)rule_rate(layout, hyper, group_of(layout, index), *trust), piece.count);
        }
        if (was_trained && tensor->bounded)
            clamp(update->after + piece.start, piece.count, (float)tensor->low, (float)tensor->high);
        if (optimizer_has_averages(layout) &&
            optimizer_slot_is_of(layout, optimizer_slots(layout) - 1, tensor))
            move_average(layout, hyper, update, piece);
    }
    return finite;
}

static bool recompute_chunk(const struct layout *layout, const struct step_hyper *hyper,
                            const struct chunk_update *update)
{
    const struct chunk *chunk = &layout->chunks[update->chunk];
    memcpy(update->after, update->before, chunk_state_bytes(layout, update->chunk));
    bool evaluates_averages = optimizer_has_averages(layout) && hyper->updates > 0, finite = true;
    for (uint32_t index = chunk->first_tensor; index < chunk->first_tensor + chunk->tensor_count; index++) {
        if (layout->tensors[index].rule != RULE_AVERAGED) continue;
        struct piece piece = piece_of(chunk, &layout->tensors[index]);
        float *values = update->after + (evaluates_averages ? optimizer_slots(layout) * chunk->count : 0);
        for (size_t at = piece.start, end = at + piece.count; at < end; at += BLOCK_FLOATS) {
            float room[BLOCK_FLOATS];
            size_t count = MIN_OF(end - at, BLOCK_FLOATS);
            const float *sums = gradient_block(update, at, count, room);
            for (size_t i = 0; i < count; i++) {
                finite &= isfinite(sums[i]);
                /* The first batch must leave no trace of the old value, not even the sign of a zero. */
                float before = hyper->recomputed_share == 1 ? 0 : values[at + i];
                values[at + i] = averaged_value(layout, hyper->recomputed_share, before, sums[i]);
            }
        }
    }
    return finite;
}

bool optimizer_update(const struct layout *layout, const struct step_hyper *hyper,
                      const struct chunk_update *updates, size_t count)
{
    assert(hyper->divisor > 0);
    bool finite = true;
    if (hyper->recomputed_share > 0) {
        for (size_t i = 0; i < count; i++) finite &= recompute_chunk(layout, hyper, &updates[i]);
        return finite;
    }
    double trust = 1;
    for (size_t i = 0; i < count; i++) finite &= update_chunk(layout, hyper, &updates[i], count - i, &trust);
    for (size_t i = 0; i < count; i++) finite &= finish_chunk(layout, hyper, &updates[i], count - i, &trust);
    return finite;
}

void optimizer_read_averages(const struct layout *layout, uint32_t chunk, const float *state, float *weights)
{
    const struct chunk *extent = &layout->chunks[chunk];
    assert(optimizer_has_averages(layout) && extent->role == CHUNK_TRAINED);
    uint32_t slot = optimizer_slots(layout) - 1;
    for (uint32_t index = extent->first_tensor; index < extent->first_tensor + extent->tensor_count;
         index++) {
        const struct layout_tensor *tensor = &layout->tensors[index];
        struct piece piece = piece_of(extent, tensor);
        size_t array = optimizer_slot_is_of(layout, slot, tensor) ? 1 + slot : 0;
        memcpy(weights + piece.start, state + array * extent->count + piece.start,
               (piece.count + piece.gap) * sizeof(float));
    }
}

/* Of a follower's chunk, the tensors whose floats are not their elements. */
static void copy_unmixable(const struct layout *layout, const struct chunk *chunk, const float *source,
                           float *after)
{
    for (uint32_t index = chunk->first_tensor; index < chunk->first_tensor + chunk->tensor_count; index++) {
        struct piece piece = piece_of(chunk, &layout->tensors[index]);
        if (!tensor_is_plain(&layout->tensors[index]))
            memcpy(after + piece.start, source + piece.start, piece.count * sizeof *after);
    }
}

void optimizer_follow(const struct layout *layout, uint32_t follower, const struct chunk_update *source,
                      const float *before, float *after)
{
    const struct chunk *chunk = &layout->chunks[follower];
    const struct layout_tensor *tensor = &layout->tensors[chunk->first_tensor];
    assert(chunk->role == CHUNK_FOLLOWER && chunk->source == source->chunk);
    if (tensor->rule == RULE_RING) {
        memcpy(after, source->gradient + METRIC_SLOTS, chunk->count * sizeof *after);
    } else if (tensor->rate == 1 && (tensor->period > 1 || !layout_ring_block(layout))) {
        /* Not in a job with a ring, whose runs of 0.1.0 must resume with the rounding below. */
        memcpy(after, source->after, chunk->count * sizeof *after);
    } else {
        move_towards(after, before, source->after, (float)tensor->rate, chunk->count);
        copy_unmixable(layout, chunk, source->after, after);
    }
}
