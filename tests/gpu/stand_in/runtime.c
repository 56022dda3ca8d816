/* runtime.c: the lock, errors, the report, and the calls that describe and select GPUs. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/gpu/stand_in/stand_in.h"

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local int selected = -1;
static _Thread_local cudaError_t last_error;

static struct {
    const char *name;
    uint64_t amount;
} tallies[256];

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

void tally(const char *name, uint64_t amount)
{
    size_t i = 0;
    while (tallies[i].name && tallies[i].name != name && strcmp(tallies[i].name, name) != 0) i++;
    REQUIRE(i + 1 < sizeof tallies / sizeof *tallies, "too many counters");
    tallies[i].name = name;
    tallies[i].amount += amount;
}

__attribute__((destructor)) static void write_report(void)
{
    const char *path = getenv("STAND_IN_REPORT");
    FILE *file = path && tallies[0].name ? fopen(path, "a") : NULL;
    if (!file) return;
    for (size_t i = 0; tallies[i].name; i++)
        fprintf(file, "%s\t%llu\n", tallies[i].name, (unsigned long long)tallies[i].amount);
    fclose(file);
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
    const int capability = (int)setting("STAND_IN_CAPABILITY", 90);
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
