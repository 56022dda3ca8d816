#include "ps/optimizer/update.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/half.h"
#include "common/util.h"
#include "ps/optimizer/clipping.h"
#include "ps/optimizer/kernels.h"

bool chunk_value_make(struct chunk_value *value, const struct layout *layout, uint32_t chunk,
                      struct buffer *state)
{
    const struct chunk *extent = &layout->chunks[chunk];
    size_t bytes = chunk_weights_bytes(layout, extent);
    bool rounded = chunk_needs_encoding(layout, chunk);
    struct buffer *wire =
        rounded ? buffer_create(bytes) : buffer_wrap(state->data, bytes, buffer_release, state);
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

struct update *update_create(const struct layout *layout, enum update_kind kind, struct version round,
                             struct step_hyper hyper, struct span chunks)
{
    struct update *update = calloc(1, sizeof *update + chunks.count * sizeof update->items[0]);
    if (!update) return NULL;
    update->layout = layout;
    update->kind = kind;
    update->round = round;
    update->hyper = hyper;
    update->chunks = chunks;
    return update;
}

/* Usually the optimizer sums the parts block by block, as it goes. But a gradient that is measured is read
 * twice, as it is by LARS, a replica needs the sum, and the last chunk's holds the metrics, which are read
 * afterwards. Those are summed here. False when memory is short. */
static bool sum_beforehand(const struct update *update, struct update_chunk *item, struct chunk_update *view)
{
    const struct layout *layout = update->layout;
    if (update->kind != UPDATE_MEASURE && layout->optimizer.kind != OPTIMIZER_LARS &&
        view->chunk + 1 < layout->chunk_count && !(update->keeps_sums && item->parts.list.count > 1))
        return true;
    size_t count = layout->chunks[view->chunk].count;
    item->sum_room = buffer_create(count * sizeof(float));
    if (item->sum_room) view->gradient = parts_sum(&item->parts, 0, count, item->sum_room->data);
    return item->sum_room != NULL;
}

/* Parts that are rounded are added in bf16, so rounding their sum changes no bit. False when memory is short.
 */
static bool keep_sum(const struct layout *layout, struct update_chunk *item, const struct chunk_update *view)
{
    size_t count = layout->chunks[view->chunk].count;
    assert(item->parts.list.count == 1 || view->gradient);
    if (item->parts.list.count == 1)
        item->sum = buffer_ref(item->parts.list.items[0].values);
    else if (!chunk_rounds_gradient(layout, view->chunk))
        item->sum = buffer_ref(item->sum_room);
    else if ((item->sum = buffer_create(count * sizeof(uint16_t))))
        bf16_from_floats(item->sum->data, view->gradient, count);
    return item->sum != NULL;
}

/* A sum that may overflow stays in parts, so that its culprit can be named. False when memory is short. */
static bool measure(const struct layout *layout, struct update_chunk *item, const struct chunk_update *view)
{
    item->squares = clipping_squares(layout, view->chunk, view->gradient);
    struct part sum = {{0, layout->towers}, item->sum_room, false, item->parts.list.items[0].sender};
    return item->parts.list.count == 1 || !part_is_harmless(&sum) ||
           parts_add(&item->parts, sum, layout->towers);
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

/* A value that is to blame may itself be finite, and have overflowed only in the update. */
static void find_suspect(struct update *update)
{
    float peak = -1;
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        float before = peak;
        uint64_t sender = parts_worst_sender(&update->items[i].parts, &peak);
        if (peak > before) update->suspect = sender;
        if (!update->culprit.count) update->culprit = parts_find_non_finite(&update->items[i].parts);
    }
}

/* False when memory is short. */
static bool apply(struct update *update, struct chunk_update *views)
{
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        struct update_chunk *item = &update->items[i];
        item->after.state = buffer_create(item->before->bytes);
        if (!item->after.state) return false;
        views[i].before = item->before->data;
        views[i].after = item->after.state->data;
    }
    update->finite = optimizer_update(update->layout, &update->hyper, views, update->chunks.count);
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        struct update_chunk *item = &update->items[i];
        struct buffer *state = item->after.state;
        if (!chunk_value_make(&item->after, update->layout, views[i].chunk, state)) return false;
        buffer_unref(state);
        if (update_measures_decay(update->round.step))
            update->decay_term += decay_term(update->layout, &views[i]);
    }
    if (!update->finite) find_suspect(update);
    for (size_t i = 0; i < update->followers.count; i++)
        if (!update_follower(update, views, &update->followers.items[i])) return false;
    return true;
}

static void read_metrics(struct update *update, const struct chunk_update *last)
{
    const struct layout_tensor *report = layout_report(update->layout);
    const float *sums = last->gradient + (report->offset - update->layout->chunks[last->chunk].offset);
    for (size_t i = 0; i < MIN_OF(report->count, METRIC_SLOTS); i++) update->metrics.slots[i] = sums[i];
}

/* False when memory is short. */
static bool compute(struct update *update)
{
    const struct layout *layout = update->layout;
    struct chunk_update *views = calloc(update->chunks.count, sizeof *views);
    bool made = views != NULL;
    for (uint32_t i = 0; made && i < update->chunks.count; i++) {
        struct update_chunk *item = &update->items[i];
        assert(item->parts.covered == layout->towers);
        views[i] = (struct chunk_update){.chunk = update->chunks.first + i, .parts = &item->parts};
        made = sum_beforehand(update, item, &views[i]) &&
               (!update->keeps_sums || keep_sum(layout, item, &views[i])) &&
               (update->kind != UPDATE_MEASURE || measure(layout, item, &views[i]));
        if (made && views[i].chunk + 1 == layout->chunk_count) read_metrics(update, &views[i]);
    }
    made = made && (update->hyper.divisor == 0 || apply(update, views));
    free(views);
    return made;
}

/* False when memory is short. */
static bool encode_averages(const struct layout *layout, uint32_t chunk, struct update_chunk *item)
{
    struct buffer *weights = buffer_create(layout->chunks[chunk].count * sizeof(float));
    if (weights) optimizer_read_averages(layout, chunk, item->before->data, weights->data);
    bool made = weights && chunk_value_make(&item->after, layout, chunk, weights);
    buffer_unref(weights);
    return made;
}

void update_run(struct update *update)
{
    const struct layout *layout = update->layout;
    struct update_chunk *first = &update->items[0];
    bool made = false;
    switch (update->kind) {
    case UPDATE_APPLY:
    case UPDATE_MEASURE: made = compute(update); break;
    case UPDATE_MERGE: made = parts_merge(&first->parts, layout->towers); break;
    case UPDATE_ENCODE:
        made = chunk_value_make(&first->after, layout, update->chunks.first, first->before);
        break;
    case UPDATE_DIGEST:
        update->digest = XXH3_64bits(first->before->data, first->before->bytes) | 1;
        made = true;
        break;
    case UPDATE_ENCODE_AVERAGES: made = encode_averages(layout, update->chunks.first, first); break;
    }
    update->out_of_memory = !made;
}

void update_destroy(struct update *update)
{
    for (uint32_t i = 0; i < update->chunks.count; i++) {
        parts_free(&update->items[i].parts);
        buffer_unref(update->items[i].before);
        buffer_unref(update->items[i].sum_room);
        buffer_unref(update->items[i].sum);
        chunk_value_drop(&update->items[i].after);
    }
    for (size_t i = 0; i < update->followers.count; i++) {
        buffer_unref(update->followers.items[i].before);
        chunk_value_drop(&update->followers.items[i].after);
    }
    free(update->followers.items);
    free(update);
}
