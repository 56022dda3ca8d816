#include "common/net/pools.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "common/util.h"

#define MEMORY_NAME "belfry-pools"

enum {
    LEAST_PAYLOAD_BYTES = 16 << 10,
    STREAMED_FROM_BYTES = 256 << 10,
    GRANULE_BYTES = 64 << 10,
    GRANULES = POOL_BYTES / GRANULE_BYTES,
    PAGE_BYTES = 4096,
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};
enum side { CALLER, LISTENER };

struct pool {
    atomic_bool used[GRANULES]; /* Set by the sender, and cleared by the receiver. */
    _Alignas(PAGE_BYTES) uint8_t bytes[POOL_BYTES];
};

/* The peer can write all of this, so no value of it may lead out of bounds. */
struct shared {
    uint64_t token;
    atomic_bool accepted;
    struct pool from[2];
};

struct pools {
    struct shared *shared;
    enum side side;
    int file;                 /* The caller's, through which the listener finds the memory. */
    atomic_size_t references; /* The link's, and one for each loan. */
};

/* A payload that the receiver holds. */
struct loan {
    struct pools *pools;
    size_t first, count;
};

/* Under `ulimit -v` unused pages count too, and pools would take the room that the job needs. */
static bool addresses_are_limited(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

/* Takes over the file. */
static struct pools *map(int file, enum side side)
{
    struct pools *pools = addresses_are_limited() ? NULL : malloc(sizeof *pools);
    void *shared =
        pools ? mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (shared != MAP_FAILED) {
        *pools = (struct pools){.shared = shared, .side = side, .file = file, .references = 1};
        return pools;
    }
    free(pools);
    close(file);
    return NULL;
}

struct pools *pools_offer(Wire__Hello *hello)
{
    int file = memfd_create(MEMORY_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0) return NULL;
    if (ftruncate(file, sizeof(struct shared)) != 0 || fcntl(file, F_ADD_SEALS, SEALS) != 0) {
        close(file);
        return NULL;
    }
    struct pools *pools = map(file, CALLER);
    if (!pools) return NULL;
    pools->shared->token = hello->token;
    hello->pools_process = (uint32_t)getpid();
    hello->pools_file = (uint32_t)file;
    return pools;
}

/* Memory that could shrink would turn a copy into a crash. */
static bool is_sealed(int file)
{
    int seals = fcntl(file, F_GET_SEALS);
    return seals >= 0 && (seals & SEALS) == SEALS;
}

/* The name comes first, since merely opening another kind of file can have effects. */
static int open_offered(const Wire__Hello *hello)
{
    char path[64], target[64] = "";
    snprintf(path, sizeof path, "/proc/%u/fd/%u", hello->pools_process, hello->pools_file);
    if (readlink(path, target, sizeof target - 1) < 0 || !has_prefix(target, "/memfd:" MEMORY_NAME))
        return -1;
    int file = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (file < 0 || (fstat(file, &status) == 0 && status.st_uid == geteuid() &&
                     status.st_size == sizeof(struct shared) && is_sealed(file)))
        return file;
    close(file);
    return -1;
}

struct pools *pools_accept(const Wire__Hello *hello)
{
    int file = hello->pools_process ? open_offered(hello) : -1;
    struct pools *pools = file < 0 ? NULL : map(file, LISTENER);
    if (!pools) return NULL;
    close(pools->file);
    pools->file = -1;
    if (pools->shared->token == hello->token && !atomic_exchange(&pools->shared->accepted, true))
        return pools;
    pools_close(pools);
    return NULL;
}

static void unref(struct pools *pools)
{
    if (atomic_fetch_sub(&pools->references, 1) != 1) return;
    munmap(pools->shared, sizeof *pools->shared);
    free(pools);
}

void pools_close(struct pools *pools)
{
    if (!pools) return;
    if (pools->file >= 0) close(pools->file);
    unref(pools);
}

/* A large payload leaves the cache before it is read, so its stores go around the cache. That spares fetching
 * the memory that they overwrite. `to` is aligned. */
static void copy(void *to, const void *from, size_t bytes)
{
    size_t streamed = 0;
#ifdef __x86_64__
    if (bytes >= STREAMED_FROM_BYTES) streamed = bytes - bytes % sizeof(__m128i);
    for (size_t i = 0; i < streamed / sizeof(__m128i); i++)
        _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
    _mm_sfence();
#endif
    memcpy((uint8_t *)to + streamed, (const uint8_t *)from + streamed, bytes - streamed);
}

static void mark(struct pool *pool, size_t first, size_t count, bool used)
{
    for (size_t i = first; i < first + count; i++)
        atomic_store_explicit(&pool->used[i], used, memory_order_release);
}

/* The lowest free run, so that the pages in use stay few. GRANULES if there is none. */
static size_t find_room(struct pool *pool, size_t count)
{
    for (size_t i = 0, run = 0; i < GRANULES; i++) {
        run = atomic_load_explicit(&pool->used[i], memory_order_acquire) ? 0 : run + 1;
        if (run == count) return i + 1 - count;
    }
    return GRANULES;
}

bool pools_put(struct pools *pools, const struct buffer *payload, Wire__Envelope *message)
{
    if (!pools || !atomic_load(&pools->shared->accepted) || payload->bytes < LEAST_PAYLOAD_BYTES)
        return false;
    struct pool *pool = &pools->shared->from[pools->side];
    size_t count = divide_up(payload->bytes, GRANULE_BYTES), first = find_room(pool, count);
    if (first == GRANULES) return false;
    mark(pool, first, count, true);
    copy(pool->bytes + first * GRANULE_BYTES, payload->data, payload->bytes);
    message->pool_granule = (uint32_t)first;
    message->pool_bytes = (uint32_t)payload->bytes;
    return true;
}

static struct pool *incoming(const struct pools *pools)
{
    return &pools->shared->from[!pools->side];
}

static void give_back(void *context)
{
    struct loan *loan = context;
    mark(incoming(loan->pools), loan->first, loan->count, false);
    unref(loan->pools);
    free(loan);
}

struct buffer *pools_take(struct pools *pools, const Wire__Envelope *message)
{
    size_t first = message->pool_granule, count = divide_up(message->pool_bytes, GRANULE_BYTES);
    struct loan *loan = pools && first + count <= GRANULES ? malloc(sizeof *loan) : NULL;
    if (!loan) return NULL;
    *loan = (struct loan){pools, first, count};
    atomic_fetch_add(&pools->references, 1);
    struct buffer *payload =
        buffer_wrap(incoming(pools)->bytes + first * GRANULE_BYTES, message->pool_bytes, give_back, loan);
    if (!payload) give_back(loan);
    return payload;
}
