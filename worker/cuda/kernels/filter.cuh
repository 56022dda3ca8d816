/* filter.cuh: filters from the model's layout to cuDNN's, and their gradients back. */
#pragma once
#include "worker/cuda/kernels/packs.cuh"

/* One of an output's weights. */
struct filter_place {
    uint32_t input, tap;
};

/* Where an output's own inputs begin among those of the merged group. */
DEVICE uint32_t diagonal_offset(const filter_shape &shape, uint32_t output)
{
    return output / shape.group_outputs % shape.merged_groups * shape.group_inputs;
}

/* The input is out of range where the packed filter holds a zero. */
DEVICE filter_place place_in_model(const filter_shape &shape, uint32_t output, filter_place packed)
{
    /* Left of the diagonal, this wraps around. */
    if (!shape.folded_side) return {packed.input - diagonal_offset(shape, output), packed.tap};
    const uint32_t side = shape.folded_side, half = (side + 1) / 2,
                   corner = packed.input / FOLDED_PIXEL_CHANNELS;
    const uint32_t y = packed.tap / half * 2 + corner / 2, x = packed.tap % half * 2 + corner % 2;
    return {y < side && x < side ? packed.input % FOLDED_PIXEL_CHANNELS : shape.group_inputs, y * side + x};
}

DEVICE filter_place place_in_packed(const filter_shape &shape, uint32_t output, filter_place model)
{
    if (!shape.folded_side) return {model.input + diagonal_offset(shape, output), model.tap};
    const uint32_t side = shape.folded_side, y = model.tap / side, x = model.tap % side;
    return {(y % 2 * 2 + x % 2) * FOLDED_PIXEL_CHANNELS + model.input, y / 2 * ((side + 1) / 2) + x / 2};
}

template <typename T> DEVICE void pack_filter(const pack_filter_args &a)
{
    const filter_shape &shape = a.shape;
    const uint32_t index = thread_number(), packs = shape.packed_inputs / LANES<T>;
    if (index >= shape.packed_outputs * shape.packed_taps * packs) return;
    const uint32_t tap = index / packs % shape.packed_taps, output = index / packs / shape.packed_taps;
    values<T> result = {};
    FOR_LANES (T, lane) {
        const filter_place at = place_in_model(shape, output, {index % packs * LANES<T> + lane, tap});
        if (output >= shape.outputs || at.input >= shape.group_inputs) continue;
        const uint32_t from = (output * shape.group_inputs + at.input) * shape.taps + at.tap;
        result.at[lane] = a.rounded ? load_element<T>(a.weights, from) : load_element<float>(a.weights, from);
    }
    store_pack<T>(a.filter, index, result);
}

template <typename T> DEVICE void unpack_filter(const unpack_filter_args &a)
{
    const filter_shape &shape = a.shape;
    const uint32_t index = thread_number();
    if (index >= shape.outputs * shape.group_inputs * shape.taps) return;
    const uint32_t pair = index / shape.taps, output = pair / shape.group_inputs;
    const filter_place at = place_in_packed(shape, output, {pair % shape.group_inputs, index % shape.taps});
    a.gradient[index] =
        load_element<T>(a.filter, (output * shape.packed_taps + at.tap) * shape.packed_inputs + at.input);
}
