#include "common/layout/encoding.h"

#include "common/half.h"
#include "common/util.h"

struct chunk_piece chunk_piece_at(const struct layout *layout, const struct chunk *chunk, uint32_t index)
{
    const struct layout_tensor *tensor = &layout->tensors[chunk->first_tensor + index];
    struct chunk_piece piece = {.offset = MAX_OF(tensor->offset, chunk->offset)};
    piece.count =
        MIN_OF(tensor->offset + tensor_padded_count(tensor), chunk->offset + chunk->count) - piece.offset;
    piece.rounded = tensor->rounded && precision_has_16_bits(layout->precision);
    size_t value_bytes = piece.rounded ? sizeof(uint16_t) : sizeof(float);
    piece.wire_bytes = piece.count * value_bytes;
    piece.place_bytes = tensor->offset * sizeof(float) + (piece.offset - tensor->offset) * value_bytes;
    return piece;
}

size_t chunk_weights_bytes(const struct layout *layout, const struct chunk *chunk)
{
    size_t bytes = 0;
    for (uint32_t i = 0; i < chunk->tensor_count; i++) bytes += chunk_piece_at(layout, chunk, i).wire_bytes;
    return bytes;
}

bool chunk_needs_encoding(const struct layout *layout, uint32_t chunk)
{
    return chunk_weights_bytes(layout, &layout->chunks[chunk]) != layout->chunks[chunk].count * sizeof(float);
}

void chunk_encode(const struct layout *layout, const struct chunk *chunk, const float *weights, void *wire)
{
    for (uint32_t index = 0; index < chunk->tensor_count; index++) {
        struct chunk_piece piece = chunk_piece_at(layout, chunk, index);
        const float *from = weights + (piece.offset - chunk->offset);
        uint16_t *to = wire;
        if (!piece.rounded)
            memcpy(wire, from, piece.wire_bytes);
        else if (layout->precision == PRECISION_BF16)
            bf16_from_floats(to, from, piece.count);
        else
            for (size_t i = 0; i < piece.count; i++) to[i] = fp16_from_float(from[i]);
        wire = (char *)wire + piece.wire_bytes;
    }
}

void chunk_decode(const struct layout *layout, const struct chunk *chunk, const void *wire, float *flat)
{
    for (uint32_t i = 0; i < chunk->tensor_count; i++) {
        struct chunk_piece piece = chunk_piece_at(layout, chunk, i);
        memcpy((char *)flat + piece.place_bytes, wire, piece.wire_bytes);
        wire = (const char *)wire + piece.wire_bytes;
    }
}
