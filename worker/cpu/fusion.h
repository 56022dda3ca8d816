/* fusion.h: what a convolution does for the layers before and after it.
 *
 * Norms and gates wait for memory, not for arithmetic. So a convolution has its input computed a few pixels
 * at a time, straight into the cache, and hands its gradient back in the same way. The tensor between the two
 * layers then never exists, unless other layers need it too. Pixels are numbered through the whole tower.
 *
 * Max pooling does the same. A norm after a convolution delegates two of its four passes to it. The
 * convolution measures its output while that is in the cache, and finishes its output's gradient as it reads
 * it. */
#pragma once
#include "worker/cpu/device.h"

/* Backward cuts a tower into at most this many ranges of whole images. One thread walks each in order. */
enum { GRADIENT_RANGES = 8 };

struct fusion {
    /* Writes these pixels of the absorbed layer's output. */
    void (*compute)(const struct fusion *, size_t first, size_t pixels, float *to);
    /* The convolution has just written their gradient, at its place in `gradient`. */
    void (*take_back)(const struct fusion *, size_t first, size_t pixels);
    float *gradient;
    /* NULL, or the absorbed layer's whole output. Forward must fill it, and backward may read it. */
    float *kept;
    /* NULL, or a further tensor that this pass reads pixel by pixel, which is worth fetching early. */
    const float *addend;
};

/* The statistics of one run of the output's pixels. The shape alone decides the runs. */
struct moments {
    float pixels;
    float values[]; /* Each channel's mean, then each one's sum of squared distances from that mean. */
};

static inline size_t moments_bytes(size_t channels)
{
    return sizeof(struct moments) + 2 * channels * sizeof(float);
}

static inline struct moments *moments_of_run(void *all, size_t channels, size_t run)
{
    return (struct moments *)((float *)all + run * moments_bytes(channels) / sizeof(float));
}

/* The norm's backward leaves some g in place of the gradient, which is g * scale - (x - mean) * slope -
 * offset. */
struct unfinished_gradient {
    const float *g, *x;
    const float *mean, *scale, *slope, *offset; /* By channel. */
};

/* For a norm that delegates. NULL if it takes no statistics in this pass. */
void *norm_moments(const struct call *norm);
/* False if its backward finishes the gradient itself. */
bool norm_leaves_gradient(const struct call *norm, struct unfinished_gradient *gradient);

/* One pass of the layer that absorbs. The fusion is NULL if it has absorbed none. */
typedef void fused_pass(const struct call *, const struct fusion *);

/* Absorbs the layer before `op` if that is possible. `can_keep` says whether `op` can fill a fusion's `kept`.
 */
void fusion_absorb(struct op *op, bool can_keep, struct op_needs *needs);
void fusion_run(const struct call *call, bool backward, fused_pass *pass);

/* Each does one direction of an absorbed layer, and runs the absorbing layer's pass within it. */
void norm_around(const struct call *absorbed, bool backward, fused_pass *run, const struct call *absorber);
void gate_around(const struct call *absorbed, bool backward, fused_pass *run, const struct call *absorber);

/* With running statistics, a norm is only a scale and a shift. It then absorbs the convolution before it, and
 * is applied to that one's output while that is in the cache. */
void norm_after_convolution(const struct op *op, const struct operands *operands);
