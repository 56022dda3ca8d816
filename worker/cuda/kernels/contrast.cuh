/* contrast.cuh: MoCo's vectors of unit length, and its loss. */
#pragma once
#include "worker/cuda/kernels/head.cuh"

/* A warp for each image, in both directions. */
template <typename T> DEVICE float inverse_length(const unit_args &a)
{
    float squares = 0;
    for (uint32_t pack = threadIdx.x; pack < a.packs; pack += WARP_THREADS) {
        const values<T> x = open_pack<T>(load_pack(a.input, blockIdx.x * a.packs + pack));
        FOR_LANES (T, lane) squares += x.at[lane] * x.at[lane];
    }
    return 1 / fmaxf(sqrtf(warp_sum(squares)), a.least_length);
}

template <typename T> DEVICE void unit(const unit_args &a)
{
    const float scale = inverse_length<T>(a);
    for (uint32_t pack = threadIdx.x; pack < a.packs; pack += WARP_THREADS) {
        values<T> x = open_pack<T>(load_pack(a.input, blockIdx.x * a.packs + pack));
        FOR_LANES (T, lane) x.at[lane] *= scale;
        store_pack<T>(a.result, blockIdx.x * a.packs + pack, x);
    }
}

template <typename T> DEVICE void unit_backward(const unit_args &a)
{
    const float scale = inverse_length<T>(a);
    const uint32_t first = blockIdx.x * a.packs + threadIdx.x, end = (blockIdx.x + 1) * a.packs;
    float along = 0;
    for (uint32_t index = first; index < end; index += WARP_THREADS) {
        const values<T> x = open_pack<T>(load_pack(a.input, index)), g = read_incoming<T>(a.incoming, index);
        FOR_LANES (T, lane) along += x.at[lane] * g.at[lane];
    }
    along = warp_sum(along) * scale * scale;
    for (uint32_t index = first; index < end; index += WARP_THREADS) {
        const values<T> x = open_pack<T>(load_pack(a.input, index));
        values<T> g = read_incoming<T>(a.incoming, index);
        FOR_LANES (T, lane) g.at[lane] = (g.at[lane] - along * x.at[lane]) * scale;
        store_pack<T>(a.result, index, g);
    }
}

/* As key_place in vision/model/model.h. */
DEVICE uint32_t key_row(uint32_t image, uint32_t images, uint32_t sub_batches)
{
    return image % sub_batches * (images / sub_batches) + image / sub_batches;
}

/* Every thread of the block must come here, and gets the result. Needs BLOCK_WARPS shared floats. */
template <typename Join> DEVICE float over_block(float value, Join join)
{
    for (int distance = 1; distance < WARP_THREADS; distance *= 2)
        value = join(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    if (threadIdx.x % WARP_THREADS == 0) shared_floats[threadIdx.x / WARP_THREADS] = value;
    __syncthreads();
    value = shared_floats[0];
    for (uint32_t warp = 1; warp < BLOCK_WARPS; warp++) value = join(value, shared_floats[warp]);
    __syncthreads();
    return value;
}

DEVICE float block_sum(float value)
{
    return over_block(value, [](float left, float right) { return left + right; });
}

/* A block for each image, in both directions. */
template <typename T> DEVICE void contrast_scores(const contrast_args &a)
{
    const float *products = a.products + static_cast<size_t>(blockIdx.x) * a.padded;
    const uint32_t key = key_row(blockIdx.x, gridDim.x, a.sub_batches) * a.key_floats;
    float positive = 0;
    for (uint32_t i = threadIdx.x; i < a.key_floats; i += BLOCK_THREADS)
        positive +=
            load_element<T>(a.queries, blockIdx.x * a.key_floats + i) * load_element<T>(a.keys, key + i);
    positive = block_sum(positive);

    float peak = positive, ahead = 0, total = 0;
    for (uint32_t i = threadIdx.x; i < a.count; i += BLOCK_THREADS) {
        peak = fmaxf(peak, products[i]);
        ahead += products[i] <= positive ? 0.0F : 1.0F;
    }
    peak = over_block(peak, [](float left, float right) { return fmaxf(left, right); });
    ahead = block_sum(ahead);
    for (uint32_t i = threadIdx.x; i < a.count; i += BLOCK_THREADS)
        total += expf((products[i] - peak) * a.sharpness);
    total = block_sum(total) + expf((positive - peak) * a.sharpness);
    if (threadIdx.x != 0) return;

    values<float> scores;
    scores.at[SCORE_LOSS] = logf(total) + (peak - positive) * a.sharpness;
    scores.at[SCORE_CORRECT1] = ahead < 1 ? 1.0F : 0.0F;
    scores.at[SCORE_CORRECT5] = ahead < 5 ? 1.0F : 0.0F;
    scores.at[SCORE_COUNTED] = 1;
    store_pack<float>(a.scores, blockIdx.x, scores);
    float *kept = a.kept + blockIdx.x * KEPT_FLOATS;
    kept[KEPT_POSITIVE] = positive;
    kept[KEPT_PEAK] = peak;
    kept[KEPT_TOTAL] = total;
}

template <typename T> DEVICE void contrast_backward(const contrast_args &a)
{
    const float *kept = a.kept + blockIdx.x * KEPT_FLOATS;
    const float peak = kept[KEPT_PEAK], share = 1 / kept[KEPT_TOTAL];
    const float scale = a.constants->gradient_scale * a.sharpness;
    const size_t row = static_cast<size_t>(blockIdx.x) * a.padded;
    for (uint32_t i = threadIdx.x; i < a.padded; i += BLOCK_THREADS)
        a.product_gradient[row + i] =
            i < a.count ? expf((a.products[row + i] - peak) * a.sharpness) * share * scale : 0.0F;

    const float pull = (expf((kept[KEPT_POSITIVE] - peak) * a.sharpness) * share - 1) * scale;
    const uint32_t key = key_row(blockIdx.x, gridDim.x, a.sub_batches) * a.key_floats;
    for (uint32_t i = threadIdx.x; i < a.key_floats; i += BLOCK_THREADS)
        store_element<T>(a.query_gradient, blockIdx.x * a.key_floats + i,
                         pull * load_element<T>(a.keys, key + i));
}

template <typename T> DEVICE void report_keys(const report_keys_args &a)
{
    const uint32_t index = SCORE_METRICS + thread_number();
    if (index >= a.count) return;
    /* Wraps around, and so is out of range, before the tower's own rows. */
    const uint32_t own = index - a.first_key - a.constants->first_image * a.key_floats;
    const uint32_t image = own / a.key_floats;
    a.tensor[index] = image < a.images
                          ? load_element<T>(a.keys, key_row(image, a.images, a.sub_batches) * a.key_floats +
                                                        own % a.key_floats)
                          : 0.0F;
}
