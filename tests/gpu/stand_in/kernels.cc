/* kernels.cc: the product's kernel sources, compiled for the host after the few words of CUDA that they use.
 */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <vector_functions.h>

extern "C" {
#include "tests/gpu/stand_in/blocks.h"
/* Constant for each thread, and so not worth watching. */
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
}

#undef __launch_bounds__
/* With nothing left to call, local values need no watching either. */
#define __launch_bounds__(threads, blocks) __attribute__((flatten))
#define __syncthreads stand_in_barrier
#define __shfl_xor_sync stand_in_shuffle_xor

static inline float __uint_as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

static inline uint32_t __float_as_uint(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

static inline uint32_t min(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t max(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

#include "worker/cuda/kernels/entries.cu"

#define HOST_KERNEL(symbol, arguments)                                                                       \
    {#symbol, [](const void *a) { symbol(*static_cast<const arguments *>(a)); }, sizeof(arguments),          \
     BLOCK_THREADS},
#define FLOAT_HOST_KERNEL(name, arguments) HOST_KERNEL(name##_fp32, arguments)
#define TYPED_HOST_KERNELS(name, arguments)                                                                  \
    HOST_KERNEL(name##_fp32, arguments)                                                                      \
    HOST_KERNEL(name##_bf16, arguments) HOST_KERNEL(name##_fp16, arguments)

constexpr host_kernel host_kernels[] = {TYPED_KERNELS(TYPED_HOST_KERNELS) FUSED_KERNELS(TYPED_HOST_KERNELS)
                                            FLOAT_KERNELS(FLOAT_HOST_KERNEL){}};
