/* layout.h: how a precision stores its activations. */
#pragma once
#include "common/settings/training.h"
#include "common/util.h"
#include "worker/cuda/kernels.h"

static inline enum element element_of(enum precision precision)
{
    if (precision == PRECISION_BF16) return ELEMENT_BF16;
    return precision == PRECISION_FP16 ? ELEMENT_FP16 : ELEMENT_FP32;
}

static inline uint32_t element_bytes(enum element element)
{
    return element == ELEMENT_FP32 ? sizeof(float) : sizeof(uint16_t);
}

static inline uint32_t element_lanes(enum element element)
{
    return PACK_BYTES / element_bytes(element);
}

static inline uint32_t padded_channels(enum element element, uint32_t channels)
{
    return (uint32_t)round_up(channels, element_lanes(element));
}
