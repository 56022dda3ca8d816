/* pixels.h: a borrowed rectangle of RGB bytes, readable for SLACK_BYTES past its last pixel. */
#pragma once
#include "feeder/scratch.h"
#include "vision/data_info.h"

struct rect {
    uint32_t x, y, width, height;
};

struct pixels {
    const uint8_t *data;
    size_t stride;
    uint32_t width, height;
};

static inline struct pixels pixels_packed(const uint8_t *data, uint32_t width, uint32_t height)
{
    return (struct pixels){data, (size_t)width * IMAGE_CHANNELS, width, height};
}

static inline struct pixels pixels_within(struct pixels whole, struct rect part)
{
    return (struct pixels){whole.data + part.y * whole.stride + (size_t)part.x * IMAGE_CHANNELS, whole.stride,
                           part.width, part.height};
}
