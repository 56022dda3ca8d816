#include "feeder/image/flatten.h"

#include <string.h>

#include "common/util.h"

static unsigned deep_sample(const uint8_t *samples, size_t index)
{
    uint16_t value = 0;
    memcpy(&value, samples + index * sizeof value, sizeof value);
    return value;
}

/* Sensors have 8, 10, 12, 14 or 16 bits. Steps of two bits give most images of one sensor the same scale. */
static unsigned bits_in_use(const uint8_t *samples, size_t pixels, size_t channels)
{
    unsigned used = 0, bits = 8;
    for (size_t i = 0; i < pixels; i++)
        for (size_t c = 0; c < IMAGE_CHANNELS; c++) used |= deep_sample(samples, i * channels + c);
    while (used >> bits) bits += 2;
    return bits;
}

static void reduce_to_8_bits(uint8_t *samples, size_t pixels, size_t channels, enum bit_depth depth)
{
    unsigned bits = depth == BIT_DEPTH_AUTO ? bits_in_use(samples, pixels, channels) : bit_depth_bits(depth);
    for (size_t i = 0; i < pixels; i++)
        for (size_t c = 0; c < channels; c++) {
            /* Alpha always has the full range. */
            unsigned value = deep_sample(samples, i * channels + c) >> (c < IMAGE_CHANNELS ? bits - 8 : 8);
            samples[i * channels + c] = (uint8_t)MIN_OF(value, 255);
        }
}

static void invert(uint8_t *samples, size_t pixels, size_t channels)
{
    for (size_t i = 0; i < pixels; i++)
        for (size_t c = 0; c < IMAGE_CHANNELS; c++) samples[i * channels + c] ^= 0xff;
}

static void remove_alpha(uint8_t *samples, size_t pixels, bool premultiplied, enum transparency transparency)
{
    unsigned background = transparency_background(transparency);
    for (size_t i = 0; i < pixels; i++) {
        uint8_t pixel[IMAGE_CHANNELS + 1];
        memcpy(pixel, samples + i * sizeof pixel, sizeof pixel);
        unsigned alpha = transparency == TRANSPARENCY_IGNORE ? 255 : pixel[IMAGE_CHANNELS];
        uint8_t *to = samples + i * IMAGE_CHANNELS;
        memcpy(to, pixel, sizeof pixel); /* The next pixel overwrites the fourth byte. */
        if (alpha == 255) continue;
        unsigned weight = premultiplied ? 255 : alpha, behind = background * (255 - alpha);
        for (size_t c = 0; c < IMAGE_CHANNELS; c++)
            to[c] = (uint8_t)MIN_OF((pixel[c] * weight + behind + 127) / 255, 255);
    }
}

void flatten(uint8_t *samples, const struct image_header *header, enum transparency transparency,
             enum bit_depth bit_depth)
{
    size_t pixels = (size_t)header->width * header->height;
    if (header->deep) reduce_to_8_bits(samples, pixels, header_channels(header), bit_depth);
    if (header->negative) invert(samples, pixels, header_channels(header));
    if (header->alpha != ALPHA_NONE)
        remove_alpha(samples, pixels, header->alpha == ALPHA_PREMULTIPLIED, transparency);
}
