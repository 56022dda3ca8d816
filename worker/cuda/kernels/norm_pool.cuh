/* norm_pool.cuh: the stem's norm and ReLU together with its max pooling. The normalized values are never
 * stored. Only a window's winner gets a gradient, so forward keeps the winners' inputs, and backward takes
 * the norm's sums over those, a quarter of the tensor. */
#pragma once
#include "worker/cuda/kernels/norm.cuh"
#include "worker/cuda/kernels/window.cuh"

constexpr uint32_t NORM_POOL_TAPS = NORM_POOL_SIZE * NORM_POOL_SIZE;

struct window_packs {
    uint4 taps[NORM_POOL_TAPS];
    uint32_t inside; /* A bit for each tap that is not padding. */
};

DEVICE window_packs load_window(const norm_pool_args &a, uint32_t index)
{
    const place at = place_of(a.out, index);
    window_packs window;
    window.inside = 0;
    FOR_UNROLLED (tap, NORM_POOL_TAPS) {
        /* Both wrap around, and so are out of range, in the padding in front. */
        const uint32_t y = at.y * NORM_POOL_STRIDE + tap / NORM_POOL_SIZE - a.pad_before;
        const uint32_t x = at.x * NORM_POOL_STRIDE + tap % NORM_POOL_SIZE - a.pad_before;
        const bool inside = y < a.in.height.value && x < a.in.width.value;
        window.taps[tap] = load_optional(inside ? a.input : nullptr, index_at(a.in, at.image, y, x, at.pack));
        window.inside |= (inside ? 1U : 0U) << tap;
    }
    return window;
}

/* The input with the largest x * gain has the largest output, so only the winners go through the norm and
 * ReLU. That gives the same values and the same gradient. */
template <typename T> DEVICE void norm_pool(const norm_pool_args &a)
{
    if (my_column() >= a.matrix.packs) return;
    const affine_map<T> norm(a.affine, a.matrix);
    for_rows<1, walk::up>(
        a.matrix, [&](uint32_t index) { return load_window(a, index); },
        [&](uint32_t index, const window_packs &window) {
            values<T> best, best_input = {};
            uint32_t winner[LANES<T>] = {};
            FOR_LANES (T, lane) best.at[lane] = -INFINITY;
            FOR_UNROLLED (tap, NORM_POOL_TAPS) {
                if (!(window.inside >> tap & 1)) continue;
                const values<T> x = open_pack<T>(window.taps[tap]);
                FOR_LANES (T, lane) {
                    const float rank = x.at[lane] * norm.gain.at[lane];
                    const bool wins = beats(rank, best.at[lane]);
                    best.at[lane] = wins ? rank : best.at[lane];
                    best_input.at[lane] = wins ? x.at[lane] : best_input.at[lane];
                    winner[lane] = wins ? tap : winner[lane];
                }
            }
            write_epilogue<T>(a.epilogue, index, norm(best_input), {});
            if (!a.winners) return;
            store_winners<T>(a.winners, index, winner);
            store_pack<T>(a.winning_inputs, index, best_input);
        });
}

/* A pixel lies in up to two windows along each axis. */
constexpr uint32_t COVERING_WINDOWS = 4;

template <typename T> struct covering_packs {
    uint4 input, gradients[COVERING_WINDOWS]; /* Zeros for a window that does not exist. */
    winner_bytes<T> winners[COVERING_WINDOWS];
    uint32_t taps[COVERING_WINDOWS]; /* The pixel's place in each. */
};

template <typename T> DEVICE covering_packs<T> load_covering(const norm_pool_backward_args &a, uint32_t index)
{
    const place at = place_of(a.in, index);
    const uint32_t y = at.y + a.pad_before, x = at.x + a.pad_before;
    covering_packs<T> loaded = {load_pack(a.norm.input, index)};
    FOR_UNROLLED (i, COVERING_WINDOWS) {
        /* Before the first window, these wrap around and are out of range. */
        const uint32_t row = y / NORM_POOL_STRIDE - i / 2, column = x / NORM_POOL_STRIDE - i % 2;
        const uint32_t tap_y = y - row * NORM_POOL_STRIDE, tap_x = x - column * NORM_POOL_STRIDE;
        loaded.taps[i] = tap_y * NORM_POOL_SIZE + tap_x;
        if (row >= a.out.height.value || column >= a.out.width.value || max(tap_y, tap_x) >= NORM_POOL_SIZE)
            continue;
        const uint32_t from = index_at(a.out, at.image, row, column, at.pack);
        loaded.gradients[i] = load_pack(a.gradient, from);
        loaded.winners[i] = load_winners<T>(a.winners, from);
    }
    return loaded;
}

template <typename T> DEVICE void norm_pool_backward(const norm_pool_backward_args &a)
{
    if (my_column() >= a.matrix.packs) return;
    const gradient_map<T> back(a.norm, a.matrix);
    for_rows<WIDE_ROWS_IN_FLIGHT, walk::up>(
        a.matrix, [&](uint32_t index) { return load_covering<T>(a, index); },
        [&](uint32_t index, const covering_packs<T> &loaded) {
            values<T> g = {};
            FOR_UNROLLED (i, COVERING_WINDOWS)
                add_where_won<T>(g, open_pack<T>(loaded.gradients[i]), loaded.winners[i], loaded.taps[i]);
            store_pack<T>(a.norm.input_gradient, index, back(g, loaded.input));
        });
}
