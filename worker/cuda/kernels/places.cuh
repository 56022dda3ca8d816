/* places.cuh: from a pack's index in a tensor to its image, pixel and column, and back. */
#pragma once
#include "worker/cuda/kernels/packs.cuh"

DEVICE uint32_t quotient(uint32_t number, const divisor &by)
{
    return (number + static_cast<uint32_t>(static_cast<uint64_t>(number) * by.multiplier >> 32)) >> by.shift;
}

struct place {
    uint32_t image, y, x, pack;
};

DEVICE place place_of(const extent &shape, uint32_t index)
{
    const uint32_t pixel = quotient(index, shape.packs), line = quotient(pixel, shape.width);
    const uint32_t image = quotient(line, shape.height);
    return {image, line - image * shape.height.value, pixel - line * shape.width.value,
            index - pixel * shape.packs.value};
}

DEVICE uint32_t index_at(const extent &shape, uint32_t image, uint32_t y, uint32_t x, uint32_t pack)
{
    return ((image * shape.height.value + y) * shape.width.value + x) * shape.packs.value + pack;
}

/* Pack `index` of a tensor of this shape, of which only the even rows and columns are stored. */
DEVICE uint4 load_compact(const void *tensor, const extent &shape, uint32_t index)
{
    const place at = place_of(shape, index);
    const uint32_t height = (shape.height.value + 1) / 2, width = (shape.width.value + 1) / 2;
    return load_optional((at.y | at.x) & 1 ? nullptr : tensor,
                         ((at.image * height + at.y / 2) * width + at.x / 2) * shape.packs.value + at.pack);
}
