/* A grouped convolution as a few dense ones, each on a bundle: some whole groups that fill whole cache lines.
 * Narrow groups share a bundle, with zeros between them in the kernel. That wastes multiplications, but
 * far fewer than half-empty vectors do, or the generic code that oneDNN falls back on for them. */
#include "worker/cpu/convolution.h"

struct grouped_convolution {
    struct convolution base;
    struct convolution *dense;
    size_t bundles, bundle_groups;
    /* In floats of scratch memory, behind the dense one's own. */
    size_t x_offset, y_offset, dx_offset, kernel_offset;
};

/* 0 if no number of groups will do. */
static size_t groups_in_a_bundle(const struct convolution_shape *shape)
{
    size_t in = shape->in.channels / shape->groups, out = shape->out.channels / shape->groups;
    for (size_t count = 1; count <= LINE_FLOATS; count *= 2)
        if (shape->groups % count == 0 && count * in % LINE_FLOATS == 0 && count * out % LINE_FLOATS == 0)
            return count;
    return 0;
}

static bool suits(const struct convolution_shape *shape)
{
    return shape->groups > 1 && !convolution_is_depthwise(shape) && groups_in_a_bundle(shape) > 0;
}

static size_t dense_row_floats(const struct convolution_shape *dense)
{
    return (size_t)dense->in.channels * window_taps(dense->window);
}

static size_t aligned_floats(size_t count)
{
    return round_up(count, DEVICE_ALIGNMENT / sizeof(float));
}

static void *bundle_packed(const struct grouped_convolution *conv, void *packed, size_t bundle)
{
    return (char *)packed + bundle * (conv->base.packed_bytes / conv->bundles);
}

static bool prepare(struct convolution *base, struct error *err)
{
    struct grouped_convolution *conv = (struct grouped_convolution *)base;
    conv->bundle_groups = groups_in_a_bundle(&base->shape);
    conv->bundles = base->shape.groups / conv->bundle_groups;
    struct convolution_shape dense = base->shape;
    dense.groups = 1;
    dense.in.channels /= conv->bundles;
    dense.out.channels /= conv->bundles;
    conv->dense = convolution_create(base->device, &dense, err);
    if (!conv->dense) return false;
    conv->x_offset = aligned_floats(divide_up(conv->dense->scratch_bytes, sizeof(float)));
    conv->y_offset = conv->x_offset + aligned_floats(dense.images * shape_floats(dense.in));
    conv->dx_offset = conv->y_offset + aligned_floats(dense.images * shape_floats(dense.out));
    conv->kernel_offset = conv->dx_offset + (dense.input_gradient ? conv->y_offset - conv->x_offset : 0);
    base->scratch_bytes =
        sizeof(float) * (conv->kernel_offset + dense.out.channels * dense_row_floats(&dense));
    base->packed_bytes = conv->bundles * round_up(conv->dense->packed_bytes, DEVICE_ALIGNMENT);
    return true;
}

static void release(struct convolution *base)
{
    convolution_destroy(((struct grouped_convolution *)base)->dense);
}

/* Where the weights of a bundle's output channel lie in its dense kernel. */
static size_t diagonal_offset(const struct grouped_convolution *conv, size_t channel)
{
    const struct convolution_shape *dense = &conv->dense->shape;
    size_t group = channel * conv->bundle_groups / dense->out.channels;
    return channel * dense_row_floats(dense) + group * dense_row_floats(dense) / conv->bundle_groups;
}

static void load(const struct convolution *base, const float *oihw, void *packed, void *scratch)
{
    const struct grouped_convolution *conv = (const struct grouped_convolution *)base;
    const struct convolution_shape *dense = &conv->dense->shape;
    size_t row = dense_row_floats(dense) / conv->bundle_groups;
    float *kernel = (float *)scratch + conv->kernel_offset;
    memset(kernel, 0, dense->out.channels * dense_row_floats(dense) * sizeof *kernel);
    for (size_t bundle = 0; bundle < conv->bundles; bundle++) {
        for (size_t k = 0; k < dense->out.channels; k++, oihw += row)
            memcpy(kernel + diagonal_offset(conv, k), oihw, row * sizeof *kernel);
        conv->dense->method->load(conv->dense, kernel, bundle_packed(conv, packed, bundle), scratch);
    }
}

struct bundle_copy {
    struct shape shape; /* Of the bundle. */
    const float *from;
    float *to;
    size_t from_stride, to_stride;
};

static void copy_image(const void *job, size_t image, int thread)
{
    (void)thread;
    const struct bundle_copy copy = *(const struct bundle_copy *)job;
    for (size_t pixel = image * shape_pixels(copy.shape); pixel < (image + 1) * shape_pixels(copy.shape);
         pixel++)
        for (size_t c = 0; c < copy.shape.channels; c += LINE_FLOATS)
            memcpy(copy.to + pixel * copy.to_stride + c, copy.from + pixel * copy.from_stride + c,
                   LINE_FLOATS * sizeof(float));
}

static void gather(const struct grouped_convolution *conv, struct shape shape, size_t bundle,
                   const float *whole, float *part)
{
    struct bundle_copy copy = {shape, whole + bundle * shape.channels, part, conv->bundles * shape.channels,
                               shape.channels};
    team_run(conv->base.device->team, conv->base.shape.images, copy_image, &copy);
}

static void scatter(const struct grouped_convolution *conv, struct shape shape, size_t bundle,
                    const float *part, float *whole)
{
    struct bundle_copy copy = {shape, part, whole + bundle * shape.channels, shape.channels,
                               conv->bundles * shape.channels};
    team_run(conv->base.device->team, conv->base.shape.images, copy_image, &copy);
}

static void forward(const struct convolution *base, const struct convolution_data *data)
{
    const struct grouped_convolution *conv = (const struct grouped_convolution *)base;
    const struct convolution *dense = conv->dense;
    float *x = (float *)data->scratch + conv->x_offset, *y = (float *)data->scratch + conv->y_offset;
    for (size_t bundle = 0; bundle < conv->bundles; bundle++) {
        struct convolution_data part = {
            .x = x, .y = y, .packed = bundle_packed(conv, data->packed, bundle), .scratch = data->scratch};
        gather(conv, dense->shape.in, bundle, data->x, x);
        dense->method->forward(dense, &part);
        scatter(conv, dense->shape.out, bundle, y, data->y);
    }
}

static void backward(const struct convolution *base, const struct convolution_data *data)
{
    const struct grouped_convolution *conv = (const struct grouped_convolution *)base;
    const struct convolution *dense = conv->dense;
    float *x = (float *)data->scratch + conv->x_offset, *dy = (float *)data->scratch + conv->y_offset;
    float *dx = data->dx ? (float *)data->scratch + conv->dx_offset : NULL;
    float *dw = data->dw, *kernel = (float *)data->scratch + conv->kernel_offset;
    size_t row = dense_row_floats(&dense->shape) / conv->bundle_groups;
    for (size_t bundle = 0; bundle < conv->bundles; bundle++) {
        gather(conv, dense->shape.out, bundle, data->dy, dy);
        if (dw) gather(conv, dense->shape.in, bundle, data->x, x);
        dense->method->backward(
            dense, &(struct convolution_data){.x = x,
                                              .dy = dy,
                                              .dx = dx,
                                              .dw = dw ? kernel : NULL,
                                              .packed = bundle_packed(conv, data->packed, bundle),
                                              .scratch = data->scratch});
        for (size_t k = 0; dw && k < dense->shape.out.channels; k++, dw += row)
            memcpy(dw, kernel + diagonal_offset(conv, k), row * sizeof *dw);
        if (data->dx) scatter(conv, dense->shape.in, bundle, dx, data->dx);
    }
}

const struct convolution_method grouped_method = {
    sizeof(struct grouped_convolution), suits, prepare, release, load, forward, backward,
};
