/* norm.cuh: batch norm fused with the residual and ReLU. Each direction reads the tensor once for two sums
 * per channel, turns these into coefficients in a tiny kernel, and reads it once more to apply them. */
#pragma once
#include "worker/cuda/kernels/columns.cuh"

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

template <typename T> DEVICE void affine_apply(const affine_args &a)
{
    if (my_column() >= a.matrix.packs) return;
    const values<T> gain = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_GAIN, a.matrix);
    const values<T> shift = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_SHIFT, a.matrix);
    const values<T> mean = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_MEAN, a.matrix);
    for_rows<ROWS_IN_FLIGHT, walk::up>(
        a.matrix,
        [&](uint32_t index) {
            return forward_packs{load_pack(a.input, index), load_optional(a.outgoing.residual, index)};
        },
        [&](uint32_t index, const forward_packs &loaded) {
            values<T> x = open_pack<T>(loaded.input);
            FOR_LANES (T, lane) x.at[lane] = (x.at[lane] - mean.at[lane]) * gain.at[lane] + shift.at[lane];
            write_outgoing<T>(a.outgoing, index, x, loaded.residual);
        });
}

/* The sums of g and of g * (x - mean). Storing g here, as the residual's gradient, saves the second pass from
 * reading both readers' gradients again. */
template <typename T> DEVICE void gradient_sums(const gradient_sums_args &a)
{
    values<T> sums[2] = {};
    if (my_column() < a.matrix.packs) {
        const values<T> mean = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_MEAN, a.matrix);
        for_rows<WIDE_ROWS_IN_FLIGHT, walk::down>(
            a.matrix,
            [&](uint32_t index) {
                return backward_packs{load_incoming(a.incoming, index), load_optional(a.input, index)};
            },
            [&](uint32_t index, const backward_packs &loaded) {
                const values<T> g = open_incoming<T>(loaded.incoming), x = open_pack<T>(loaded.input);
                FOR_LANES (T, lane) {
                    sums[0].at[lane] += g.at[lane];
                    sums[1].at[lane] += g.at[lane] * (x.at[lane] - mean.at[lane]);
                }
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

template <typename T> DEVICE void norm_backward(const norm_backward_args &a)
{
    if (my_column() >= a.matrix.packs) return;
    const values<T> gain = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_GAIN, a.matrix);
    const values<T> mean = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_MEAN, a.matrix);
    const values<T> slope = load_own<T>(a.slopes, SLOPE_VECTORS, SLOPE_OF_INPUT, a.matrix);
    const values<T> constant = load_own<T>(a.slopes, SLOPE_VECTORS, SLOPE_CONSTANT, a.matrix);
    for_rows<WIDE_ROWS_IN_FLIGHT, walk::up>(
        a.matrix,
        [&](uint32_t index) {
            return backward_packs{load_incoming(a.incoming, index), load_pack(a.input, index)};
        },
        [&](uint32_t index, const backward_packs &loaded) {
            values<T> g = open_incoming<T>(loaded.incoming);
            const values<T> x = open_pack<T>(loaded.input);
            FOR_LANES (T, lane) {
                g.at[lane] = g.at[lane] * gain.at[lane] +
                             ((x.at[lane] - mean.at[lane]) * slope.at[lane] + constant.at[lane]);
            }
            store_pack<T>(a.input_gradient, index, g);
        });
}
