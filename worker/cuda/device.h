/* device.h: the streams and library handles that compute one tower at a time on a GPU. */
#pragma once
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn_graph.h>
#include <stdatomic.h>

#include "worker/backend.h"
#include "worker/cuda/engine_list.h"
#include "worker/cuda/layout.h"

enum health { HEALTH_GOOD, HEALTH_FAILING, HEALTH_FAILED };

struct device {
    int index;
    uint32_t images, multiprocessors;
    enum precision precision;
    enum element element;
    struct engine_list engines;
    float mean[IMAGE_CHANNELS], std[IMAGE_CHANNELS];

    cudaStream_t streams[QUEUE_COUNT];
    cudnnHandle_t cudnn[QUEUE_COUNT]; /* For the two queues that convolve. */
    cublasHandle_t cublas;
    void *cublas_workspace;
    struct cached_plan *plans;
    uint64_t peers_seen; /* A bit for each GPU to which direct access has been asked for. */

    _Atomic enum health health;
    struct error failure; /* The first one. Readable once `health` is HEALTH_FAILED. */
    char description[400];
};

bool device_count(int *count, struct error *err);
bool device_check(int index, struct error *err);
struct device *device_open(const struct device_config *config, struct error *err);
void device_close(struct device *device);
const char *device_describe(struct device *device);
void device_name_work(const char *layer, const char *pass);

/* CUDA's current GPU belongs to the thread, so every way into the backend begins with this. */
void device_select(struct device *device);

/* Each returns whether the call succeeded, and has the device remember its first failure. */
bool cuda_check(struct device *device, cudaError_t status, const char *doing);
bool graph_check(struct device *device, cudaError_t status, const char *doing);
bool cublas_check(struct device *device, cublasStatus_t status, const char *doing);
bool cudnn_check(struct device *device, cudnnStatus_t status, const char *doing);
/* Whatever was computed from a failed device's results must not be used either. */
void device_depend_on(struct device *device, struct device *other);
/* False, with the first failure in `err`, if there has been one. */
bool device_healthy(struct device *device, struct error *err);

uint64_t device_available_bytes(struct device *device);
void *device_allocate(struct device *device, size_t bytes, struct error *err);
void device_deallocate(struct device *device, void *memory);
void *device_allocate_host(struct device *device, size_t bytes, struct error *err);
void device_deallocate_host(void *memory);

size_t activation_bytes(struct device *device, const struct layer *layer);
bool activation_write(struct device *device, const struct layer *layer, void *to, const float *from,
                      struct error *err);
bool activation_read(struct device *device, const struct layer *layer, float *to, const void *from,
                     struct error *err);
