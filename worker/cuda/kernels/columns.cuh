/* columns.cuh: kernels in which a thread keeps to one pack of channels and walks over pixels.
 * Blocks are blockDim.x packs wide; a warp reads whole, adjacent 128-byte lines. */
#pragma once
#include "worker/cuda/kernels/packs.cuh"

extern __shared__ float shared_floats[];

constexpr uint32_t WHOLE_WARP = 0xffffffffU;

DEVICE uint32_t my_column()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

/* Sums walk down from the last row and maps walk up from the first, so that each pass starts on the part of
 * the tensor that the pass before it left in the L2 cache. */
enum class walk { up, down };

/* Calls use(index, load(index)) for each of this thread's packs, with IN_FLIGHT loads ahead of the first use.
 */
template <uint32_t IN_FLIGHT, walk WALK, typename Load, typename Use>
DEVICE void for_rows(const matrix &shape, Load load, Use use)
{
    const uint32_t origin = blockIdx.z * shape.rows * shape.packs + my_column();
    const auto index_of = [&](uint32_t row) {
        return origin + (WALK == walk::up ? row : shape.rows - 1 - row) * shape.packs;
    };
    const uint32_t block_rows = blockDim.y * IN_FLIGHT;
    uint32_t row = blockIdx.y * block_rows + threadIdx.y;
    for (; row + block_rows - blockDim.y < shape.rows; row += gridDim.y * block_rows) {
        decltype(load(0U)) loaded[IN_FLIGHT];
        FOR_UNROLLED (i, IN_FLIGHT) loaded[i] = load(index_of(row + i * blockDim.y));
        FOR_UNROLLED (i, IN_FLIGHT) use(index_of(row + i * blockDim.y), loaded[i]);
    }
#pragma unroll 1
    for (; row < shape.rows; row += blockDim.y) use(index_of(row), load(index_of(row)));
}

/* Adds up each of the block's channels over its threads, and calls finish(which, channel, sum) once for each.
 * Every thread of the block must come here, once. Needs COUNT * LANES * SUM_STRIDE shared floats. */
template <typename T, uint32_t COUNT, typename Finish>
DEVICE void sum_columns(const values<T> (&sums)[COUNT], uint32_t packs, Finish finish)
{
    const uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x;
    FOR_UNROLLED (which, COUNT) {
        FOR_LANES (T, lane)
            shared_floats[(which * LANES<T> + lane) * SUM_STRIDE + thread] = sums[which].at[lane];
    }
    __syncthreads(); /* Every thread's sums are there. */

    const uint32_t lane = thread % LANES<T>, column = thread / LANES<T>;
    const uint32_t pack = blockIdx.x * blockDim.x + column;
    if (column >= blockDim.x || pack >= packs) return;
    FOR_UNROLLED (which, COUNT) {
        const float *from = shared_floats + (which * LANES<T> + lane) * SUM_STRIDE + column;
        float sum = 0;
        for (uint32_t row = 0; row < blockDim.y; row++) sum += from[row * blockDim.x];
        finish(which, pack * LANES<T> + lane, sum);
    }
}

/* Where this block's sum number `which`, of two, lies for a channel. */
DEVICE uint32_t partial_index(const partials &of, uint32_t which, uint32_t channel)
{
    return ((blockIdx.z * of.count + blockIdx.y) * 2 + which) * of.channels + channel;
}

template <typename T> DEVICE void write_partials(const partials &to, const values<T> (&sums)[2])
{
    sum_columns<T>(sums, to.channels / LANES<T>, [&](uint32_t which, uint32_t channel, float sum) {
        to.sums[partial_index(to, which, channel)] = sum;
    });
}

/* For blocks FINISH_CHANNELS wide. True in the one thread of each channel that gets its two totals.
 * Every thread of the block must come here, for each sub-batch in turn.
 * Needs 2 * BLOCK_WARPS * FINISH_CHANNELS shared floats. */
DEVICE bool total_partials(const partials &from, uint32_t sub_batch, float (&totals)[2])
{
    constexpr uint32_t warp_rows = WARP_THREADS / FINISH_CHANNELS;
    const uint32_t channel = my_column();
    const uint32_t count = channel < from.channels ? from.count : 0;
    const float *sums = from.sums + sub_batch * from.count * 2 * from.channels;
    if (sub_batch > 0) __syncthreads(); /* The one before has been read. */
    totals[0] = totals[1] = 0;
#pragma unroll 4
    for (uint32_t block = threadIdx.y; block < count; block += blockDim.y) {
        totals[0] += sums[block * 2 * from.channels + channel];
        totals[1] += sums[(block * 2 + 1) * from.channels + channel];
    }
    float *mine = shared_floats + 2 * threadIdx.x;
    FOR_UNROLLED (which, 2) {
        for (int distance = FINISH_CHANNELS; distance < WARP_THREADS; distance *= 2)
            totals[which] += __shfl_xor_sync(WHOLE_WARP, totals[which], distance);
        if (threadIdx.y % warp_rows == 0)
            mine[threadIdx.y / warp_rows * 2 * FINISH_CHANNELS + which] = totals[which];
    }
    __syncthreads();
    if (threadIdx.y != 0 || channel >= from.channels) return false;
    for (uint32_t warp = 1; warp < BLOCK_WARPS; warp++) {
        totals[0] += mine[warp * 2 * FINISH_CHANNELS];
        totals[1] += mine[warp * 2 * FINISH_CHANNELS + 1];
    }
    return true;
}
