/* versions.c: what the loader asks of the driver and of cuDNN before it loads the module. */
#include <cuda.h>
#include <cudnn_graph.h>

#include "tests/gpu/stand_in/stand_in.h"

#ifndef USUAL_CUDNN
#define USUAL_CUDNN CUDNN_VERSION
#endif

CUresult cuInit(unsigned int Flags)
{
    if (Flags != 0) return CUDA_ERROR_INVALID_VALUE;
    return setting("STAND_IN_GPUS", 2) > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = (int)setting("STAND_IN_DRIVER", CUDA_VERSION);
    return CUDA_SUCCESS;
}

size_t cudnnGetVersion(void)
{
    return (size_t)setting("STAND_IN_CUDNN", USUAL_CUDNN);
}

size_t cudnnGetCudartVersion(void)
{
    return (size_t)setting("STAND_IN_CUDNN_CUDA", CUDA_VERSION);
}
