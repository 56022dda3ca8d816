#include "feeder/image/resize_kernels.h"

#include "common/util.h"

enum { HALF = 1 << (WEIGHT_BITS - 1), BLOCK_BYTES = 32 };

static uint8_t to_level(int32_t sum)
{
    return (uint8_t)MIN_OF(MAX_OF(sum, 0) >> WEIGHT_BITS, 255);
}

static void across_portable(const struct taps *columns, struct pixels from, uint8_t *to, size_t to_stride)
{
    for (size_t y = 0; y < from.height; y++) {
        for (size_t x = 0; x < columns->count; x++) {
            const uint8_t *pixel = from.data + y * from.stride + (size_t)columns->starts[x] * IMAGE_CHANNELS;
            const int16_t *weights = columns->weights + x * columns->width;
            int32_t sums[IMAGE_CHANNELS] = {HALF, HALF, HALF};
            for (size_t t = 0; t < columns->width; t++)
                for (size_t c = 0; c < IMAGE_CHANNELS; c++)
                    sums[c] += weights[t] * pixel[t * IMAGE_CHANNELS + c];
            for (size_t c = 0; c < IMAGE_CHANNELS; c++)
                to[y * to_stride + x * IMAGE_CHANNELS + c] = to_level(sums[c]);
        }
    }
}

/* In blocks, so that the compiler can use whatever vectors the target has. */
static void down_portable(const int16_t *weights, size_t taps, const uint8_t *from, size_t stride,
                          uint8_t *to, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += BLOCK_BYTES) {
        int32_t sums[BLOCK_BYTES];
        for (size_t i = 0; i < BLOCK_BYTES; i++) sums[i] = HALF;
        for (size_t t = 0; t < taps; t++)
            for (size_t i = 0; i < BLOCK_BYTES; i++) sums[i] += weights[t] * from[t * stride + at + i];
        for (size_t i = 0; i < MIN_OF(BLOCK_BYTES, bytes - at); i++) to[at + i] = to_level(sums[i]);
    }
}

const struct resize_kernels portable_resize_kernels = {across_portable, down_portable};

#ifdef __x86_64__
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))

AVX2 static inline __m256i weight_pair(const int16_t *weights)
{
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

/* Adds four taps of two rows, one row in each half of the register. */
AVX2 static inline __m256i add_taps(__m256i sums, const uint8_t *low, const uint8_t *high, __m256i first_pair,
                                    __m256i second_pair)
{
    /* Widen two neighbouring pixels to R0 R1 G0 G1 B0 B1 0 0. */
    const __m256i first =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i second = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    __m256i pixels = _mm256_loadu2_m128i((const void *)high, (const void *)low);
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first), first_pair));
    return _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, second), second_pair));
}

AVX2 static inline __m256i narrow(__m256i a, __m256i b)
{
    return _mm256_packs_epi32(_mm256_srai_epi32(a, WEIGHT_BITS), _mm256_srai_epi32(b, WEIGHT_BITS));
}

static inline void store_pixel(uint8_t *to, int32_t rgb_and_spare)
{
    memcpy(to, &rgb_and_spare, sizeof rgb_and_spare);
}

AVX2 static inline __attribute__((always_inline)) void
across_four_rows(const struct taps *columns, size_t width, const uint8_t *const from[4], uint8_t *const to[4])
{
    const uint32_t *starts = columns->starts;
    const int16_t *weights = columns->weights;
    for (size_t x = 0, count = columns->count; x < count; x++) {
        __m256i even = _mm256_set1_epi32(HALF), odd = even;
        size_t at = (size_t)starts[x] * IMAGE_CHANNELS;
        for (size_t t = 0; t < width; t += COLUMN_TAP_GROUP) {
            __m256i first = weight_pair(weights), second = weight_pair(weights + 2);
            even = add_taps(even, from[0] + at, from[2] + at, first, second);
            odd = add_taps(odd, from[1] + at, from[3] + at, first, second);
            weights += COLUMN_TAP_GROUP;
            at += (size_t)COLUMN_TAP_GROUP * IMAGE_CHANNELS;
        }
        __m256i words = narrow(even, odd), levels = _mm256_packus_epi16(words, words);
        __m128i low = _mm256_castsi256_si128(levels), high = _mm256_extracti128_si256(levels, 1);
        store_pixel(to[0] + x * IMAGE_CHANNELS, _mm_cvtsi128_si32(low));
        store_pixel(to[1] + x * IMAGE_CHANNELS, _mm_extract_epi32(low, 1));
        store_pixel(to[2] + x * IMAGE_CHANNELS, _mm_cvtsi128_si32(high));
        store_pixel(to[3] + x * IMAGE_CHANNELS, _mm_extract_epi32(high, 1));
    }
}

AVX2 static void across_avx2(const struct taps *columns, struct pixels from, uint8_t *to, size_t to_stride)
{
    for (size_t y = 0; y < from.height; y += 4) {
        const uint8_t *sources[4];
        uint8_t *targets[4];
        for (size_t i = 0; i < 4; i++) {
            size_t row = MIN_OF(y + i, from.height - 1);
            sources[i] = from.data + row * from.stride;
            targets[i] = to + row * to_stride;
        }
        /* Most crops need one group of taps; with that a constant, the inner loop goes. */
        if (columns->width == COLUMN_TAP_GROUP)
            across_four_rows(columns, COLUMN_TAP_GROUP, sources, targets);
        else
            across_four_rows(columns, columns->width, sources, targets);
    }
}

AVX2 static void down_avx2(const int16_t *weights, size_t taps, const uint8_t *from, size_t stride,
                           uint8_t *to, size_t bytes)
{
    const __m256i zero = _mm256_setzero_si256();
    size_t at = 0;
    for (; at + BLOCK_BYTES <= bytes; at += BLOCK_BYTES) {
        __m256i a = _mm256_set1_epi32(HALF), b = a, c = a, d = a;
        for (size_t t = 0; t < taps; t += ROW_TAP_GROUP) {
            __m256i pair = weight_pair(weights + t);
            __m256i upper = _mm256_loadu_si256((const void *)(from + t * stride + at));
            __m256i lower = _mm256_loadu_si256((const void *)(from + (t + 1) * stride + at));
            __m256i left = _mm256_unpacklo_epi8(upper, lower), right = _mm256_unpackhi_epi8(upper, lower);
            a = _mm256_add_epi32(a, _mm256_madd_epi16(_mm256_unpacklo_epi8(left, zero), pair));
            b = _mm256_add_epi32(b, _mm256_madd_epi16(_mm256_unpackhi_epi8(left, zero), pair));
            c = _mm256_add_epi32(c, _mm256_madd_epi16(_mm256_unpacklo_epi8(right, zero), pair));
            d = _mm256_add_epi32(d, _mm256_madd_epi16(_mm256_unpackhi_epi8(right, zero), pair));
        }
        _mm256_storeu_si256((void *)(to + at), _mm256_packus_epi16(narrow(a, b), narrow(c, d)));
    }
    if (at < bytes) down_portable(weights, taps, from + at, stride, to + at, bytes - at);
}
#endif

const struct resize_kernels *best_resize_kernels(void)
{
#ifdef __x86_64__
    static const struct resize_kernels avx2_kernels = {across_avx2, down_avx2};
    if (__builtin_cpu_supports("avx2")) return &avx2_kernels;
#endif
    return &portable_resize_kernels;
}
