/* flatten.h: decoded samples, which may have alpha or 16 bits, as 8-bit RGB. */
#pragma once
#include "feeder/image/codec.h"
#include "vision/options/data.h"

/* In place. The result is packed, and begins where `samples` does. */
void flatten(uint8_t *samples, const struct image_header *header, enum transparency transparency,
             enum bit_depth bit_depth);
