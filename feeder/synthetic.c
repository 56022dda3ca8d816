#include "feeder/synthetic.h"

#include <string.h>

#include "common/random.h"

enum { WORD_BYTES = 8, BLOCK_BYTES = IMAGE_CHANNELS * WORD_BYTES };

int32_t synthetic_image(uint64_t seed, enum split split, uint64_t index, uint32_t class_count, uint32_t side,
                        uint8_t *pixels)
{
    /* Noise and colour each take seven bits, so that eight levels are added at once without a carry. */
    const uint64_t low_bits = 0x7f7f7f7f7f7f7f7fU;
    uint64_t label = index % class_count, colour = random_at(0, label), tint[IMAGE_CHANNELS];
    for (size_t i = 0; i < BLOCK_BYTES; i++)
        ((uint8_t *)tint)[i] = (colour >> (8 * (i % IMAGE_CHANNELS))) & 0x7f;

    struct random noise = random_stream(seed, RANDOM_SYNTHETIC, split, index);
    size_t bytes = (size_t)side * side * IMAGE_CHANNELS;
    for (size_t at = 0; at < bytes; at += BLOCK_BYTES) {
        uint64_t block[IMAGE_CHANNELS];
        for (size_t i = 0; i < IMAGE_CHANNELS; i++) block[i] = (random_bits(&noise) & low_bits) + tint[i];
        if (bytes - at >= BLOCK_BYTES)
            memcpy(pixels + at, block, BLOCK_BYTES);
        else
            memcpy(pixels + at, block, bytes - at);
    }
    return (int32_t)label;
}
