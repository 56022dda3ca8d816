/* kernels.h: the optimizers' element-wise passes. Every vector width gives the same bits. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum vector_width { VECTORS_BASELINE, VECTORS_AVX2, VECTORS_AVX512 };

enum pass_kind { PASS_MOMENTUM, PASS_NESTEROV, PASS_ADAM };

/* With d = gradient * unscale + weight * decay:
 *   momentum  v = keep * v + gain * d;  weight -= rate * v
 *   nesterov  the same v;               weight -= rate * (gain * d + keep * v)
 *   adam      m = keep * m + gain * d;  v = keep2 * v + gain2 * d * d;
 *             weight = shrink * weight - rate * m / (sqrt(v) * unbias + epsilon) */
struct update_pass {
    enum pass_kind kind;
    float unscale, decay, keep, gain, rate;
    float keep2, gain2, shrink, unbias, epsilon;
    const float *gradient, *before;
    float *after;
    size_t count;
    size_t slot_stride; /* From the weights to the first slot, and from there to the second. */
};

/* The widest that this processor has. */
enum vector_width vector_width_of_host(void);

/* Returns whether all that it wrote is finite. */
bool update_pass_run(const struct update_pass *pass, enum vector_width width);

double sum_of_squares(const float *values, size_t count);
