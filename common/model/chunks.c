#include "common/model/chunks.h"

#include <stdlib.h>

#include "common/half.h"
#include "common/util.h"

enum { LARGE_CHUNK_FLOATS = (1 << 20) / sizeof(float), SMALL_CHUNK_FLOATS = (48 << 10) / sizeof(float) };
enum { USUAL_CHUNKS = 32, FEWEST_CHUNKS = 6 };

/* Below a small chunk's size, a message costs more than its bytes; but even a tiny model spreads over shards.
 */
static size_t target_floats(size_t trained)
{
    size_t least = MIN_OF(SMALL_CHUNK_FLOATS, divide_up(trained, FEWEST_CHUNKS));
    size_t usual = MIN_OF(LARGE_CHUNK_FLOATS, divide_up(trained, USUAL_CHUNKS));
    return round_up(MAX_OF(least, usual), TENSOR_ALIGNMENT);
}

static size_t padded_count(const struct tensor *tensor)
{
    return round_up(tensor->count, TENSOR_ALIGNMENT);
}

static struct chunk *add_chunk(struct chunk_table *table, const struct tensor *first, int index)
{
    table->chunks[table->count] = (struct chunk){.offset = first->offset,
                                                 .first_tensor = index,
                                                 .role = first->frozen ? CHUNK_FROZEN : CHUNK_TRAINED,
                                                 .source = table->count};
    return &table->chunks[table->count++];
}

static void cut_tensor(struct chunk_table *table, const struct model *model, int index, size_t piece)
{
    size_t total = padded_count(&model->tensors[index]);
    for (size_t done = 0; done < total; done += piece) {
        struct chunk *chunk = add_chunk(table, &model->tensors[index], index);
        chunk->offset += done;
        chunk->count = MIN_OF(piece, total - done);
        chunk->tensor_count = 1;
        chunk->continues = done > 0;
    }
}

static void cut_tensors(struct chunk_table *table, const struct model *model, int first, int end,
                        size_t target)
{
    /* Room to spare lets the norm after a full-sized kernel ride with it instead of travelling alone. */
    size_t limit = target + target / 4;
    struct chunk *open = NULL; /* The chunk of whole tensors that may take more. */
    for (int index = first; index < end; index++) {
        const struct tensor *tensor = &model->tensors[index];
        size_t count = padded_count(tensor);
        if (count > limit) {
            cut_tensor(table, model, index,
                       round_up(divide_up(count, divide_up(count, target)), TENSOR_ALIGNMENT));
            open = NULL;
            continue;
        }
        if (!open || open->count + count > limit) open = add_chunk(table, tensor, index);
        open->count += count;
        open->tensor_count++;
        if (!tensor->frozen) open->role = CHUNK_TRAINED;
    }
}

static size_t step_key_floats(const struct model *model)
{
    return model_metrics(model)->count - METRICS_KEYS;
}

/* The two encoders have tensors of the same sizes, and so get the same borders. */
static void cut_moco(struct chunk_table *table, const struct model *model, size_t target)
{
    int queue = 2 * model->averages;
    cut_tensors(table, model, 0, model->averages, target);
    table->averages = table->count;
    cut_tensors(table, model, model->averages, queue, target);
    for (uint32_t i = 0; i < table->averages; i++) {
        table->chunks[i].source += table->averages;
        if (chunk_is_pushed(&table->chunks[table->chunks[i].source])) table->chunks[i].role = CHUNK_AVERAGE;
    }
    cut_tensor(table, model, queue, step_key_floats(model));
    for (uint32_t i = 2 * table->averages; i < table->count; i++, table->queued++) {
        table->chunks[i].role = CHUNK_QUEUED;
        table->chunks[i].source = table->count;
    }
    cut_tensor(table, model, queue + 1, model_metrics(model)->count);
    table->chunks[table->count - 1].role = CHUNK_KEYS;
}

bool chunk_table_build(struct chunk_table *table, const struct model *model, struct error *err)
{
    size_t target = target_floats(model->averages ? model->tensors[model->averages].offset : model->floats);
    size_t smallest = model->averages ? MIN_OF(target, step_key_floats(model)) : target;
    size_t most = (size_t)model->tensor_count + model->floats / smallest;
    *table = (struct chunk_table){.chunks = calloc(most, sizeof *table->chunks)};
    if (!table->chunks) return error_fail(err, "no memory to describe the model; free some and try again");
    if (model->averages)
        cut_moco(table, model, target);
    else
        cut_tensors(table, model, 0, model->tensor_count, target);
    return true;
}

uint32_t chunk_follower(const struct chunk_table *table, uint32_t chunk, uint64_t step)
{
    if (table->chunks[chunk].role != CHUNK_KEYS) return chunk - table->averages;
    return chunk - table->queued + (uint32_t)((step - 1) % table->queued);
}

bool chunk_changes(const struct chunk_table *table, uint32_t chunk, uint64_t step)
{
    enum chunk_role role = table->chunks[chunk].role;
    if (role == CHUNK_QUEUED) return chunk_follower(table, table->chunks[chunk].source, step) == chunk;
    return role == CHUNK_TRAINED || role == CHUNK_AVERAGE;
}

void chunk_table_free(struct chunk_table *table)
{
    free(table->chunks);
    *table = (struct chunk_table){0};
}

bool precision_rounds_kernels(enum precision precision)
{
    return precision == PRECISION_BF16 || precision == PRECISION_FP16;
}

struct chunk_piece chunk_piece_at(const struct model *model, const struct chunk *chunk, int index,
                                  enum precision precision)
{
    const struct tensor *tensor = &model->tensors[chunk->first_tensor + index];
    struct chunk_piece piece = {.offset = MAX_OF(tensor->offset, chunk->offset)};
    piece.count = MIN_OF(tensor->offset + padded_count(tensor), chunk->offset + chunk->count) - piece.offset;
    piece.rounded = tensor->kind == TENSOR_KERNEL && precision_rounds_kernels(precision);
    size_t value_bytes = piece.rounded ? sizeof(uint16_t) : sizeof(float);
    piece.wire_bytes = piece.count * value_bytes;
    piece.place_bytes = tensor->offset * sizeof(float) + (piece.offset - tensor->offset) * value_bytes;
    return piece;
}

void chunk_decode(const struct model *model, const struct chunk *chunk, enum precision precision,
                  const void *wire, float *flat)
{
    for (int i = 0; i < chunk->tensor_count; i++) {
        struct chunk_piece piece = chunk_piece_at(model, chunk, i, precision);
        memcpy((char *)flat + piece.place_bytes, wire, piece.wire_bytes);
        wire = (const char *)wire + piece.wire_bytes;
    }
}

size_t chunk_wire_bytes(const struct model *model, const struct chunk *chunk, enum precision precision)
{
    size_t bytes = 0;
    for (int i = 0; i < chunk->tensor_count; i++)
        bytes += chunk_piece_at(model, chunk, i, precision).wire_bytes;
    return bytes;
}

void chunk_encode(const struct model *model, const struct chunk *chunk, enum precision precision,
                  const float *weights, void *wire)
{
    for (int index = 0; index < chunk->tensor_count; index++) {
        struct chunk_piece piece = chunk_piece_at(model, chunk, index, precision);
        const float *from = weights + (piece.offset - chunk->offset);
        uint16_t *to = wire;
        if (!piece.rounded)
            memcpy(wire, from, piece.wire_bytes);
        else if (precision == PRECISION_BF16)
            bf16_from_floats(to, from, piece.count);
        else
            for (size_t i = 0; i < piece.count; i++) to[i] = fp16_from_float(from[i]);
        wire = (char *)wire + piece.wire_bytes;
    }
}
