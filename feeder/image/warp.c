/* The square is first copied with one vector for each pixel, and with its outermost pixels repeated all
 * around. So a filter mixes all channels at once, and need not look out for the edges. */
#include "feeder/image/warp.h"

#include "common/util.h"

typedef float floats __attribute__((vector_size(16)));
typedef int32_t integers __attribute__((vector_size(16)));

enum { BORDER = 2 };

static void copy_with_border(const struct canvas *canvas, floats *to)
{
    int side = (int)canvas->side;
    for (int y = -BORDER; y < side + BORDER; y++) {
        const uint8_t *row = canvas->pixels + (size_t)MIN_OF(MAX_OF(y, 0), side - 1) * side * IMAGE_CHANNELS;
        for (int x = -BORDER; x < side + BORDER; x++) {
            const uint8_t *pixel = row + (size_t)MIN_OF(MAX_OF(x, 0), side - 1) * IMAGE_CHANNELS;
            *to++ = __builtin_convertvector(((integers){pixel[0], pixel[1], pixel[2], 0}), floats);
        }
    }
}

/* Both filters give the colour at `right` and `down` of a pixel from the centre of the pixel `at`. */
static inline floats bilinear(const floats *at, size_t stride, float right, float down)
{
    floats upper = at[0] + (at[1] - at[0]) * right;
    floats lower = at[stride] + (at[stride + 1] - at[stride]) * right;
    return upper + (lower - upper) * down;
}

/* For the pixels at -1, 0, 1 and 2: Keys' cubic with a = -1. Pillow resizes with another, a = -0.5. */
static inline floats cubic_weights(float t)
{
    return (((floats){-1, 1, -1, 1} * t + (floats){2, -2, 1, -1}) * t + (floats){-1, 0, 1, 0}) * t +
           (floats){0, 1, 0, 0};
}

static inline floats weighted(const floats *four, floats weights)
{
    return (four[0] * weights[0] + four[1] * weights[1]) + (four[2] * weights[2] + four[3] * weights[3]);
}

static inline floats bicubic(const floats *at, size_t stride, float right, float down)
{
    floats across = cubic_weights(right), rows[4];
    for (size_t i = 0; i < 4; i++) rows[i] = weighted(at - stride - 1 + i * stride, across);
    return weighted(rows, cubic_weights(down));
}

/* Rounds down, as Pillow does. The margin keeps the errors of floats from darkening a flat area. */
static inline void store_levels(uint8_t *to, floats colour)
{
    integers levels = __builtin_convertvector(colour + 0x1p-10F, integers);
    levels = (levels & (levels > 0)) | (levels > 255);
    for (size_t c = 0; c < IMAGE_CHANNELS; c++) to[c] = (uint8_t)levels[c];
}

bool warp_apply(struct warp warp, const struct canvas *canvas, struct scratch *scratch, struct error *err)
{
    const struct canvas square = *canvas;
    size_t stride = (size_t)square.side + 2 * BORDER;
    floats *source = scratch_reserve(scratch, stride * stride * sizeof *source, err);
    if (!source) return false;
    copy_with_border(&square, source);
    uint8_t *to = square.pixels;
    for (uint32_t row = 0; row < square.side; row++) {
        for (uint32_t column = 0; column < square.side; column++, to += IMAGE_CHANNELS) {
            double x = warp.xx * (column + 0.5) + warp.xy * (row + 0.5) + warp.x0;
            double y = warp.yx * (column + 0.5) + warp.yy * (row + 0.5) + warp.y0;
            if (!(x >= 0 && x < square.side && y >= 0 && y < square.side)) {
                memcpy(to, square.fill, IMAGE_CHANNELS);
                continue;
            }
            x += BORDER - 0.5;
            y += BORDER - 0.5;
            int left = (int)x, top = (int)y;
            const floats *at = source + (size_t)top * stride + left;
            float right = (float)(x - left), down = (float)(y - top);
            store_levels(to, square.filter == INTERPOLATION_BICUBIC ? bicubic(at, stride, right, down)
                                                                    : bilinear(at, stride, right, down));
        }
    }
    return true;
}
