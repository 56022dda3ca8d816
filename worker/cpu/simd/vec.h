/* vec.h: the widest vector of floats that this compilation may use. */
#pragma once
#include <immintrin.h>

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
#define UNROLLED(i, count) _Pragma("GCC unroll 6") for (size_t i = 0; (i) < (count); (i)++)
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

SPECIALIZED vec mask_of(bool keeps)
{
    return (vec)INTRINSIC(set1_epi32)(-(int)keeps);
}

SPECIALIZED vec masked(vec values, vec mask)
{
    return INTRINSIC(and_ps)(values, mask);
}
