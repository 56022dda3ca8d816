/* lanes.h: the widest vector of floats that this compilation may use. */
#pragma once
#include <immintrin.h>

#include "worker/cpu/simd/matrix.h"

#ifdef __AVX512F__
typedef __m512 lanes;
#define INTRINSIC(name) _mm512_##name
#define FOR_THIS_WIDTH(table) table##_avx512
#else
typedef __m256 lanes;
#define INTRINSIC(name) _mm256_##name
#define FOR_THIS_WIDTH(table) table##_avx2
#endif

enum { LANES = sizeof(lanes) / sizeof(float), PANEL_VECTORS = PANEL / LANES };

/* Called with constant sizes, so that loops unroll and arrays of vectors stay in registers. */
#define SPECIALIZED static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("GCC unroll 6") for (size_t i = 0; (i) < (count); (i)++)

SPECIALIZED lanes lanes_of(float value)
{
    return INTRINSIC(set1_ps)(value);
}

SPECIALIZED lanes lanes_load(const float *from)
{
    return INTRINSIC(loadu_ps)(from);
}

SPECIALIZED void lanes_store(float *to, lanes values)
{
    INTRINSIC(storeu_ps)(to, values);
}

/* base + factor * x, rounded once. */
SPECIALIZED lanes plus(lanes base, float factor, lanes x)
{
    return INTRINSIC(fmadd_ps)(lanes_of(factor), x, base);
}

SPECIALIZED lanes mask_of(bool keeps)
{
    return (lanes)INTRINSIC(set1_epi32)(-(int)keeps);
}

SPECIALIZED lanes masked(lanes values, lanes mask)
{
    return INTRINSIC(and_ps)(values, mask);
}
