/* input.cuh: from uint8 pixels to the first convolution's input. */
#pragma once
#include "worker/cuda/kernels/places.cuh"

/* Writes three channels to `to`. */
DEVICE void normalize_pixel(const input_args &a, uint32_t image, uint32_t pixel, float *to)
{
    const uint8_t *own = a.pixels + (image * a.image_pixels + pixel) * 3;
    const uint8_t *partner = a.pixels + ((a.images - 1 - image) * a.image_pixels + pixel) * 3;
    const float share = a.mix ? a.mix[image] : 1.0F;
    FOR_UNROLLED (channel, 3) {
        float level = own[channel];
        if (share != 1) level = share * level + (1 - share) * partner[channel];
        to[channel] = (level * (1.0F / 255) - a.mean[channel]) * a.inverse_std[channel];
    }
}

/* One pack for each pixel: three channels and padding, which lets the first convolution use tensor cores. */
template <typename T> DEVICE void input_prepare(const input_args &a)
{
    const uint32_t pixel = thread_number();
    if (pixel >= a.images * a.image_pixels) return;
    values<T> result = {};
    normalize_pixel(a, pixel / a.image_pixels, pixel % a.image_pixels, result.at);
    store_pack<T>(a.output, pixel, result);
}

/* A thread for each pack of the result, which holds one or two of the image's pixels. */
template <typename T> DEVICE void fold_input(const fold_input_args &a)
{
    constexpr uint32_t pixels_in_pack = LANES<T> / FOLDED_PIXEL_CHANNELS;
    const uint32_t index = thread_number();
    const place at = place_of(a.folded, index);
    if (at.image >= a.input.images) return;
    values<T> result = {};
    FOR_UNROLLED (i, pixels_in_pack) {
        const uint32_t corner = at.pack * pixels_in_pack + i;
        /* Both wrap around, and so are out of range, in the padding in front. */
        const uint32_t y = 2 * at.y + corner / 2 - a.pad_before, x = 2 * at.x + corner % 2 - a.pad_before;
        if (y < a.height && x < a.width)
            normalize_pixel(a.input, at.image, y * a.width + x, result.at + i * FOLDED_PIXEL_CHANNELS);
    }
    store_pack<T>(a.input.output, index, result);
}
