/* stand_in.h: a strict imitation of the CUDA runtime, cuDNN and cuBLAS that runs on the CPU.
 *
 * It has their file names and symbols, so the real module runs on it unchanged. Whatever NVIDIA leaves
 * undefined, or lets pass by luck, ends the process here with a line that starts "stand-in:". One lock guards
 * everything, and queued work runs on whichever thread first waits for it. docs/gpu.md lists the STAND_IN_*
 * variables. */
#pragma once
#include <cuda_runtime_api.h>
#include <library_types.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { MAX_GPUS = 8, MAX_STREAMS = 128, STATUS_MISUSE = 99 };

__attribute__((noreturn, format(printf, 1, 2))) void misuse(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : misuse(__VA_ARGS__))

static inline long setting(const char *name, long usual)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : usual;
}

/* Zeroed, and never NULL. */
void *new_bytes(size_t bytes);

int stand_in_lock(void);
void stand_in_unlock(const int *token);
/* Holds the lock until the end of the block. */
#define LOCKED const int lock_token __attribute__((cleanup(stand_in_unlock), unused)) = stand_in_lock()

/* The calling thread's. A thread that has selected none is a misuse: CUDA would silently start GPU 0. */
int current_gpu(void);
/* Returns `status`, and keeps it for cudaGetLastError. */
cudaError_t remember_error(cudaError_t status);
/* What the libraries check, since they take a stale error for their own. */
void require_no_stale_error(const char *call);

/* Adds to a counter in this process's file, in the folder that STAND_IN_REPORT names. */
void tally(const char *name, uint64_t amount);

/* Streams. */

/* The work that is running, and how much of each stream is ordered before it. */
struct running {
    const char *name;
    int gpu;
    uint32_t stream, clock[MAX_STREAMS];
    uint64_t
        bytes; /* Of device memory read, plus written. A repeat, or a graph's later node, adds nothing. */
};
extern struct running running;

/* Copies `bytes` of `state`, and calls `run` with them once something waits for that, or each time a graph
 * does. */
void submit(cudaStream_t stream, const char *name, void (*run)(void *state), const void *state, size_t bytes);
/* Checks that the stream is a live one of the current GPU. */
void require_stream(cudaStream_t stream, const char *call);
bool is_capturing(cudaStream_t stream);
void forbid_in_capture(const char *call);
/* What freeing memory does. It orders nothing here, since NVIDIA does not promise that it will. */
void run_all_streams(void);
/* Advances the time that events measure. */
void spend(float milliseconds);

/* Memory. Device addresses carry a tag that makes the host fault on them. */

bool is_device_address(const void *address);
/* Where the bytes really are. Checks the tag and the alignment. */
void *untag(const void *address, size_t alignment, const char *what);
/* Checks an access by the running work to an untagged address: bounds, owner, and order with other streams.
 */
void touch(const void *address, size_t bytes, bool writes);
/* As `touch`, but the memory must be `gpu`'s. */
void touch_on(int gpu, const void *address, size_t bytes, bool writes);
bool is_pinned(const void *host, size_t bytes);

/* Elements of the three floating-point types. */

size_t type_bytes(cudaDataType type);
/* Both move `count` values that lie `stride` elements apart. */
void load_values(float *to, cudaDataType type, const void *from, int64_t count, int64_t stride);
void store_values(void *to, cudaDataType type, const float *from, int64_t count, int64_t stride);
void round_to_tf32(float *values, size_t count);
/* Fills a workspace with NaN, as a library might. */
void scribble(void *workspace, size_t bytes);
