/* cublas.c: cublasGemmEx, column-major, from the arguments that it is really given. */
#include <cublas_v2.h>

#include "common/util.h"
#include "tests/gpu/stand_in/stand_in.h"

enum { WORKSPACE_ALIGNMENT = 256, WORKSPACE_USED = 1024 };

struct cublasContext {
    int gpu;
    cudaStream_t stream;
    void *workspace;
    cublasMath_t math;
    bool has_run;
};

struct operand {
    void *values;
    cudaDataType type;
    int stride;
    bool transposed;
};

struct product {
    int m, n, k;
    struct operand a, b, c;
    float alpha, beta;
    bool tf32;
    void *workspace;
};

/* `count` runs of `depth` values. `across` if the runs go across the operand's columns. */
static float *load_runs(const struct product *p, const struct operand *operand, int count, bool across)
{
    float *runs = new_bytes((size_t)count * p->k * sizeof *runs);
    for (int64_t i = 0; i < count; i++) {
        const char *first =
            (char *)operand->values + (size_t)(across ? i : i * operand->stride) * type_bytes(operand->type);
        load_values(runs + i * p->k, operand->type, first, p->k, across ? operand->stride : 1);
    }
    if (p->tf32) round_to_tf32(runs, (size_t)count * p->k);
    return runs;
}

static void run_product(void *state)
{
    const struct product *p = state;
    scribble(p->workspace, WORKSPACE_USED);
    float *rows = load_runs(p, &p->a, p->m, !p->a.transposed),
          *columns = load_runs(p, &p->b, p->n, p->b.transposed);
    float *result = new_bytes((size_t)p->m * sizeof *result);
    for (int64_t j = 0; j < p->n; j++) {
        char *column = (char *)p->c.values + (size_t)(j * p->c.stride) * type_bytes(p->c.type);
        if (p->beta != 0) load_values(result, p->c.type, column, p->m, 1);
        for (int64_t i = 0; i < p->m; i++) {
            float sum = 0;
            for (int l = 0; l < p->k; l++) sum += rows[i * p->k + l] * columns[j * p->k + l];
            result[i] = p->alpha * sum + (p->beta != 0 ? p->beta * result[i] : 0);
        }
        store_values(column, p->c.type, result, p->m, 1);
    }
    free(rows);
    free(columns);
    free(result);
}

static struct operand operand_of(const char *name, const void *values, cudaDataType type, int stride,
                                 cublasOperation_t use, int rows, int columns)
{
    const bool transposed = use != CUBLAS_OP_N;
    REQUIRE(stride >= (transposed ? columns : rows),
            "cublasGemmEx: %s has a leading dimension of %d and needs %d", name, stride,
            transposed ? columns : rows);
    return (struct operand){untag(values, type_bytes(type), "cublasGemmEx"), type, stride, transposed};
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m,
                            int n, int k, const void *alpha, const void *A, cudaDataType Atype, int lda,
                            const void *B, cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo)
{
    LOCKED;
    require_no_stale_error("cublasGemmEx");
    require_stream(handle->stream, "cublasGemmEx");
    REQUIRE(handle->workspace, "cuBLAS has no workspace: cublasSetWorkspace must follow cublasSetStream");
    REQUIRE(handle->has_run || !is_capturing(handle->stream), "cuBLAS first runs inside a capture");
    REQUIRE(m > 0 && n > 0 && k > 0 && algo == CUBLAS_GEMM_DEFAULT, "cublasGemmEx: bad sizes or algorithm");
    REQUIRE(!is_device_address(alpha) && !is_device_address(beta),
            "cublasGemmEx: its scalars must be on the host");
    const bool tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    REQUIRE(Atype == Btype && (Ctype == Atype || Ctype == CUDA_R_32F) &&
                (computeType == CUBLAS_COMPUTE_32F || (tf32 && Atype == CUDA_R_32F)),
            "cublasGemmEx: no such combination of types");
    REQUIRE(Ctype == CUDA_R_32F || handle->math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
            "cublasGemmEx may sum in 16 bits");
    const struct product product = {.m = m,
                                    .n = n,
                                    .k = k,
                                    .a = operand_of("A", A, Atype, lda, transa, m, k),
                                    .b = operand_of("B", B, Btype, ldb, transb, k, n),
                                    .c = operand_of("C", C, Ctype, ldc, CUBLAS_OP_N, m, n),
                                    .alpha = *(const float *)alpha,
                                    .beta = *(const float *)beta,
                                    .tf32 = tf32,
                                    .workspace = handle->workspace};
    handle->has_run = true;
    submit(handle->stream, "cublasGemmEx", run_product, &product, sizeof product);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    forbid_in_capture("cublasCreate");
    *handle = new_bytes(sizeof **handle);
    (*handle)->gpu = current_gpu();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    REQUIRE(handle->gpu == current_gpu(), "cublasDestroy on another GPU");
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    LOCKED;
    require_stream(streamId, "cublasSetStream");
    REQUIRE(handle->gpu == current_gpu(), "cublasSetStream on another GPU");
    handle->stream = streamId;
    handle->workspace = NULL;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t workspaceSizeInBytes)
{
    REQUIRE(workspaceSizeInBytes >= 16 << 10, "cuBLAS's workspace is short");
    handle->workspace = untag(workspace, WORKSPACE_ALIGNMENT, "cublasSetWorkspace");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    handle->math = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value)
{
    *value = type == MAJOR_VERSION ? CUBLAS_VER_MAJOR : 0;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusName(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? "CUBLAS_STATUS_SUCCESS" : "CUBLAS_STATUS_INTERNAL_ERROR";
}
