/* norm.cuh: batch norm fused with the residual and ReLU. Each direction reads the tensor once for two sums
 * per channel, turns these into coefficients in a tiny kernel, and reads it once more to apply them. */
#pragma once
#include "worker/cuda/kernels/columns.cuh"
#include "worker/cuda/kernels/places.cuh"

DEVICE void pack_vectors(const pack_vectors_args &a)
{
    const uint32_t channel = thread_number();
    if (channel >= a.padded) return;
    FOR_UNROLLED (vector, NORM_TENSORS) {
        const float *from = a.from[vector];
        const bool real = channel < a.channels;
        a.to[vector * a.padded + channel] = real ? (from ? from[channel] : a.fill[vector]) : 0.0F;
    }
}

/* Sums are taken around one of the values, so that a large mean cannot cancel the variance.
 */
DEVICE uint32_t pivot_row(uint32_t rows, uint32_t sub_batch)
{
    return sub_batch * rows + rows / 3;
}

template <typename T> DEVICE void norm_statistics(const norm_statistics_args &a)
{
    values<T> sums[2] = {};
    if (my_column() < a.matrix.packs) {
        const values<T> pivot = open_pack<T>(
            load_pack(a.input, pivot_row(a.matrix.rows, blockIdx.z) * a.matrix.packs + my_column()));
        for_rows<ROWS_IN_FLIGHT, walk::down>(
            a.matrix, [&](uint32_t index) { return load_pack(a.input, index); },
            [&](uint32_t, uint4 pack) {
                const values<T> x = open_pack<T>(pack);
                FOR_LANES (T, lane) {
                    const float offset = x.at[lane] - pivot.at[lane];
                    sums[0].at[lane] += offset;
                    sums[1].at[lane] += offset * offset;
                }
            });
    }
    write_partials<T>(a.partials, sums);
}

template <typename T> DEVICE void norm_coefficients(const norm_coefficients_args &a)
{
    const uint32_t channel = my_column(), padded = a.partials.channels;
    const float rows = static_cast<float>(a.rows), share = 1 / static_cast<float>(a.partials.sub_batches);
    float means = 0, variances = 0;
    for (uint32_t sub_batch = 0; sub_batch < a.partials.sub_batches; sub_batch++) {
        float totals[2];
        if (!total_partials(a.partials, sub_batch, totals)) continue;
        float mean = a.tensors[NORM_MEAN * padded + channel];
        float variance = a.tensors[NORM_VARIANCE * padded + channel];
        if (a.partials.count > 0) {
            const float offset = totals[0] / rows;
            mean = load_element<T>(a.input, pivot_row(a.rows, sub_batch) * padded + channel) + offset;
            variance = relu(totals[1] / rows - offset * offset);
            means += mean * share;
            variances += variance * rows / fmaxf(rows - 1, 1) * share;
            if (a.mean && channel < a.channels) a.mean[channel] = means;
            if (a.variance && channel < a.channels) a.variance[channel] = variances;
        }
        const float inverse_deviation = channel < a.channels ? 1 / sqrtf(variance + a.epsilon) : 0.0F;
        float *affine = a.affine + sub_batch * AFFINE_VECTORS * padded + channel;
        affine[AFFINE_GAIN * padded] = a.tensors[NORM_SCALE * padded + channel] * inverse_deviation;
        affine[AFFINE_SHIFT * padded] = a.tensors[NORM_SHIFT * padded + channel];
        affine[AFFINE_MEAN * padded] = mean;
        affine[AFFINE_INVERSE_DEVIATION * padded] = inverse_deviation;
    }
}

/* One of the vectors of this block's sub-batch, which has `vectors` of them. */
template <typename T>
DEVICE values<T> load_own(const float *from, uint32_t vectors, uint32_t vector, const matrix &shape)
{
    return load_channels<T>(from, blockIdx.z * vectors + vector, shape.packs, my_column());
}

struct forward_packs {
    uint4 input, residual;
};

struct backward_packs {
    incoming_packs incoming;
    uint4 input;
};

/* A norm's forward pass, for this thread's channels. */
template <typename T> struct affine_map {
    values<T> gain, shift, mean;

    __device__ affine_map(const float *affine, const matrix &shape)
        : gain(load_own<T>(affine, AFFINE_VECTORS, AFFINE_GAIN, shape)),
          shift(load_own<T>(affine, AFFINE_VECTORS, AFFINE_SHIFT, shape)),
          mean(load_own<T>(affine, AFFINE_VECTORS, AFFINE_MEAN, shape))
    {
    }

    __device__ values<T> operator()(values<T> x) const
    {
        FOR_LANES (T, lane) x.at[lane] = (x.at[lane] - mean.at[lane]) * gain.at[lane] + shift.at[lane];
        return x;
    }
};

/* `residual_of` makes the values to add from a pack of a.epilogue.residual. */
template <typename T, typename Residual> DEVICE void apply_affine(const affine_args &a, Residual residual_of)
{
    const affine_map<T> norm(a.affine, a.matrix);
    for_rows<ROWS_IN_FLIGHT, walk::up>(
        a.matrix,
        [&](uint32_t index) {
            return forward_packs{load_pack(a.input, index), load_optional(a.epilogue.residual, index)};
        },
        [&](uint32_t index, const forward_packs &loaded) {
            write_epilogue<T>(a.epilogue, index, norm(open_pack<T>(loaded.input)),
                              residual_of(loaded.residual));
        });
}

template <typename T> DEVICE void affine_apply(const affine_args &a)
{
    if (my_column() < a.matrix.packs) apply_affine<T>(a, [](uint4 pack) { return open_pack<T>(pack); });
}

DEVICE backward_packs load_for_sums(const gradient_sums_args &a, uint32_t index)
{
    const incoming &from = a.incoming;
    incoming_packs gradient =
        load_incoming({from.first, a.second_is_compact ? nullptr : from.second, from.mask}, index);
    if (a.second_is_compact) gradient.second = load_compact(from.second, a.extent, index);
    return {gradient, load_optional(a.input, index)};
}

template <typename T>
DEVICE void add_products(values<T> &sum, const values<T> &g, uint4 input, const values<T> &mean)
{
    const values<T> x = open_pack<T>(input);
    FOR_LANES (T, lane) sum.at[lane] += g.at[lane] * (x.at[lane] - mean.at[lane]);
}

/* The sums of g and of g * (x - mean). Storing g here, as the residual's gradient, saves the second pass from
 * reading both readers' gradients again. */
template <typename T> DEVICE void gradient_sums(const gradient_sums_args &a)
{
    values<T> sums[2] = {};
    if (my_column() < a.matrix.packs) {
        const values<T> mean = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_MEAN, a.matrix);
        for_rows<WIDE_ROWS_IN_FLIGHT, walk::down>(
            a.matrix, [&](uint32_t index) { return load_for_sums(a, index); },
            [&](uint32_t index, const backward_packs &loaded) {
                const values<T> g = open_incoming<T>(loaded.incoming);
                FOR_LANES (T, lane) sums[0].at[lane] += g.at[lane];
                add_products<T>(sums[1], g, loaded.input, mean);
                if (a.passed) store_pack<T>(a.passed, index, g);
            });
    }
    write_partials<T>(a.partials, sums);
}

DEVICE void norm_slopes(const norm_slopes_args &a)
{
    const uint32_t channel = my_column(), padded = a.partials.channels;
    float scale_gradients = 0, shift_gradients = 0;
    for (uint32_t sub_batch = 0; sub_batch < a.partials.sub_batches; sub_batch++) {
        float totals[2];
        if (!total_partials(a.partials, sub_batch, totals)) continue;
        const float *affine = a.affine + sub_batch * AFFINE_VECTORS * padded + channel;
        const float gain = affine[AFFINE_GAIN * padded];
        const float inverse_deviation = affine[AFFINE_INVERSE_DEVIATION * padded];
        const float scale_gradient = totals[1] * inverse_deviation;
        scale_gradients += scale_gradient;
        shift_gradients += totals[0];
        if (a.scale_gradient && channel < a.channels) a.scale_gradient[channel] = scale_gradients;
        if (a.shift_gradient && channel < a.channels) a.shift_gradient[channel] = shift_gradients;
        float *slopes = a.slopes + sub_batch * SLOPE_VECTORS * padded + channel;
        slopes[SLOPE_OF_INPUT * padded] = -gain * inverse_deviation * scale_gradient * a.inverse_rows;
        slopes[SLOPE_CONSTANT * padded] = -gain * totals[0] * a.inverse_rows;
    }
}

/* From the gradient of a norm's output to that of its input, for this thread's channels. */
template <typename T> struct gradient_map {
    values<T> gain, mean, slope, constant;

    __device__ gradient_map(const norm_backward_terms &norm, const matrix &shape)
        : gain(load_own<T>(norm.affine, AFFINE_VECTORS, AFFINE_GAIN, shape)),
          mean(load_own<T>(norm.affine, AFFINE_VECTORS, AFFINE_MEAN, shape)),
          slope(load_own<T>(norm.slopes, SLOPE_VECTORS, SLOPE_OF_INPUT, shape)),
          constant(load_own<T>(norm.slopes, SLOPE_VECTORS, SLOPE_CONSTANT, shape))
    {
    }

    __device__ values<T> operator()(values<T> g, uint4 input) const
    {
        const values<T> x = open_pack<T>(input);
        FOR_LANES (T, lane) {
            g.at[lane] = g.at[lane] * gain.at[lane] +
                         ((x.at[lane] - mean.at[lane]) * slope.at[lane] + constant.at[lane]);
        }
        return g;
    }
};

template <typename T> DEVICE void norm_backward(const norm_backward_args &a)
{
    if (my_column() >= a.matrix.packs) return;
    const gradient_map<T> back(a.norm, a.matrix);
    for_rows<WIDE_ROWS_IN_FLIGHT, walk::up>(
        a.matrix,
        [&](uint32_t index) {
            return backward_packs{load_incoming(a.incoming, index), load_pack(a.norm.input, index)};
        },
        [&](uint32_t index, const backward_packs &loaded) {
            store_pack<T>(a.norm.input_gradient, index,
                          back(open_incoming<T>(loaded.incoming), loaded.input));
        });
}
