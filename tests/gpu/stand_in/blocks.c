/* blocks.c: runs a kernel block by block. Each of its threads is a fiber, which gives way at barriers and
 * shuffles. The kernels are compiled with -fsanitize=thread but linked without its library: the hooks at the
 * end of this file see each of their accesses to memory instead. */
#include <stdio.h>
#include <string.h>

#include "tests/gpu/stand_in/blocks.h"
#include "tests/gpu/stand_in/stand_in.h"

enum {
    WARP = 32,
    MAX_THREADS = 1024,
    STACK_BYTES = 32 << 10,
    MAX_SHARED_BYTES = 48 << 10,
    MAX_ARGUMENT_BYTES = 512
};
enum { MAX_KERNELS = 256, SEVERAL_THREADS = MAX_THREADS };

struct registered {
    const void *stub;
    const struct host_kernel *kernel;
    char counter[64];
};

struct launch {
    const struct registered *entry;
    dim3 grid, block;
    size_t shared_bytes;
    _Alignas(16) uintptr_t arguments[MAX_ARGUMENT_BYTES / sizeof(uintptr_t)];
};

enum thread_state { THREAD_NEW, THREAD_READY, THREAD_AT_BARRIER, THREAD_AT_SHUFFLE, THREAD_DONE };

struct thread {
    enum thread_state state;
    uint3 index;
    void *context;
    float offered, received;
    int distance;
};

/* Who last touched a word of shared memory, and between which barriers. */
struct shared_word {
    uint64_t written, read;
    uint32_t writer, reader;
};

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
_Alignas(16) float shared_floats[MAX_SHARED_BYTES / sizeof(float)];

static struct registered registered[MAX_KERNELS];
static const struct launch *launch;
static struct thread threads[MAX_THREADS];
static uint32_t thread_number, stacks_in_use;
static _Alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
static void *scheduler;
static struct shared_word shared_words[MAX_SHARED_BYTES / sizeof(float)];
static uint64_t phase, first_phase; /* A new one starts with each block and after each barrier. */

/* Saves the x86-64 registers that a call must keep, and changes stacks. swapcontext would add a system call.
 */
void switch_fiber(void **from, void *to);
__asm__(".pushsection .text\n.type switch_fiber, @function\nswitch_fiber:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "pop %rax; jmp *%rax\n.popsection");
enum { SAVED_REGISTERS = 6 };

static void give_way(enum thread_state state)
{
    threads[thread_number].state = state;
    switch_fiber(&threads[thread_number].context, scheduler);
}

static void thread_main(void)
{
    launch->entry->kernel->run(launch->arguments);
    give_way(THREAD_DONE);
}

/* A thread that ends without giving way leaves its stack to the next. */
static void resume(uint32_t number)
{
    struct thread *thread = &threads[number];
    const bool is_new = thread->state == THREAD_NEW;
    if (is_new) {
        /* Stacks start at different offsets, or they would all share one set of the processor's cache. */
        uintptr_t *top = (uintptr_t *)(stacks[stacks_in_use] + STACK_BYTES - stacks_in_use % 16 * 256);
        top[-1] = 0;
        top[-2] = (uintptr_t)thread_main;
        thread->context = top - 2 - SAVED_REGISTERS;
    }
    thread_number = number;
    threadIdx = thread->index;
    switch_fiber(&scheduler, thread->context);
    if (is_new && thread->state != THREAD_DONE) stacks_in_use++;
}

/* Until all its threads have ended or reached a barrier. */
static void run_warp(uint32_t first, uint32_t count)
{
    struct thread *warp = &threads[first];
    for (;;) {
        uint32_t shuffling = 0;
        for (uint32_t lane = 0; lane < count; lane++) {
            if (warp[lane].state <= THREAD_READY) resume(first + lane);
            shuffling += warp[lane].state == THREAD_AT_SHUFFLE;
        }
        if (shuffling == 0) return;
        REQUIRE(shuffling == WARP, "only %u threads of a warp reach a shuffle", shuffling);
        for (uint32_t lane = 0; lane < WARP; lane++) {
            REQUIRE(warp[lane].distance == warp[0].distance, "a warp's threads are at different shuffles");
            warp[lane].received = warp[lane ^ (uint32_t)warp[lane].distance].offered;
            warp[lane].state = THREAD_READY;
        }
    }
}

static void run_block(uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) threads[i].state = THREAD_NEW;
    stacks_in_use = 0;
    first_phase = phase + 1;
    for (;;) {
        phase++;
        for (uint32_t first = 0; first < count; first += WARP)
            run_warp(first, count - first < WARP ? count - first : WARP);
        uint32_t waiting = 0;
        for (uint32_t i = 0; i < count; i++) waiting += threads[i].state == THREAD_AT_BARRIER;
        if (waiting == 0) return;
        REQUIRE(waiting == count, "only %u of %u threads reach a barrier", waiting, count);
        for (uint32_t i = 0; i < count; i++) threads[i].state = THREAD_READY;
    }
}

/* Last block first, since nothing may rely on their order. */
static void run_kernel(void *state)
{
    launch = state;
    gridDim = launch->grid;
    blockDim = launch->block;
    const uint32_t count = blockDim.x * blockDim.y * blockDim.z;
    for (uint32_t i = 0; i < count; i++)
        threads[i].index = (uint3){i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    for (blockIdx.z = gridDim.z; blockIdx.z-- > 0;)
        for (blockIdx.y = gridDim.y; blockIdx.y-- > 0;)
            for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) run_block(count);
    tally(launch->entry->counter, running.bytes);
}

void stand_in_barrier(void)
{
    give_way(THREAD_AT_BARRIER);
}

float stand_in_shuffle_xor(unsigned mask, float value, int distance)
{
    REQUIRE(mask == 0xffffffffU && distance > 0 && distance < WARP, "this shuffle is not imitated");
    threads[thread_number].offered = value;
    threads[thread_number].distance = distance;
    give_way(THREAD_AT_SHUFFLE);
    return threads[thread_number].received;
}

static void touch_shared(size_t start, size_t bytes, bool writes)
{
    REQUIRE(start + bytes <= launch->shared_bytes, "overrun of %zu bytes of shared memory",
            launch->shared_bytes);
    for (size_t index = start / sizeof(float); index * sizeof(float) < start + bytes; index++) {
        struct shared_word *word = &shared_words[index];
        const bool clash = (word->written == phase && word->writer != thread_number) ||
                           (writes && word->read == phase && word->reader != thread_number);
        REQUIRE(!clash && (writes || word->written >= first_phase),
                "race: thread %u %s shared memory with no barrier after the thread that should come first",
                thread_number, writes ? "writes" : "reads");
        if (writes) {
            word->written = phase;
            word->writer = thread_number;
        } else {
            word->reader =
                word->read == phase && word->reader != thread_number ? SEVERAL_THREADS : thread_number;
            word->read = phase;
        }
    }
}

static inline void on_access(const void *address, size_t bytes, bool writes)
{
    const uintptr_t at = (uintptr_t)address;
    if (at - (uintptr_t)stacks < sizeof stacks ||
        at - (uintptr_t)launch->arguments < sizeof launch->arguments)
        return;
    if (at - (uintptr_t)shared_floats < sizeof shared_floats)
        touch_shared(at - (uintptr_t)shared_floats, bytes, writes);
    else
        touch(address, bytes, writes);
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim_, dim3 blockDim_, void **args, size_t sharedMem,
                             cudaStream_t stream)
{
    LOCKED;
    require_stream(stream, "cudaLaunchKernel");
    struct launch new_launch = {
        .entry = registered, .grid = gridDim_, .block = blockDim_, .shared_bytes = sharedMem};
    while (new_launch.entry->stub && new_launch.entry->stub != func) new_launch.entry++;
    const struct host_kernel *kernel = new_launch.entry->kernel;
    REQUIRE(kernel, "cudaLaunchKernel: %p is not a kernel", func);
    const dim3 grid = gridDim_, block = blockDim_;
    const uint64_t count = (uint64_t)block.x * block.y * block.z;
    REQUIRE(grid.x - 1 < INT32_MAX && grid.y - 1 < UINT16_MAX && grid.z - 1 < UINT16_MAX && count > 0 &&
                count <= kernel->most_threads && block.z <= 64 && sharedMem <= MAX_SHARED_BYTES,
            "%s: bad launch size: grid %u,%u,%u, block %u,%u,%u, %zu bytes shared", kernel->name, grid.x,
            grid.y, grid.z, block.x, block.y, block.z, sharedMem);
    memcpy(new_launch.arguments, args[0], kernel->argument_bytes);
    for (size_t i = 0; i < kernel->argument_bytes / sizeof(uintptr_t); i++) {
        const void *address = (const void *)new_launch.arguments[i];
        if (is_device_address(address)) new_launch.arguments[i] = (uintptr_t)untag(address, 1, kernel->name);
    }
    submit(stream, kernel->name, run_kernel, &new_launch, sizeof new_launch);
    return cudaSuccess;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): nvcc and gcc chose these names. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* nvcc's code calls these when the module is loaded. Its own way of launching, <<<...>>>, is never used. */
void __cudaRegisterFunction(void **binary, const char *stub, char *device_function, const char *name)
{
    (void)binary, (void)device_function;
    const struct host_kernel *kernel = host_kernels;
    while (kernel->name && strcmp(kernel->name, name) != 0) kernel++;
    struct registered *entry = registered;
    while (entry->stub) entry++;
    REQUIRE(kernel->name && kernel->argument_bytes <= MAX_ARGUMENT_BYTES &&
                entry + 1 < registered + MAX_KERNELS,
            "kernel %s cannot be registered", name);
    *entry = (struct registered){.stub = stub, .kernel = kernel};
    snprintf(entry->counter, sizeof entry->counter, "bytes of %s", name);
}

void **__cudaRegisterFatBinary(void *binary)
{
    return binary;
}

#define DOES_NOTHING(name)                                                                                   \
    void name(void)                                                                                          \
    {                                                                                                        \
    }
#define FAILS(name, ...)                                                                                     \
    void name(void)                                                                                          \
    {                                                                                                        \
        misuse(__VA_ARGS__);                                                                                 \
    }
DOES_NOTHING(__cudaRegisterFatBinaryEnd)
DOES_NOTHING(__cudaUnregisterFatBinary)
FAILS(__cudaGetKernel, "a kernel is called like a function")
FAILS(__cudaLaunchKernel, "a kernel is called like a function")
FAILS(__cudaPopCallConfiguration, "a kernel is called like a function")

/* Hidden, so that a program with a real sanitizer keeps its own. */
#pragma GCC visibility push(hidden)
#define HOOKS(bytes)                                                                                         \
    void __tsan_read##bytes(const void *address)                                                             \
    {                                                                                                        \
        on_access(address, bytes, false);                                                                    \
    }                                                                                                        \
    void __tsan_write##bytes(const void *address)                                                            \
    {                                                                                                        \
        on_access(address, bytes, true);                                                                     \
    }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

void __tsan_read_range(const void *address, size_t bytes)
{
    on_access(address, bytes, false);
}

void __tsan_write_range(const void *address, size_t bytes)
{
    on_access(address, bytes, true);
}

DOES_NOTHING(__tsan_init)
FAILS(__ubsan_handle_type_mismatch_v1_abort, "a misaligned access")
#pragma GCC visibility pop
/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming) */
