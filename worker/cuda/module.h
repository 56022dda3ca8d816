/* module.h: the one symbol that the CUDA module exports. Needs no CUDA header. */
#pragma once
#include "worker/backend.h"

#define CUDA_MODULE_FILE "libbelfry-cuda.so"
#define CUDA_MODULE_SYMBOL "belfry_cuda_module"

struct cuda_module {
    const char *version; /* Belfry's. */
    size_t bytes;        /* Of this struct, as the module was compiled. */
    struct backend backend;
};
