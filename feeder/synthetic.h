/* synthetic.h: images that cost next to nothing: noise over a colour that gives the class away. */
#pragma once
#include "vision/data_info.h"

/* Returns the label. */
int32_t synthetic_image(uint64_t seed, enum split split, uint64_t index, uint32_t class_count, uint32_t side,
                        uint8_t *pixels);
