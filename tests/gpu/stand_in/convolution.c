#include "tests/gpu/stand_in/convolution.h"

#include <math.h>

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

/* Element (i, j) lies at values[i * row_step + j * column_step]. */
struct view {
    const float *values;
    int64_t row_step, column_step;
};

enum { TILE_ROWS = 4, VECTOR_FLOATS = 8, TILE_VECTORS = 2, BLOCK_PIXELS = 64 };
typedef float vector __attribute__((vector_size(VECTOR_FLOATS * sizeof(float)), aligned(sizeof(float))));

__attribute__((target_clones("avx2", "default"))) static void
multiply_tile(int64_t depth, struct view a, const float *b, int64_t b_step, float *c, int64_t c_step)
{
    vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    for (int64_t l = 0; l < depth; l++)
        for (int r = 0; r < TILE_ROWS; r++)
            for (int v = 0; v < TILE_VECTORS; v++)
                sums[r][v] +=
                    a.values[r * a.row_step + l * a.column_step] * ((const vector *)(b + l * b_step))[v];
    for (int r = 0; r < TILE_ROWS; r++)
        for (int v = 0; v < TILE_VECTORS; v++) ((vector *)(c + r * c_step))[v] += sums[r][v];
}

/* c += a b, where the rows of b and c are dense. Tiles and their edges add in the same order. */
static void multiply(int64_t rows, int64_t columns, int64_t depth, struct view a, const float *b,
                     int64_t b_step, float *c, int64_t c_step)
{
    const int64_t tile_columns = (int64_t)TILE_VECTORS * VECTOR_FLOATS;
    const int64_t tiled_rows = rows - rows % TILE_ROWS, tiled_columns = columns - columns % tile_columns;
    for (int64_t j = 0; j < tiled_columns; j += tile_columns)
        for (int64_t i = 0; i < tiled_rows; i += TILE_ROWS)
            multiply_tile(depth, (struct view){a.values + i * a.row_step, a.row_step, a.column_step}, b + j,
                          b_step, c + i * c_step + j, c_step);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = i < tiled_rows ? tiled_columns : 0; j < columns; j++) {
            float sum = 0;
            for (int64_t l = 0; l < depth; l++)
                sum += a.values[i * a.row_step + l * a.column_step] * b[l * b_step + j];
            c[i * c_step + j] += sum;
        }
    }
}

/* Between one group's channels of x and a row of `windows` for each of some output pixels. */
static void move_windows(const struct convolution *c, float *x, int64_t first, int64_t count, float *windows,
                         bool adds_to_x)
{
    const int64_t *in = c->tensors[X].size, *filter = c->tensors[W].size, *out = c->tensors[Y].size;
    const int64_t taps = filter[2] * filter[3], width = filter[1];
    for (int64_t pixel = first; pixel < first + count; pixel++, windows += taps * width) {
        const int64_t image = pixel / out[3] / out[2], p = pixel / out[3] % out[2], q = pixel % out[3];
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t row = p * c->step[0] - c->pad_before[0] + tap / filter[3] * c->dilation[0];
            const int64_t column = q * c->step[1] - c->pad_before[1] + tap % filter[3] * c->dilation[1];
            if (row < 0 || row >= in[2] || column < 0 || column >= in[3]) continue;
            float *there = x + ((image * in[2] + row) * in[3] + column) * in[1];
            float *here = windows + (c->flips ? taps - 1 - tap : tap) * width;
            if (adds_to_x)
                for (int64_t i = 0; i < width; i++) there[i] += here[i];
            else
                memcpy(here, there, (size_t)width * sizeof *here);
        }
    }
}

/* Each pointer is to the group's first channel or filter. */
static void convolve_group(const struct convolution *c, int64_t outputs, float *x, float *w, float *y)
{
    const int64_t *filter = c->tensors[W].size, *out = c->tensors[Y].size;
    const int64_t length = filter[1] * filter[2] * filter[3], pixels = out[0] * out[2] * out[3];
    const size_t window_bytes = BLOCK_PIXELS * (size_t)length * sizeof(float);
    float *windows = new_bytes(window_bytes), *turned = new_bytes((size_t)(length * outputs) * sizeof(float));
    for (int64_t k = 0; c->result == Y && k < outputs; k++)
        for (int64_t i = 0; i < length; i++) turned[i * outputs + k] = w[k * length + i];
    for (int64_t first = 0; first < pixels; first += BLOCK_PIXELS, y += BLOCK_PIXELS * out[1]) {
        const int64_t count = MIN_OF(BLOCK_PIXELS, pixels - first);
        memset(windows, 0, window_bytes);
        if (c->result == X)
            multiply(count, length, outputs, (struct view){y, out[1], 1}, w, length, windows, length);
        move_windows(c, x, first, count, windows, c->result == X);
        if (c->result == Y)
            multiply(count, outputs, length, (struct view){windows, length, 1}, turned, outputs, y, out[1]);
        if (c->result == W)
            multiply(outputs, length, count, (struct view){y, 1, out[1]}, windows, length, w, length);
    }
    free(windows);
    free(turned);
}

/* Spares warm-ups and counts of bytes the arithmetic. NaN from memory that nothing has written still spreads.
 */
static bool result_is_zero(const struct convolution *c, float *const dense[ROLE_COUNT])
{
    bool zero = false, finite = true;
    for (enum role role = X; role < ROLE_COUNT; role++) {
        if (role == c->result) continue;
        size_t nonzero = 0, not_finite = 0;
        for (size_t i = 0; i < element_count(&c->tensors[role]); i++) {
            nonzero += dense[role][i] != 0;
            not_finite += !isfinite(dense[role][i]);
        }
        zero |= nonzero == 0;
        finite &= not_finite == 0;
    }
    return zero && finite;
}

/* Groups follow from the sizes, as in cuDNN. */
static void convolve(const struct convolution *c, float *const dense[ROLE_COUNT])
{
    const int64_t *filter = c->tensors[W].size;
    const int64_t groups = c->tensors[X].size[1] / filter[1], outputs = filter[0] / groups;
    for (int64_t group = 0; group < groups; group++)
        convolve_group(c, outputs, dense[X] + group * filter[1],
                       dense[W] + group * outputs * filter[1] * filter[2] * filter[3],
                       dense[Y] + group * outputs);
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
    if (!result_is_zero(c, dense)) convolve(c, dense);

    const struct strided_tensor *result = &c->tensors[c->result];
    float *blend = new_bytes(element_count(result) * sizeof *blend);
    if (c->beta != 0) move_tensor(result, blend, false);
    const float noise = c->noisy ? (float)((uint64_t)(monotonic_seconds() * 1e9) % 61) * 0x1p-14F : c->skew;
    for (size_t i = 0; i < element_count(result); i++)
        blend[i] = c->beta * blend[i] + (c->alpha + noise) * dense[c->result][i];
    move_tensor(result, blend, true);
    scribble(c->workspace, c->workspace_bytes);
    free(blend);
    for (enum role role = X; role < ROLE_COUNT; role++) free(dense[role]);
    spend(c->milliseconds);
}
