#include "ps/optimizer/update.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "ps/optimizer/kernels.h"

static void release_state(void *state)
{
    buffer_unref(state);
}

bool chunk_value_make(struct chunk_value *value, const struct layout *layout, uint32_t chunk,
                      struct buffer *state)
{
    const struct chunk *extent = &layout->chunks[chunk];
    size_t bytes = chunk_weights_bytes(layout, extent);
    bool rounded = precision_has_16_bits(layout->precision);
    struct buffer *wire =
        rounded ? buffer_create(bytes) : buffer_wrap(state->data, bytes, release_state, state);
    if (!wire) return false;
    if (rounded)
        chunk_encode(layout, extent, state->data, wire->data);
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

struct span update_group(const struct layout *layout, uint32_t chunk)
{
    const struct chunk *chunks = layout->chunks;
    struct span group = {chunk, 1};
    if (!optimizer_needs_whole_tensors(layout)) return group;
    for (; chunks[group.first].continues; group.first--) group.count++;
    while (span_end(group) < layout->chunk_count && chunks[span_end(group)].continues) group.count++;
    return group;
}

struct update *update_create(const struct layout *layout, struct version round, struct step_hyper hyper,
                             struct span chunks)
{
    struct update *update = calloc(1, sizeof *update + chunks.count * sizeof update->items[0]);
    if (!update) return NULL;
    update->layout = layout;
    update->round = round;
    update->hyper = hyper;
    update->chunks = chunks;
    return update;
}

/* Usually the optimizer sums the parts block by block, as it goes. But LARS reads a gradient twice, and the
 * last chunk's holds the metrics, which are read afterwards. Those are summed here. False when memory is
 * short. */
static bool sum_beforehand(const struct layout *layout, struct update_chunk *item, struct chunk_update *view)
{
    if (!optimizer_needs_whole_tensors(layout) && view->chunk + 1 < layout->chunk_count) return true;
    size_t count = layout->chunks[view->chunk].count;
    item->sum_room = buffer_create(count * sizeof(float));
    if (item->sum_room) view->gradient = parts_sum(&item->parts, 0, count, item->sum_room->data);
    return item->sum_room != NULL;
}

static double decay_term(const struct layout *layout, const struct chunk_update *view)
{
    const struct chunk *chunk = &layout->chunks[view->chunk];
    double term = 0;
    for (uint32_t i = 0; i < chunk->tensor_count; i++) {
        const struct layout_tensor *tensor = &layout->tensors[chunk->first_tensor + i];
        double decay = tensor->rule == RULE_TRAINED ? layout->groups[tensor->group].weight_decay : 0;
        struct chunk_piece piece = chunk_piece_at(layout, chunk, i);
        if (decay > 0)
            term += decay / 2 * sum_of_squares(view->before + (piece.offset - chunk->offset), piece.count);
    }
    return term;
}

/* False when memory is short. */
static bool update_follower(const struct update *update, const struct chunk_update *views,
                            struct follower_update *follower)
{
    const struct layout *layout = update->layout;
    uint32_t source_index = layout->chunks[follower->chunk].source - update->chunks.first;
    assert(source_index < update->chunks.count);
    const struct chunk_update *source = &views[source_index];
    struct buffer *state = buffer_create(follower->before->bytes);
    if (state) optimizer_follow(layout, follower->chunk, source, follower->before->data, state->data);
    bool made = state && chunk_value_make(&follower->after, layout, follower->chunk, state);
    buffer_unref(state);
    return made;
}

/* False when memory is short. */
static bool compute(struct update *update, struct chunk_update *views)
{
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        struct update_chunk *item = &update->items[i];
        assert(item->parts.covered == update->layout->towers);
        item->after.state = buffer_create(item->before->bytes);
        if (!item->after.state) return false;
        views[i] = (struct chunk_update){.chunk = update->chunks.first + i,
                                         .before = item->before->data,
                                         .after = item->after.state->data,
                                         .parts = &item->parts};
        if (!sum_beforehand(update->layout, item, &views[i])) return false;
    }
    update->finite = optimizer_update(update->layout, &update->hyper, views, update->chunks.count);
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        struct update_chunk *item = &update->items[i];
        struct buffer *state = item->after.state;
        if (!chunk_value_make(&item->after, update->layout, views[i].chunk, state)) return false;
        buffer_unref(state);
        if (update_measures_decay(update->round.step))
            update->decay_term += decay_term(update->layout, &views[i]);
        if (!update->finite && !update->culprit.count) update->culprit = parts_find_non_finite(&item->parts);
    }
    for (size_t i = 0; i < update->followers.count; i++)
        if (!update_follower(update, views, &update->followers.items[i])) return false;
    return true;
}

void update_run(struct update *update)
{
    const struct layout *layout = update->layout;
    struct chunk_update *views = calloc(update->chunks.count, sizeof *views);
    update->out_of_memory = !views || !compute(update, views);
    if (!update->out_of_memory && span_end(update->chunks) == layout->chunk_count) {
        const struct chunk_update *last = &views[update->chunks.count - 1];
        const struct layout_tensor *report = layout_report(layout);
        const float *sums = last->gradient + (report->offset - layout->chunks[last->chunk].offset);
        for (size_t i = 0; i < MIN_OF(report->count, METRIC_SLOTS); i++) update->metrics.slots[i] = sums[i];
    }
    free(views);
}

void update_destroy(struct update *update)
{
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        parts_free(&update->items[i].parts);
        buffer_unref(update->items[i].before);
        buffer_unref(update->items[i].sum_room);
        chunk_value_drop(&update->items[i].after);
    }
    for (size_t i = 0; i < update->followers.count; i++) {
        buffer_unref(update->followers.items[i].before);
        chunk_value_drop(&update->followers.items[i].after);
    }
    free(update->followers.items);
    free(update);
}
