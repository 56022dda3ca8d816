#include "ps/shard/update.h"

#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "ps/update_kernels.h"

static void release_state(void *state)
{
    buffer_unref(state);
}

bool chunk_value_make(struct chunk_value *value, const struct plan *plan, uint32_t chunk,
                      struct buffer *state)
{
    const struct chunk *layout = &plan->chunks.chunks[chunk];
    enum precision precision = plan->job.training.precision;
    size_t bytes = chunk_wire_bytes(plan->model, layout, precision);
    bool rounded = precision_rounds_kernels(precision);
    struct buffer *wire =
        rounded ? buffer_create(bytes) : buffer_wrap(state->data, bytes, release_state, state);
    if (!wire) return false;
    if (rounded)
        chunk_encode(plan->model, layout, precision, state->data, wire->data);
    else
        buffer_ref(state);
    *value = (struct chunk_value){buffer_ref(state), wire};
    return true;
}

struct chunk_value chunk_value_share(struct chunk_value value)
{
    return (struct chunk_value){buffer_ref(value.state), buffer_ref(value.wire)};
}

void chunk_value_drop(struct chunk_value *value)
{
    buffer_unref(value->state);
    buffer_unref(value->wire);
    *value = (struct chunk_value){0};
}

struct span update_group(const struct plan *plan, uint32_t chunk)
{
    const struct chunk *chunks = plan->chunks.chunks;
    struct span group = {chunk, 1};
    if (!optimizer_needs_whole_tensors(plan)) return group;
    for (; chunks[group.first].continues; group.first--) group.count++;
    while (span_end(group) < plan->chunks.count && chunks[span_end(group)].continues) group.count++;
    return group;
}

struct update *update_create(const struct plan *plan, struct version round, struct step_hyper hyper,
                             struct span chunks)
{
    struct update *update = calloc(1, sizeof *update + chunks.count * sizeof update->items[0]);
    if (!update) return NULL;
    update->plan = plan;
    update->round = round;
    update->hyper = hyper;
    update->chunks = chunks;
    return update;
}

/* LARS reads a gradient twice, and the last chunk's is more than a gradient. */
static bool sum_beforehand(const struct plan *plan, struct update_chunk *item, struct chunk_update *step)
{
    if (!optimizer_needs_whole_tensors(plan) && step->chunk + 1 < plan->chunks.count) return true;
    size_t count = plan->chunks.chunks[step->chunk].count;
    item->room = buffer_create(count * sizeof(float));
    if (item->room) step->gradient = parts_sum(&item->parts, 0, count, item->room->data);
    return item->room != NULL;
}

static double decay_term(const struct plan *plan, const struct chunk_update *step)
{
    const struct chunk *chunk = &plan->chunks.chunks[step->chunk];
    double squares = 0;
    for (int i = chunk->first_tensor; i < chunk->first_tensor + chunk->tensor_count; i++) {
        const struct tensor *tensor = &plan->model->tensors[i];
        size_t from = MAX_OF(tensor->offset, chunk->offset);
        size_t to =
            MIN_OF(tensor->offset + round_up(tensor->count, TENSOR_ALIGNMENT), chunk->offset + chunk->count);
        if (plan->decays[i] && !tensor->frozen)
            squares += sum_of_squares(step->before + (from - chunk->offset), to - from);
    }
    return plan->job.training.optimizer.weight_decay / 2 * squares;
}

static bool follow(const struct plan *plan, const struct chunk_update *step, struct update_chunk *item)
{
    if (item->follower == step->chunk) return true;
    struct buffer *state = buffer_create(item->follower_before->bytes);
    if (state) optimizer_follow(plan, step, item->follower_before->data, state->data);
    bool made = state && chunk_value_make(&item->follower_after, plan, item->follower, state);
    buffer_unref(state);
    return made;
}

static bool compute(struct update *update, struct chunk_update *steps)
{
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        struct update_chunk *item = &update->items[i];
        item->after.state = buffer_create(item->before->bytes);
        if (!item->after.state) return false;
        steps[i] = (struct chunk_update){.chunk = update->chunks.first + i,
                                         .before = item->before->data,
                                         .after = item->after.state->data,
                                         .parts = &item->parts};
        if (!sum_beforehand(update->plan, item, &steps[i])) return false;
    }
    update->finite = optimizer_update(update->plan, &update->hyper, steps, update->chunks.count);
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        struct update_chunk *item = &update->items[i];
        struct buffer *state = item->after.state;
        if (!chunk_value_make(&item->after, update->plan, steps[i].chunk, state)) return false;
        buffer_unref(state);
        if (!follow(update->plan, &steps[i], item)) return false;
        if (update_measures_decay(update->round.step))
            update->decay_term += decay_term(update->plan, &steps[i]);
        if (!update->finite && !update->culprit.count) update->culprit = parts_find_non_finite(&item->parts);
    }
    return true;
}

void update_run(struct update *update)
{
    const struct plan *plan = update->plan;
    struct chunk_update *steps = calloc(update->chunks.count, sizeof *steps);
    update->out_of_memory = !steps || !compute(update, steps);
    if (!update->out_of_memory && span_end(update->chunks) == plan->chunks.count) {
        const struct chunk_update *last = &steps[update->chunks.count - 1];
        size_t offset = model_metrics(plan->model)->offset - plan->chunks.chunks[last->chunk].offset;
        memcpy(update->metrics, last->gradient + offset, sizeof update->metrics);
    }
    free(steps);
}

void update_destroy(struct update *update)
{
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        parts_free(&update->items[i].parts);
        buffer_unref(update->items[i].before);
        buffer_unref(update->items[i].room);
        chunk_value_drop(&update->items[i].after);
        buffer_unref(update->items[i].follower_before);
        chunk_value_drop(&update->items[i].follower_after);
    }
    free(update);
}
