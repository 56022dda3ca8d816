#include "common/net/rings.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "common/util.h"

#define MEMORY_NAME "belfry-rings"

enum {
    LEAST_PAYLOAD_BYTES = 16 << 10,
    STREAMED_FROM_BYTES = 256 << 10,
    LINE_BYTES = 64,
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};
enum side { CALLER, LISTENER };

/* Positions count bytes for ever. The peer can write all of this, so no value of it may lead out of bounds.
 */
struct shared {
    uint64_t token;
    atomic_bool accepted;
    struct {
        _Alignas(LINE_BYTES) atomic_uint_fast64_t taken_until;
        _Alignas(LINE_BYTES) uint8_t bytes[RING_BYTES];
    } from[2];
};

struct rings {
    struct shared *shared;
    enum side side;
    int file; /* The caller's, through which the listener finds the memory. */
    uint64_t put_from, put_until;
};

/* Takes over the file. */
static struct rings *map(int file, enum side side)
{
    struct rings *rings = malloc(sizeof *rings);
    void *shared = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (rings && shared != MAP_FAILED) {
        *rings = (struct rings){.shared = shared, .side = side, .file = file};
        return rings;
    }
    if (shared != MAP_FAILED) munmap(shared, sizeof(struct shared));
    free(rings);
    close(file);
    return NULL;
}

struct rings *rings_offer(Wire__Hello *hello)
{
    int file = memfd_create(MEMORY_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0) return NULL;
    if (ftruncate(file, sizeof(struct shared)) != 0 || fcntl(file, F_ADD_SEALS, SEALS) != 0) {
        close(file);
        return NULL;
    }
    struct rings *rings = map(file, CALLER);
    if (!rings) return NULL;
    rings->shared->token = hello->token;
    hello->rings_process = (uint32_t)getpid();
    hello->rings_file = (uint32_t)file;
    return rings;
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
    snprintf(path, sizeof path, "/proc/%u/fd/%u", hello->rings_process, hello->rings_file);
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

struct rings *rings_accept(const Wire__Hello *hello)
{
    int file = hello->rings_process ? open_offered(hello) : -1;
    struct rings *rings = file < 0 ? NULL : map(file, LISTENER);
    if (!rings) return NULL;
    close(rings->file);
    rings->file = -1;
    if (rings->shared->token == hello->token && !atomic_exchange(&rings->shared->accepted, true))
        return rings;
    rings_close(rings);
    return NULL;
}

void rings_close(struct rings *rings)
{
    if (!rings) return;
    munmap(rings->shared, sizeof *rings->shared);
    if (rings->file >= 0) close(rings->file);
    free(rings);
}

/* A large payload leaves the cache before it is read, so its stores go around the cache. That spares fetching
 * the memory that they overwrite. */
static void copy(void *to, const void *from, size_t bytes)
{
    size_t streamed = 0;
#ifdef __x86_64__
    if (bytes >= STREAMED_FROM_BYTES && (uintptr_t)to % LINE_BYTES == 0)
        streamed = bytes - bytes % LINE_BYTES;
    for (size_t i = 0; i < streamed / sizeof(__m128i); i++)
        _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
    _mm_sfence();
#endif
    memcpy((uint8_t *)to + streamed, (const uint8_t *)from + streamed, bytes - streamed);
}

static uint64_t untaken_bytes(const struct rings *rings)
{
    uint64_t taken = atomic_load(&rings->shared->from[rings->side].taken_until);
    return rings->put_until - MIN_OF(MAX_OF(taken, rings->put_from), rings->put_until);
}

bool rings_have_room(const struct rings *rings)
{
    return !rings || untaken_bytes(rings) <= RING_BYTES / 2;
}

bool rings_put(struct rings *rings, const struct buffer *payload, Wire__Envelope *message)
{
    if (!rings || !atomic_load(&rings->shared->accepted) || payload->bytes < LEAST_PAYLOAD_BYTES)
        return false;
    uint64_t untaken = untaken_bytes(rings);
    if (untaken + payload->bytes > RING_BYTES) return false;
    /* An empty ring starts again at its beginning, so light traffic stays in a few warm pages. */
    if (untaken == 0) rings->put_from = rings->put_until = round_up(rings->put_until, RING_BYTES);
    uint8_t *ring = rings->shared->from[rings->side].bytes;
    size_t at = rings->put_until % RING_BYTES, first = MIN_OF(payload->bytes, RING_BYTES - at);
    copy(ring + at, payload->data, first);
    copy(ring, (const uint8_t *)payload->data + first, payload->bytes - first);
    message->ring_position = rings->put_until;
    message->ring_bytes = (uint32_t)payload->bytes;
    rings->put_until += round_up(payload->bytes, LINE_BYTES);
    return true;
}

struct buffer *rings_take(struct rings *rings, const Wire__Envelope *message)
{
    struct buffer *payload =
        rings && message->ring_bytes <= RING_BYTES ? buffer_create(message->ring_bytes) : NULL;
    if (!payload) return NULL;
    const uint8_t *ring = rings->shared->from[!rings->side].bytes;
    size_t at = message->ring_position % RING_BYTES, first = MIN_OF(payload->bytes, RING_BYTES - at);
    copy(payload->data, ring + at, first);
    copy((uint8_t *)payload->data + first, ring, payload->bytes - first);
    atomic_store(&rings->shared->from[!rings->side].taken_until,
                 message->ring_position + round_up(payload->bytes, LINE_BYTES));
    return payload;
}
