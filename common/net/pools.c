#include "common/net/pools.h"

#include <assert.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util.h"

#define MEMORY_NAME "belfry-pools"

enum {
    LEAST_PAYLOAD_BYTES = 16 << 10,
    GRANULE_BYTES = 64 << 10,
    MAX_GRANULES = 1 << 22, /* 256 GiB */
    PAGE_BYTES = 4096,
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};
enum side { CALLER, LISTENER };
enum holder { SENDER = 1, RECEIVER = 2 };

/* The memory's first page. The caller's pool follows, then the listener's: each has a byte of holders for
 * every granule, then the granules. The peer can write all of this, so no value may lead out of bounds. */
struct header {
    uint32_t granules[2]; /* Of the pool that each side sends from. */
    uint64_t token;
    atomic_bool accepted;
};

struct pool {
    size_t granules;
    atomic_uchar *holders; /* A granule is free when it has none. */
    uint8_t *bytes;
};

struct pools {
    struct header *header;
    size_t mapped_bytes;
    struct pool outgoing, incoming;
    int file;                 /* The caller keeps it open for the listener to find; else -1. */
    atomic_size_t references; /* The link's, and one for each hold. */
};

/* The granules of one buffer. */
struct hold {
    struct pools *pools;
    struct pool *pool;
    size_t first, count;
    enum holder holder;
};

static size_t pool_bytes(size_t granules)
{
    return round_up(granules, PAGE_BYTES) + granules * GRANULE_BYTES;
}

static size_t memory_bytes(const uint32_t granules[2])
{
    return PAGE_BYTES + pool_bytes(granules[CALLER]) + pool_bytes(granules[LISTENER]);
}

static struct pool pool_of(uint8_t *memory, const uint32_t granules[2], enum side sender)
{
    uint8_t *start = memory + PAGE_BYTES + (sender == CALLER ? 0 : pool_bytes(granules[CALLER]));
    return (struct pool){granules[sender], (atomic_uchar *)start,
                         start + round_up(granules[sender], PAGE_BYTES)};
}

/* Twice the load leaves room for gaps, for rounding, and for payloads that are on their way but no longer
 * wanted. */
static uint32_t granules_for(size_t load_bytes)
{
    size_t granules = 2 * divide_up(load_bytes, GRANULE_BYTES);
    return (uint32_t)MIN_OF(MAX_OF(granules, LEAST_POOL_BYTES / GRANULE_BYTES), MAX_GRANULES);
}

/* Under `ulimit -v` unused pages count too, and pools would take the room that the job needs. */
static bool addresses_are_limited(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/* Owns `file` from here on, and closes it on failure. */
static struct pools *map(int file, const uint32_t granules[2], enum side side)
{
    size_t bytes = memory_bytes(granules);
    struct pools *pools = addresses_are_limited() ? NULL : malloc(sizeof *pools);
    void *memory = pools ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (memory != MAP_FAILED) {
        *pools = (struct pools){.header = memory,
                                .mapped_bytes = bytes,
                                .outgoing = pool_of(memory, granules, side),
                                .incoming = pool_of(memory, granules, side == CALLER ? LISTENER : CALLER),
                                .file = file,
                                .references = 1};
        return pools;
    }
    free(pools);
    close(file);
    return NULL;
}

struct pools *pools_offer(Wire__Hello *hello, struct link_load load)
{
    const uint32_t granules[2] = {
        [CALLER] = granules_for(load.to_callee), [LISTENER] = granules_for(load.to_caller)};
    int file = memfd_create(MEMORY_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0) return NULL;
    if (ftruncate(file, (off_t)memory_bytes(granules)) != 0 || fcntl(file, F_ADD_SEALS, SEALS) != 0) {
        close(file);
        return NULL;
    }
    struct pools *pools = map(file, granules, CALLER);
    if (!pools) return NULL;
    memcpy(pools->header->granules, granules, sizeof granules);
    pools->header->token = hello->token;
    hello->pools_process = (uint32_t)getpid();
    hello->pools_file = (uint32_t)file;
    return pools;
}

/* If the peer could shrink the file, our next access to it would raise SIGBUS. */
static bool is_sealed(int file)
{
    int seals = fcntl(file, F_GET_SEALS);
    return seals >= 0 && (seals & SEALS) == SEALS;
}

/* False unless the file is this user's, and has just the size that its header states. */
static bool read_sizes(int file, uint32_t granules[2])
{
    const size_t bytes = 2 * sizeof granules[0];
    struct stat status;
    return fstat(file, &status) == 0 && status.st_uid == geteuid() &&
           pread(file, granules, bytes, offsetof(struct header, granules)) == (ssize_t)bytes &&
           granules[CALLER] <= MAX_GRANULES && granules[LISTENER] <= MAX_GRANULES &&
           (size_t)status.st_size == memory_bytes(granules);
}

/* Checks the file's name before opening it, since merely opening a device or a FIFO can have effects. */
static int open_offered(const Wire__Hello *hello, uint32_t granules[2])
{
    char path[64], target[64] = "";
    snprintf(path, sizeof path, "/proc/%u/fd/%u", hello->pools_process, hello->pools_file);
    if (readlink(path, target, sizeof target - 1) < 0 || !has_prefix(target, "/memfd:" MEMORY_NAME))
        return -1;
    int file = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0 || (is_sealed(file) && read_sizes(file, granules))) return file;
    close(file);
    return -1;
}

struct pools *pools_accept(const Wire__Hello *hello)
{
    uint32_t granules[2];
    int file = hello->pools_process ? open_offered(hello, granules) : -1;
    struct pools *pools = file < 0 ? NULL : map(file, granules, LISTENER);
    if (!pools) return NULL;
    close(pools->file);
    pools->file = -1;
    if (pools->header->token == hello->token && !atomic_exchange(&pools->header->accepted, true))
        return pools;
    pools_close(pools);
    return NULL;
}

static void unref(struct pools *pools)
{
    size_t references = atomic_fetch_sub(&pools->references, 1);
    assert(references > 0);
    if (references > 1) return;
    munmap(pools->header, pools->mapped_bytes);
    free(pools);
}

void pools_close(struct pools *pools)
{
    if (!pools) return;
    if (pools->file >= 0) close(pools->file);
    unref(pools);
}

static void release(void *context)
{
    struct hold *hold = context;
    for (size_t i = hold->first; i < hold->first + hold->count; i++)
        atomic_fetch_and(&hold->pool->holders[i], (unsigned char)~hold->holder);
    unref(hold->pools);
    free(hold);
}

/* A buffer that gives up the holder's granules with its last reference. NULL when memory is short. */
static struct buffer *wrap(struct pools *pools, enum holder holder, size_t first, size_t bytes)
{
    struct pool *pool = holder == SENDER ? &pools->outgoing : &pools->incoming;
    assert(bytes > 0 && first + divide_up(bytes, GRANULE_BYTES) <= pool->granules);
    struct hold *hold = malloc(sizeof *hold);
    if (!hold) return NULL;
    *hold = (struct hold){pools, pool, first, divide_up(bytes, GRANULE_BYTES), holder};
    atomic_fetch_add(&pools->references, 1);
    struct buffer *buffer = buffer_wrap(pool->bytes + first * GRANULE_BYTES, bytes, release, hold);
    if (!buffer) release(hold);
    return buffer;
}

static void add_holder(struct pool *pool, size_t first, size_t bytes, enum holder holder)
{
    for (size_t i = first; i < first + divide_up(bytes, GRANULE_BYTES); i++)
        atomic_fetch_or(&pool->holders[i], (unsigned char)holder);
}

/* Returns the first granule of the lowest free run, which keeps the pages in use few. Returns the pool's size
 * if there is no such run. */
static size_t find_room(const struct pool *pool, size_t count)
{
    for (size_t i = 0, run = 0; i < pool->granules; i++) {
        run = atomic_load_explicit(&pool->holders[i], memory_order_acquire) ? 0 : run + 1;
        if (run == count) return i + 1 - count;
    }
    return pool->granules;
}

struct buffer *pools_reserve(struct pools *pools, size_t bytes)
{
    if (!pools || !atomic_load(&pools->header->accepted) || bytes < LEAST_PAYLOAD_BYTES || bytes > UINT32_MAX)
        return NULL;
    size_t first = find_room(&pools->outgoing, divide_up(bytes, GRANULE_BYTES));
    struct buffer *room = first < pools->outgoing.granules ? wrap(pools, SENDER, first, bytes) : NULL;
    if (room) add_holder(&pools->outgoing, first, bytes, SENDER);
    return room;
}

bool pools_lend(struct pools *pools, const struct buffer *payload, Wire__Envelope *message)
{
    if (!pools) return false;
    struct pool *pool = &pools->outgoing;
    /* An address below the pool wraps around to a large offset. */
    size_t offset = (uintptr_t)payload->data - (uintptr_t)pool->bytes, first = offset / GRANULE_BYTES;
    if (first >= pool->granules || offset % GRANULE_BYTES != 0) return false;
    assert(first + divide_up(payload->bytes, GRANULE_BYTES) <= pool->granules);
    for (size_t i = first; i < first + divide_up(payload->bytes, GRANULE_BYTES); i++)
        if (atomic_load(&pool->holders[i]) != SENDER) return false;
    add_holder(pool, first, payload->bytes, RECEIVER);
    message->pool_granule = (uint32_t)first;
    message->pool_bytes = (uint32_t)payload->bytes;
    return true;
}

struct buffer *pools_take(struct pools *pools, const Wire__Envelope *message)
{
    size_t first = message->pool_granule, count = divide_up(message->pool_bytes, GRANULE_BYTES);
    if (!pools || count == 0 || first + count > pools->incoming.granules) return NULL;
    return wrap(pools, RECEIVER, first, message->pool_bytes);
}
