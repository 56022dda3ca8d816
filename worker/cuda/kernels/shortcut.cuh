/* shortcut.cuh: a block's last norm together with the norm of its shortcut. The shortcut's normalized values
 * are never stored, and both norms take their gradients from one reading. */
#pragma once
#include "worker/cuda/kernels/norm.cuh"

template <typename T> DEVICE void shortcut_apply(const shortcut_apply_args &a)
{
    if (my_column() >= a.main.matrix.packs) return;
    const affine_map<T> shortcut(a.shortcut_affine, a.main.matrix);
    apply_affine<T>(a.main, [&](uint4 pack) { return shortcut(open_pack<T>(pack)); });
}

/* As gradient_sums, for both norms. They share the sum of g. */
template <typename T> DEVICE void shortcut_sums(const gradient_sums_args &a)
{
    struct loaded_packs {
        backward_packs main;
        uint4 shortcut;
    };
    values<T> sums[3] = {};
    if (my_column() < a.matrix.packs) {
        const values<T> mean = load_own<T>(a.affine, AFFINE_VECTORS, AFFINE_MEAN, a.matrix);
        const values<T> shortcut_mean = load_own<T>(a.shortcut_affine, AFFINE_VECTORS, AFFINE_MEAN, a.matrix);
        for_rows<WIDE_ROWS_IN_FLIGHT, walk::down>(
            a.matrix,
            [&](uint32_t index) {
                return loaded_packs{load_for_sums(a, index), load_pack(a.shortcut_input, index)};
            },
            [&](uint32_t index, const loaded_packs &loaded) {
                const values<T> g = open_incoming<T>(loaded.main.incoming);
                FOR_LANES (T, lane) sums[0].at[lane] += g.at[lane];
                add_products<T>(sums[1], g, loaded.main.input, mean);
                add_products<T>(sums[2], g, loaded.shortcut, shortcut_mean);
                store_pack<T>(a.passed, index, g);
            });
    }
    sum_columns<T>(sums, a.matrix.packs, [&](uint32_t which, uint32_t channel, float sum) {
        const uint32_t index = partial_index(a.partials, which > 0, channel);
        if (which != 2) a.partials.sums[index] = sum;
        if (which != 1) a.shortcut_sums[index] = sum;
    });
}

template <typename T> DEVICE void shortcut_backward(const shortcut_backward_args &a)
{
    struct loaded_packs {
        uint4 gradient, main, shortcut;
    };
    if (my_column() >= a.matrix.packs) return;
    const gradient_map<T> main(a.main, a.matrix), shortcut(a.shortcut, a.matrix);
    for_rows<WIDE_ROWS_IN_FLIGHT, walk::up>(
        a.matrix,
        [&](uint32_t index) {
            return loaded_packs{load_pack(a.gradient, index), load_pack(a.main.input, index),
                                load_pack(a.shortcut.input, index)};
        },
        [&](uint32_t index, const loaded_packs &loaded) {
            const values<T> g = open_pack<T>(loaded.gradient);
            if (a.main.input_gradient) store_pack<T>(a.main.input_gradient, index, main(g, loaded.main));
            if (a.shortcut.input_gradient)
                store_pack<T>(a.shortcut.input_gradient, index, shortcut(g, loaded.shortcut));
        });
}
