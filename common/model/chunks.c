#include "common/model/chunks.h"

#include <stdlib.h>

#include "common/half.h"
#include "common/util.h"

enum { LARGE_CHUNK_FLOATS = (1 << 20) / sizeof(float), SMALL_CHUNK_FLOATS = (48 << 10) / sizeof(float) };
enum { USUAL_CHUNKS = 32, FEWEST_CHUNKS = 6 };

/* Below a small chunk's size, a message costs more than its bytes; but even a tiny model spreads over shards.
 */
static size_t target_floats(const struct model *model)
{
    size_t least = MIN_OF(SMALL_CHUNK_FLOATS, divide_up(model->floats, FEWEST_CHUNKS));
    size_t usual = MIN_OF(LARGE_CHUNK_FLOATS, divide_up(model->floats, USUAL_CHUNKS));
    return round_up(MAX_OF(least, usual), TENSOR_ALIGNMENT);
}

static size_t padded_count(const struct tensor *tensor)
{
    return round_up(tensor->count, TENSOR_ALIGNMENT);
}

static void cut_tensor(struct chunk_table *table, const struct model *model, int index, size_t target)
{
    const struct tensor *tensor = &model->tensors[index];
    size_t total = padded_count(tensor);
    size_t piece = round_up(divide_up(total, divide_up(total, target)), TENSOR_ALIGNMENT);
    for (size_t done = 0; done < total; done += piece)
        table->chunks[table->count++] = (struct chunk){.offset = tensor->offset + done,
                                                       .count = MIN_OF(piece, total - done),
                                                       .first_tensor = index,
                                                       .tensor_count = 1,
                                                       .continues = done > 0,
                                                       .frozen = tensor->frozen};
}

bool chunk_table_build(struct chunk_table *table, const struct model *model, struct error *err)
{
    size_t target = target_floats(model);
    /* Room to spare lets the norm after a full-sized kernel ride with it instead of travelling alone. */
    size_t limit = target + target / 4;
    size_t most = (size_t)model->tensor_count + model->floats / target;
    *table = (struct chunk_table){.chunks = calloc(most, sizeof *table->chunks)};
    if (!table->chunks) return error_fail(err, "no memory to describe the model; free some and try again");

    struct chunk *open = NULL; /* The chunk of whole tensors that may take more. */
    for (int index = 0; index < model->tensor_count; index++) {
        const struct tensor *tensor = &model->tensors[index];
        size_t count = padded_count(tensor);
        if (count > limit) {
            cut_tensor(table, model, index, target);
            open = NULL;
            continue;
        }
        if (!open || open->count + count > limit) {
            open = &table->chunks[table->count++];
            *open = (struct chunk){.offset = tensor->offset, .first_tensor = index, .frozen = true};
        }
        open->count += count;
        open->tensor_count++;
        open->frozen = open->frozen && tensor->frozen;
    }
    return true;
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
    piece.wire_bytes = piece.count * (piece.rounded ? sizeof(uint16_t) : sizeof(float));
    return piece;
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
            for (size_t i = 0; i < piece.count; i++) to[i] = bf16_from_float(from[i]);
        else
            for (size_t i = 0; i < piece.count; i++) to[i] = fp16_from_float(from[i]);
        wire = (char *)wire + piece.wire_bytes;
    }
}
