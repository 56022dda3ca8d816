/* elementwise.cuh: kernels in which threads share nothing. */
#pragma once
#include "worker/cuda/kernels/packs.cuh"

/* One pack for each pixel: three channels and padding, which lets the first convolution use tensor cores. */
template <typename T> DEVICE void input_prepare(const input_args &a)
{
    const uint32_t pixel = thread_number();
    if (pixel >= a.images * a.image_pixels) return;
    const uint32_t image = pixel / a.image_pixels;
    const uint32_t partner = (a.images - 1 - image) * a.image_pixels + pixel % a.image_pixels;
    const float own = a.mix ? a.mix[image] : 1.0F;
    values<T> result = {};
    FOR_UNROLLED (channel, 3) {
        float level = a.pixels[pixel * 3 + channel];
        if (own != 1) level = own * level + (1 - own) * a.pixels[partner * 3 + channel];
        result.at[channel] = (level * (1.0F / 255) - a.mean[channel]) * a.inverse_std[channel];
    }
    store_pack<T>(a.output, pixel, result);
}

template <typename T> DEVICE void add_tensors(const add_args &a)
{
    const uint32_t index = thread_number();
    if (index >= a.count) return;
    const values<T> sum = read_incoming<T>(a.incoming, index);
    if (a.results[0]) store_pack<T>(a.results[0], index, sum);
    if (a.results[1]) store_pack<T>(a.results[1], index, sum);
}

/* The top 24 bits of common/random.h's random_at. */
DEVICE uint32_t dropout_draw(uint64_t key, uint64_t index)
{
    uint64_t z = key + (index + 1) * 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return static_cast<uint32_t>((z ^ (z >> 31)) >> 40);
}

/* Both directions: backward draws the same numbers again. */
template <typename T> DEVICE void dropout(const dropout_args &a)
{
    const uint32_t index = thread_number();
    if (index >= a.count) return;
    const uint64_t key = a.constants->dropout_key + a.layer;
    const uint32_t first = index / a.packs * a.channels + index % a.packs * LANES<T>;
    values<T> x = read_incoming<T>(a.incoming, index);
    FOR_LANES (T, lane)
        x.at[lane] = dropout_draw(key, first + lane) >= a.threshold ? x.at[lane] * a.gain : 0.0F;
    store_pack<T>(a.result, index, x);
}

/* Where an output's own inputs begin among those of the merged group. */
DEVICE uint32_t diagonal_offset(const filter_shape &shape, uint32_t output)
{
    return output / shape.group_outputs % shape.merged_groups * shape.group_inputs;
}

template <typename T> DEVICE void pack_filter(const pack_filter_args &a)
{
    const filter_shape &shape = a.shape;
    const uint32_t index = thread_number(), packs = shape.packed_inputs / LANES<T>;
    if (index >= shape.packed_outputs * shape.taps * packs) return;
    const uint32_t tap = index / packs % shape.taps, output = index / packs / shape.taps;
    const uint32_t first = index % packs * LANES<T> - diagonal_offset(shape, output);
    values<T> result;
    FOR_LANES (T, lane) {
        const uint32_t input = first + lane; /* Wraps around, and so is out of range, left of the diagonal. */
        const bool real = output < shape.outputs && input < shape.group_inputs;
        result.at[lane] = real ? a.weights[(output * shape.group_inputs + input) * shape.taps + tap] : 0.0F;
    }
    store_pack<T>(a.filter, index, result);
}

template <typename T> DEVICE void unpack_filter(const unpack_filter_args &a)
{
    const filter_shape &shape = a.shape;
    const uint32_t index = thread_number();
    if (index >= shape.outputs * shape.group_inputs * shape.taps) return;
    const uint32_t tap = index % shape.taps, pair = index / shape.taps;
    const uint32_t output = pair / shape.group_inputs;
    const uint32_t input = pair % shape.group_inputs + diagonal_offset(shape, output);
    a.gradient[index] = load_element<T>(a.filter, (output * shape.taps + tap) * shape.packed_inputs + input);
}

/* The two kernels below take four floats to a thread, in one access where both addresses allow it. */
DEVICE uint64_t first_of_four()
{
    return (static_cast<uint64_t>(blockIdx.x) * BLOCK_THREADS + threadIdx.x) * 4;
}

DEVICE bool is_aligned(const void *address, uint32_t bytes)
{
    return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

DEVICE void accumulate(const accumulate_args &a)
{
    const uint64_t first = first_of_four();
    if (first + 4 <= a.count && is_aligned(a.sum, PACK_BYTES) && is_aligned(a.addend, PACK_BYTES)) {
        store_pack<float>(a.sum + first, 0,
                          read_incoming<float>({a.sum + first, a.addend + first, nullptr}, 0));
        return;
    }
    for (uint64_t i = first; i < first + 4 && i < a.count; i++) a.sum[i] += a.addend[i];
}

template <typename T> DEVICE void widen_weights(const widen_args &a)
{
    if constexpr (sizeof(T) == sizeof(uint16_t)) {
        const uint64_t first = first_of_four();
        if (first + 4 <= a.count && is_aligned(a.to, PACK_BYTES) && is_aligned(a.from, sizeof(uint2))) {
            const uint2 words = *reinterpret_cast<const uint2 *>(a.from + first);
            values<float> four;
            open_word(words.x, four.at, static_cast<const T *>(nullptr));
            open_word(words.y, four.at + 2, static_cast<const T *>(nullptr));
            store_pack<float>(a.to + first, 0, four);
            return;
        }
        for (uint64_t i = first; i < first + 4 && i < a.count; i++) a.to[i] = load_element<T>(a.from, i);
    }
}
