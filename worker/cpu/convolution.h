/* convolution.h: one convolution, computed by whichever method suits its shape and the processor. */
#pragma once
#include "worker/cpu/fusion.h"

struct convolution_shape {
    size_t images;
    struct shape in, out;
    struct window window;
    uint32_t groups;
    bool input_gradient, kernel_gradient; /* Which of them backward may be asked for. */
};

static inline bool convolution_is_depthwise(const struct convolution_shape *shape)
{
    return shape->groups > 1 && shape->groups == shape->in.channels && shape->groups == shape->out.channels;
}

struct convolution_data {
    const float *x, *dy;
    float *y;
    float *dx, *dw; /* NULL where not wanted. dw is OIHW. */
    void *packed, *scratch;
    const struct fusion *fusion; /* If set, x is the input of the absorbed layer. */
    const struct fusion *then;   /* If set, forward has it compute each part of y again, in place. */
    void *moments;               /* If set, forward fills in those of each run. */
    const struct unfinished_gradient *unfinished; /* If set, it stands for dy. */
};

/* The first member of each method's own structure. */
struct convolution {
    const struct convolution_method *method;
    struct device *device;
    struct convolution_shape shape;
    size_t packed_bytes, scratch_bytes;
    /* What the method can do for its neighbours. */
    bool fuses;                 /* It takes a fusion... */
    bool keeps_input;           /* ...even one with `kept`. */
    bool finishes_output;       /* It takes `then`. */
    size_t runs;                /* Unless this is 0, it does what a norm delegates, with so many moments. */
    const struct op *delegator; /* May be NULL. */
};

struct convolution_method {
    size_t size; /* Of the method's own structure, which arrives zeroed but for its first member. */
    bool (*suits)(const struct convolution_shape *); /* NULL: any. */
    /* Sets packed_bytes and scratch_bytes. */
    bool (*prepare)(struct convolution *, struct error *);
    void (*release)(struct convolution *); /* May be NULL. Also called after a failed prepare. */
    void (*load)(const struct convolution *, const float *oihw, void *packed, void *scratch);
    void (*forward)(const struct convolution *, const struct convolution_data *);
    void (*backward)(const struct convolution *, const struct convolution_data *);
};

extern const struct convolution_method onednn_method, grouped_method;
/* These need AVX2 and FMA. */
extern const struct convolution_method winograd_method, direct_method, depthwise_method, one_by_one_method,
    whole_image_method;

struct convolution *convolution_create(struct device *device, const struct convolution_shape *shape,
                                       struct error *err);
void convolution_destroy(struct convolution *convolution); /* Accepts NULL. */
