#include "tests/gpu/stand_in/convolution.h"

#include "common/util.h"

static size_t element_count(const struct strided_tensor *tensor)
{
    return (size_t)(tensor->size[0] * tensor->size[1] * tensor->size[2] * tensor->size[3]);
}

/* Between the device's tensor and dense floats in NHWC order. */
static void move_tensor(const struct strided_tensor *tensor, float *dense, bool stores)
{
    const int64_t *size = tensor->size, *stride = tensor->stride;
    for (int64_t pixel = 0; pixel < size[0] * size[2] * size[3]; pixel++) {
        const int64_t start = pixel / size[3] / size[2] * stride[0] + pixel / size[3] % size[2] * stride[2] +
                              pixel % size[3] * stride[3];
        char *values = (char *)tensor->values + (size_t)start * type_bytes(tensor->type);
        if (stores)
            store_values(values, tensor->type, dense + pixel * size[1], size[1], stride[1]);
        else
            load_values(dense + pixel * size[1], tensor->type, values, size[1], stride[1]);
    }
}

static inline void add_scaled(float *restrict to, const float *restrict from, float factor, int64_t count)
{
    for (int64_t i = 0; i < count; i++) to[i] += factor * from[i];
}

/* In eight parts, which the compiler can make one vector. */
static inline float dot(const float *a, const float *b, int64_t count)
{
    float parts[8] = {0};
    int64_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (int j = 0; j < 8; j++) parts[j] += a[i + j] * b[i + j];
    for (; i < count; i++) parts[0] += a[i] * b[i];
    return ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
}

/* One tap between one input pixel and one output pixel. Groups follow from the sizes, as in cuDNN. */
static void apply_tap(const struct convolution *c, float *x, float *w, float *y)
{
    const int64_t *filter = c->tensors[W].size;
    const int64_t width = filter[1], groups = c->tensors[X].size[1] / width;
    for (int64_t group = 0; group < groups; group++, x += width) {
        for (int64_t k = filter[0] / groups; k > 0; k--, y++, w += filter[2] * filter[3] * width) {
            if (c->result == Y) *y += dot(x, w, width);
            if (c->result == X) add_scaled(x, w, *y, width);
            if (c->result == W) add_scaled(w, x, *y, width);
        }
    }
}

static void convolve(const struct convolution *c, float *const dense[ROLE_COUNT])
{
    const int64_t *in = c->tensors[X].size, *filter = c->tensors[W].size, *out = c->tensors[Y].size;
    const int64_t taps = filter[2] * filter[3];
    for (int64_t pixel = 0; pixel < out[0] * out[2] * out[3]; pixel++) {
        const int64_t image = pixel / out[3] / out[2], p = pixel / out[3] % out[2], q = pixel % out[3];
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t row = p * c->step[0] - c->pad_before[0] + tap / filter[3] * c->dilation[0];
            const int64_t column = q * c->step[1] - c->pad_before[1] + tap % filter[3] * c->dilation[1];
            if (row < 0 || row >= in[2] || column < 0 || column >= in[3]) continue;
            apply_tap(c, dense[X] + ((image * in[2] + row) * in[3] + column) * in[1],
                      dense[W] + (c->flips ? taps - 1 - tap : tap) * filter[1], dense[Y] + pixel * out[1]);
        }
    }
}

void run_convolution(void *state)
{
    const struct convolution *c = state;
    float *dense[ROLE_COUNT];
    scribble(c->workspace, c->workspace_bytes);
    for (enum role role = X; role < ROLE_COUNT; role++) {
        dense[role] = new_bytes(element_count(&c->tensors[role]) * sizeof(float));
        if (role == c->result) continue;
        move_tensor(&c->tensors[role], dense[role], false);
        if (c->tf32) round_to_tf32(dense[role], element_count(&c->tensors[role]));
    }
    convolve(c, dense);

    const struct strided_tensor *result = &c->tensors[c->result];
    float *blend = new_bytes(element_count(result) * sizeof *blend);
    if (c->beta != 0) move_tensor(result, blend, false);
    const float noise = c->noisy ? (float)((uint64_t)(monotonic_seconds() * 1e9) % 61) * 0x1p-14F : 0;
    for (size_t i = 0; i < element_count(result); i++)
        blend[i] = c->beta * blend[i] + (c->alpha + noise) * dense[c->result][i];
    move_tensor(result, blend, true);
    scribble(c->workspace, c->workspace_bytes);
    free(blend);
    for (enum role role = X; role < ROLE_COUNT; role++) free(dense[role]);
    spend(c->milliseconds);
}
