/* vec.h: the widest vector of floats that this compilation may use. */
#pragma once
#include <immintrin.h>
#include <stdint.h>

#include "worker/cpu/simd/matrix.h"

#ifdef __AVX512F__
typedef __m512 vec;
#define INTRINSIC(name) _mm512_##name
#define FOR_THIS_WIDTH(table) table##_avx512
#else
typedef __m256 vec;
#define INTRINSIC(name) _mm256_##name
#define FOR_THIS_WIDTH(table) table##_avx2
#endif

enum { LANES = sizeof(vec) / sizeof(float), PANEL_VECTORS = PANEL / LANES };

/* Called with constant sizes, so that loops unroll and arrays of vectors stay in registers. */
#define SPECIALIZED static inline __attribute__((always_inline))
#ifdef BELFRY_SANITIZED /* With a check at every access, the unrolled loops take minutes to compile. */
#define UNROLLED(i, count) _Pragma("GCC unroll 1") for (size_t i = 0; (i) < (count); (i)++)
#else
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (size_t i = 0; (i) < (count); (i)++)
#endif

SPECIALIZED vec vec_of(float value)
{
    return INTRINSIC(set1_ps)(value);
}

SPECIALIZED vec vec_load(const float *from)
{
    return INTRINSIC(loadu_ps)(from);
}

SPECIALIZED void vec_store(float *to, vec values)
{
    INTRINSIC(storeu_ps)(to, values);
}

/* base + factor * x, rounded once. */
SPECIALIZED vec plus(vec base, float factor, vec x)
{
    return INTRINSIC(fmadd_ps)(vec_of(factor), x, base);
}

SPECIALIZED vec vec_plus(vec base, vec factors, vec x)
{
    return INTRINSIC(fmadd_ps)(factors, x, base);
}

/* vec_plus, in the very register that holds `sum`. Left to itself, GCC moves a tile's sums about. */
SPECIALIZED vec add_product(vec sum, vec factors, vec x)
{
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(factors), "v"(x));
    return sum;
}

/* Hides where a pointer came from. Otherwise the compiler works out many addresses beforehand, each in a
 * register of its own, and runs out of them. */
SPECIALIZED float *opaque(const float *pointer)
{
    __asm__("" : "+r"(pointer));
    return (float *)pointer;
}

/* The address may lie outside any array, where pointer arithmetic must not go. */
SPECIALIZED const void *address(const float *base, size_t offset)
{
    return (const void *)((uintptr_t)base + offset * sizeof(float));
}

SPECIALIZED void prefetch(const float *base, size_t offset)
{
    __builtin_prefetch(address(base, offset));
}

/* Into the second-level cache. */
SPECIALIZED void prefetch_far(const float *base, size_t offset)
{
    __builtin_prefetch(address(base, offset), 0, 2);
}

/* Loads and stores that touch only some lanes. The others load as zeros. */
#ifdef __AVX512F__
typedef __mmask16 lane_mask;

SPECIALIZED lane_mask first_lanes(size_t count)
{
    return (lane_mask)((1U << count) - 1);
}

SPECIALIZED vec vec_load_some(const float *from, lane_mask lanes)
{
    return _mm512_maskz_loadu_ps(lanes, from);
}

SPECIALIZED void vec_store_some(float *to, vec values, lane_mask lanes)
{
    _mm512_mask_storeu_ps(to, lanes, values);
}
#else
typedef __m256i lane_mask;

SPECIALIZED lane_mask first_lanes(size_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

SPECIALIZED vec vec_load_some(const float *from, lane_mask lanes)
{
    return _mm256_maskload_ps(from, lanes);
}

/* A masked store is very slow on AMD's processors. */
SPECIALIZED void vec_store_some(float *to, vec values, lane_mask lanes)
{
    if (_mm256_movemask_epi8(lanes) == -1)
        vec_store(to, values);
    else
        _mm256_maskstore_ps(to, lanes, values);
}
#endif
