/* Any convolution, by oneDNN. The tower is cut into equal runs of images, so that helpers can share it. */
#include "worker/cpu/onednn.h"

enum {
    MAX_RUNS = 8,
    LEAST_RUN_PIXELS = 768, /* Each run reads the whole kernel and writes a whole gradient of it. */
};

struct onednn_convolution {
    struct convolution base;
    struct convolution_shape run; /* With one run's images. */
    size_t runs;
    struct primitive *passes[PASS_COUNT], *reorders[PASS_COUNT]; /* NULL where not needed. */
    size_t kernel_bytes[PASS_COUNT];
    size_t thread_bytes; /* Scratch memory holds these for each thread, then each run's kernel gradient. */
};

struct job {
    const struct onednn_convolution *conv;
    const struct convolution_data *data;
    enum convolution_pass first_pass;
};

static size_t count_runs(const struct convolution_shape *shape)
{
    size_t runs = MIN_OF(shape->images * shape_pixels(shape->out) / LEAST_RUN_PIXELS, MAX_RUNS);
    while (runs > 1 && shape->images % runs != 0) runs--;
    return MAX_OF(runs, 1);
}

static bool prepare_pass(struct onednn_convolution *conv, enum convolution_pass pass, struct error *err)
{
    struct device *device = conv->base.device;
    conv->passes[pass] = onednn_convolution(device, &conv->run, pass, err);
    if (!conv->passes[pass]) return false;
    conv->reorders[pass] =
        onednn_reorder(device, &conv->run, conv->passes[pass], pass == PASS_KERNEL_GRADIENT, err);
    if (!conv->reorders[pass]) return false;
    conv->kernel_bytes[pass] = round_up(onednn_kernel_bytes(conv->passes[pass]), DEVICE_ALIGNMENT);
    size_t scratch =
        MAX_OF(onednn_scratch_bytes(conv->passes[pass]), onednn_scratch_bytes(conv->reorders[pass]));
    conv->thread_bytes = MAX_OF(conv->thread_bytes, round_up(scratch, DEVICE_ALIGNMENT));
    return true;
}

static bool prepare(struct convolution *base, struct error *err)
{
    struct onednn_convolution *conv = (struct onednn_convolution *)base;
    conv->runs = count_runs(&base->shape);
    conv->run = base->shape;
    conv->run.images /= conv->runs;
    if (!prepare_pass(conv, PASS_FORWARD, err)) return false;
    if (base->shape.input_gradient && !prepare_pass(conv, PASS_INPUT_GRADIENT, err)) return false;
    if (base->shape.kernel_gradient && !prepare_pass(conv, PASS_KERNEL_GRADIENT, err)) return false;
    base->packed_bytes = conv->kernel_bytes[PASS_FORWARD] + conv->kernel_bytes[PASS_INPUT_GRADIENT];
    base->scratch_bytes = base->device->thread_count * conv->thread_bytes +
                          conv->runs * conv->kernel_bytes[PASS_KERNEL_GRADIENT];
    return true;
}

static void release(struct convolution *base)
{
    struct onednn_convolution *conv = (struct onednn_convolution *)base;
    for (int pass = 0; pass < PASS_COUNT; pass++) {
        onednn_destroy(conv->passes[pass]);
        onednn_destroy(conv->reorders[pass]);
    }
}

static void *packed_kernel(const struct onednn_convolution *conv, void *packed, enum convolution_pass pass)
{
    return (char *)packed + (pass == PASS_FORWARD ? 0 : conv->kernel_bytes[PASS_FORWARD]);
}

static float *run_gradient(const struct onednn_convolution *conv, void *scratch, size_t run)
{
    size_t offset =
        conv->base.device->thread_count * conv->thread_bytes + run * conv->kernel_bytes[PASS_KERNEL_GRADIENT];
    return (float *)scratch + offset / sizeof(float);
}

static void load(const struct convolution *base, const float *oihw, void *packed, void *scratch)
{
    const struct onednn_convolution *conv = (const struct onednn_convolution *)base;
    for (enum convolution_pass pass = PASS_FORWARD; pass <= PASS_INPUT_GRADIENT; pass++)
        if (conv->passes[pass])
            onednn_run(conv->reorders[pass], 0, (const void *[]){oihw, packed_kernel(conv, packed, pass)},
                       scratch);
}

static void run_piece(const void *argument, size_t piece, int thread)
{
    const struct job *job = argument;
    const struct onednn_convolution *conv = job->conv;
    const struct convolution_data *data = job->data;
    enum convolution_pass pass = job->first_pass + piece / conv->runs;
    size_t run = piece % conv->runs;
    const float *x = pass == PASS_INPUT_GRADIENT ? data->dx : data->x;
    const float *y = pass == PASS_FORWARD ? data->y : data->dy;
    const void *operands[] = {
        x + run * conv->run.images * shape_floats(conv->run.in),
        pass == PASS_KERNEL_GRADIENT ? run_gradient(conv, data->scratch, run)
                                     : packed_kernel(conv, data->packed, pass),
        y + run * conv->run.images * shape_floats(conv->run.out),
    };
    onednn_run(conv->passes[pass], thread, operands,
               data->scratch ? (char *)data->scratch + (size_t)thread * conv->thread_bytes : NULL);
}

static void forward(const struct convolution *base, const struct convolution_data *data)
{
    const struct onednn_convolution *conv = (const struct onednn_convolution *)base;
    team_run(base->device->team, conv->runs, run_piece, &(struct job){conv, data, PASS_FORWARD});
}

static void backward(const struct convolution *base, const struct convolution_data *data)
{
    const struct onednn_convolution *conv = (const struct onednn_convolution *)base;
    size_t passes = (data->dx != NULL) + (data->dw != NULL);
    struct job job = {conv, data, data->dx ? PASS_INPUT_GRADIENT : PASS_KERNEL_GRADIENT};
    team_run(base->device->team, passes * conv->runs, run_piece, &job);
    if (!data->dw) return;
    float *sum = run_gradient(conv, data->scratch, 0);
    size_t count = onednn_kernel_bytes(conv->passes[PASS_KERNEL_GRADIENT]) / sizeof(float);
    for (size_t run = 1; run < conv->runs; run++)
        cpu_add(base->device, sum, sum, run_gradient(conv, data->scratch, run), count);
    onednn_run(conv->reorders[PASS_KERNEL_GRADIENT], 0, (const void *[]){data->dw, sum}, data->scratch);
}

const struct convolution_method onednn_method = {
    sizeof(struct onednn_convolution), NULL, prepare, release, load, forward, backward,
};
