/* convolution.h: the arithmetic of one cuDNN operation. */
#pragma once
#include "tests/gpu/stand_in/stand_in.h"

enum role { X, W, Y, ROLE_COUNT };

struct strided_tensor {
    int64_t id, alignment, size[4], stride[4];
    cudaDataType type;
    void *values;
};

struct convolution {
    struct strided_tensor tensors[ROLE_COUNT];
    enum role result; /* Y going forward, else the tensor whose gradient is wanted. */
    int64_t step[2], pad_before[2], dilation[2];
    float alpha, beta;
    bool flips; /* CUDNN_CONVOLUTION, as opposed to cross-correlation. */
    bool tf32, noisy;
    float skew; /* Added to alpha, so that one engine's bits are not another's. */
    float milliseconds;
    void *workspace;
    size_t workspace_bytes;
};

/* Takes a struct convolution. */
void run_convolution(void *state);
