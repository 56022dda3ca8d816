/* gpu_queues: the CUDA backend's queues, fences and recordings, which the operation suite leaves alone. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "common/log.h"
#include "common/util.h"
#include "worker/cuda_loader.h"

enum { COUNT = 4099, BYTES = COUNT * sizeof(float) };

static const struct backend *cuda;
static struct error err;

struct gpu {
    struct device *device;
    struct fence *fences[QUEUE_COUNT];
    float *host, *sum, *addend;
};

static struct gpu gpu_open(int index)
{
    struct gpu gpu = {
        .device = cuda->open(&(struct device_config){.index = index, .images = 1, .threads = 1}, &err)};
    if (!gpu.device) fail_msg("%s", err.message);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        assert_non_null(gpu.fences[queue] = cuda->fence_create(gpu.device, &err));
    gpu.host = cuda->allocate_host(gpu.device, BYTES, &err);
    gpu.sum = cuda->allocate(gpu.device, BYTES, &err);
    gpu.addend = cuda->allocate(gpu.device, BYTES, &err);
    assert_true(gpu.host && gpu.sum && gpu.addend);
    for (int i = 0; i < COUNT; i++) gpu.host[i] = (float)i;
    return gpu;
}

static void gpu_close(struct gpu *gpu)
{
    cuda->deallocate_host(gpu->host);
    cuda->deallocate(gpu->device, gpu->sum);
    cuda->deallocate(gpu->device, gpu->addend);
    for (int queue = 0; queue < QUEUE_COUNT; queue++) cuda->fence_destroy(gpu->fences[queue]);
    cuda->close(gpu->device);
}

static void hand_over(struct gpu *from, enum queue earlier, struct gpu *to, enum queue later)
{
    cuda->fence_record(from->device, earlier, from->fences[earlier]);
    cuda->fence_await(to->device, later, from->fences[earlier]);
}

static void assert_sum(struct gpu *gpu, float times)
{
    float *result = cuda->allocate_host(gpu->device, BYTES, &err);
    hand_over(gpu, QUEUE_COMPUTE, gpu, QUEUE_OUT);
    cuda->download(gpu->device, QUEUE_OUT, result, gpu->sum, BYTES);
    cuda->fence_record(gpu->device, QUEUE_OUT, gpu->fences[QUEUE_OUT]);
    if (!cuda->fence_wait(gpu->fences[QUEUE_OUT], &err)) fail_msg("%s", err.message);
    for (int i = 0; i < COUNT; i++) assert_true(result[i] == times * (float)i);
    cuda->deallocate_host(result);
}

static void fences_order_three_queues(void **state)
{
    (void)state;
    struct gpu gpu = gpu_open(0);
    assert_true(cuda->fence_wait(gpu.fences[QUEUE_IN], &err)); /* Never recorded. */
    cuda->upload(gpu.device, QUEUE_IN, gpu.addend, gpu.host, BYTES);
    hand_over(&gpu, QUEUE_IN, &gpu, QUEUE_COMPUTE);
    /* Off the 16-byte grid, and then what that left out. */
    cuda->add(gpu.device, QUEUE_COMPUTE, gpu.sum + 3, gpu.addend + 3, COUNT - 3);
    cuda->add(gpu.device, QUEUE_COMPUTE, gpu.sum, gpu.addend, 3);
    assert_sum(&gpu, 1);
    gpu_close(&gpu);
}

static void a_recording_runs_only_when_replayed(void **state)
{
    (void)state;
    struct gpu gpu = gpu_open(0);
    cuda->upload(gpu.device, QUEUE_COMPUTE, gpu.addend, gpu.host, BYTES);
    cuda->record_begin(gpu.device, QUEUE_COMPUTE);
    cuda->add(gpu.device, QUEUE_COMPUTE, gpu.sum, gpu.addend, COUNT);
    struct recording *recording = cuda->record_end(gpu.device, QUEUE_COMPUTE, &err);
    if (!recording) fail_msg("%s", err.message);
    for (int i = 0; i < 3; i++) cuda->replay(gpu.device, recording);
    assert_sum(&gpu, 3);
    cuda->recording_destroy(recording);
    gpu_close(&gpu);
}

/* A host with one GPU opens it twice. */
static void sums_cross_devices(void **state)
{
    (void)state;
    int count = 0;
    assert_true(cuda->count_devices(&count, &err));
    struct gpu near = gpu_open(0), far = gpu_open(count - 1);
    cuda->upload(far.device, QUEUE_IN, far.sum, far.host, BYTES);
    hand_over(&far, QUEUE_IN, &near, QUEUE_COMPUTE);
    for (int i = 0; i < 2; i++) {
        cuda->copy(near.device, QUEUE_COMPUTE, near.addend, far.device, far.sum, BYTES);
        cuda->add(near.device, QUEUE_COMPUTE, near.sum, near.addend, COUNT);
    }
    assert_sum(&near, 2);
    gpu_close(&near);
    gpu_close(&far);
}

static void a_refused_allocation_leaves_the_gpu_usable(void **state)
{
    (void)state;
    struct gpu gpu = gpu_open(0);
    assert_null(cuda->allocate(gpu.device, (size_t)1 << 42, &err));
    assert_non_null(strstr(err.message, "MiB free, and 4194304 MiB are needed; use more --towers"));
    assert_sum(&gpu, 0);
    gpu_close(&gpu);
}

int main(void)
{
    bool gpu_present;
    cuda = cuda_backend_load(&gpu_present, &err);
    if (!cuda) return log_failure(&err);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fences_order_three_queues),
        cmocka_unit_test(a_recording_runs_only_when_replayed),
        cmocka_unit_test(sums_cross_devices),
        cmocka_unit_test(a_refused_allocation_leaves_the_gpu_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
