/* runtime.c: the lock, errors, the report, and the calls that describe and select GPUs. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/util.h"
#include "tests/gpu/stand_in/stand_in.h"

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local int selected = -1;
static _Thread_local cudaError_t last_error;

enum { MAX_COUNTERS = 256 };

struct counter {
    char name[56];
    uint64_t amount;
};

void misuse(const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "stand-in: %s%s%s\n", running.name ? running.name : "", running.name ? ": " : "",
            message);
    _exit(STATUS_MISUSE);
}

void *new_bytes(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory) misuse("the host has no memory left");
    return memory;
}

int stand_in_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void stand_in_unlock(const int *token)
{
    (void)token;
    pthread_mutex_unlock(&lock);
}

/* A mapped file is complete however the process ends. */
static struct counter *open_report(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", folder, getpid());
    const size_t bytes = MAX_COUNTERS * sizeof(struct counter);
    const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    REQUIRE(file >= 0 && ftruncate(file, (off_t)bytes) == 0, "cannot write %s", path);
    void *counters = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(counters != MAP_FAILED, "cannot map %s", path);
    close(file);
    return counters;
}

void tally(const char *name, uint64_t amount)
{
    static struct counter *counters;
    const char *folder = getenv("STAND_IN_REPORT");
    if (!folder) return;
    if (!counters) counters = open_report(folder);
    struct counter *counter = counters;
    while (counter->name[0] && strcmp(counter->name, name) != 0) counter++;
    REQUIRE(counter + 1 < counters + MAX_COUNTERS, "too many counters");
    copy_text(counter->name, sizeof counter->name, name);
    counter->amount += amount;
}

int current_gpu(void)
{
    REQUIRE(selected >= 0, "this thread has not called cudaSetDevice");
    return selected;
}

cudaError_t remember_error(cudaError_t status)
{
    last_error = status;
    return status;
}

void require_no_stale_error(const char *call)
{
    REQUIRE(last_error == cudaSuccess || last_error == cudaErrorLaunchFailure,
            "%s finds error %d, which nobody fetched with cudaGetLastError", call, last_error);
}

cudaError_t cudaGetLastError(void)
{
    const cudaError_t status = last_error;
    last_error = cudaSuccess;
    return status;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    default: return "unknown error";
    }
}

static bool gpu_exists(int gpu)
{
    return gpu >= 0 && gpu < MAX_GPUS && gpu < setting("STAND_IN_GPUS", 2);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (!gpu_exists(0)) return remember_error(cudaErrorNoDevice);
    *count = (int)setting("STAND_IN_GPUS", 2);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if (device != selected && !gpu_exists(device)) return remember_error(cudaErrorInvalidDevice);
    selected = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    if (!gpu_exists(device)) return remember_error(cudaErrorInvalidDevice);
    const int capability =
        device == setting("STAND_IN_OLD_GPU", -1) ? 61 : (int)setting("STAND_IN_CAPABILITY", 90);
    *prop = (struct cudaDeviceProp){.name = "Stand-in GPU",
                                    .major = capability / 10,
                                    .minor = capability % 10,
                                    .multiProcessorCount = (int)setting("STAND_IN_MULTIPROCESSORS", 1)};
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    REQUIRE(gpu_exists(device) && gpu_exists(peerDevice), "cudaDeviceCanAccessPeer: no such GPU");
    *canAccessPeer = device != peerDevice;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned int flags)
{
    static bool enabled[MAX_GPUS][MAX_GPUS];
    LOCKED;
    forbid_in_capture("cudaDeviceEnablePeerAccess");
    REQUIRE(flags == 0 && gpu_exists(peerDevice) && peerDevice != current_gpu(), "bad peer access");
    if (enabled[current_gpu()][peerDevice]) return remember_error(cudaErrorPeerAccessAlreadyEnabled);
    enabled[current_gpu()][peerDevice] = true;
    return cudaSuccess;
}
