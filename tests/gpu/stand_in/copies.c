/* copies.c: copies happen as late as CUDA allows, and pinned memory must be left alone until they have. */
#include <string.h>

#include "tests/gpu/stand_in/stand_in.h"

enum { HOST = -1 };

struct copy {
    void *to;
    const void *from;
    int to_gpu, from_gpu;
    size_t bytes;
    void *snapshot; /* Of the host's bytes when the copy was queued. */
};

static void run_copy(void *state)
{
    const struct copy *copy = state;
    if (copy->from_gpu != HOST) touch_on(copy->from_gpu, copy->from, copy->bytes, false);
    if (copy->to_gpu != HOST) touch_on(copy->to_gpu, copy->to, copy->bytes, true);
    REQUIRE(!copy->snapshot || memcmp(copy->snapshot, copy->from, copy->bytes) == 0,
            "race: pinned memory was refilled before its copy's event");
    memcpy(copy->to, copy->from, copy->bytes);
    free(copy->snapshot);
}

static void *host_side(const void *address)
{
    REQUIRE(address && !is_device_address(address), "cudaMemcpyAsync: %p is not host memory", address);
    return (void *)address;
}

static void upload(struct copy *copy, cudaStream_t stream)
{
    copy->snapshot = memcpy(new_bytes(copy->bytes), copy->from, copy->bytes);
    if (!is_pinned(copy->from, copy->bytes)) {
        tally("pageable copies", 1);
        copy->from = copy->snapshot;
    }
    tally("bytes uploaded", copy->bytes);
    submit(stream, "an upload", run_copy, copy, sizeof *copy);
}

static cudaError_t download(const struct copy *copy, cudaStream_t stream)
{
    memset(copy->to, 0xff, copy->bytes); /* Whoever reads it before the event gets NaN. */
    tally("bytes downloaded", copy->bytes);
    submit(stream, "a download", run_copy, copy, sizeof *copy);
    if (is_pinned(copy->to, copy->bytes)) return cudaSuccess;
    tally("pageable copies", 1);
    return cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    LOCKED;
    require_stream(stream, "cudaMemcpyAsync");
    const bool from_host = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
    REQUIRE(from_host || to_host || kind == cudaMemcpyDeviceToDevice,
            "cudaMemcpyAsync: kind %d is not imitated", kind);
    REQUIRE(kind == cudaMemcpyDeviceToDevice || !is_capturing(stream),
            "a capture would freeze a host address");
    struct copy copy = {.to = to_host ? host_side(dst) : untag(dst, 1, "a copy's target"),
                        .from = from_host ? host_side(src) : untag(src, 1, "a copy's source"),
                        .to_gpu = to_host ? HOST : current_gpu(),
                        .from_gpu = from_host ? HOST : current_gpu(),
                        .bytes = count};
    if (to_host) return download(&copy, stream);
    REQUIRE((uintptr_t)dst - (uintptr_t)src >= count && (uintptr_t)src - (uintptr_t)dst >= count,
            "a copy overlaps itself");
    if (from_host)
        upload(&copy, stream);
    else
        submit(stream, "a copy", run_copy, &copy, sizeof copy);
    return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice, size_t count,
                                cudaStream_t stream)
{
    LOCKED;
    require_stream(stream, "cudaMemcpyPeerAsync");
    REQUIRE(!is_capturing(stream), "a capture forbids cudaMemcpyPeerAsync");
    const struct copy copy = {.to = untag(dst, 1, "a copy's target"),
                              .from = untag(src, 1, "a copy's source"),
                              .to_gpu = dstDevice,
                              .from_gpu = srcDevice,
                              .bytes = count};
    tally("bytes between GPUs", count);
    submit(stream, "a copy between GPUs", run_copy, &copy, sizeof copy);
    return cudaSuccess;
}

struct fill {
    void *to;
    int value;
    size_t bytes;
};

static void run_fill(void *state)
{
    const struct fill *fill = state;
    touch(fill->to, fill->bytes, true);
    memset(fill->to, fill->value, fill->bytes);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    LOCKED;
    require_stream(stream, "cudaMemsetAsync");
    const struct fill fill = {untag(devPtr, 1, "cudaMemsetAsync"), value, count};
    submit(stream, "a memset", run_fill, &fill, sizeof fill);
    return cudaSuccess;
}
