/* fetcher.h: memory that will be needed soon, and is brought into the cache while products compute.
 *
 * A core waits for memory and does arithmetic at the same time only if it asks for a line now and then. Asked
 * for many at once, it stalls. So the requests are spread evenly over the arithmetic that comes first. */
#pragma once
#include <assert.h>
#include <stdint.h>

#include "common/util.h"

struct fetcher {
    struct stretch {
        uintptr_t at, end;
    } stretches[8];
    size_t count, next;
    size_t bytes; /* Of all stretches. */
    float pace;   /* Bytes for each multiply-add of two floats. */
};

/* Ignores NULL. */
static inline void fetcher_add(struct fetcher *fetcher, const float *tensor, size_t first, size_t floats)
{
    if (!tensor || floats == 0) return;
    assert(fetcher->count < COUNT_OF(fetcher->stretches));
    const uintptr_t at = (uintptr_t)(tensor + first);
    fetcher->stretches[fetcher->count++] = (struct stretch){at, at + floats * sizeof(float)};
    fetcher->bytes += floats * sizeof(float);
}

/* Has everything arrive a little before this much arithmetic is over. */
static inline void fetcher_spread(struct fetcher *fetcher, size_t multiply_adds)
{
    fetcher->pace = 1.1F * (float)fetcher->bytes / (float)MAX_OF(multiply_adds, 1);
}

/* A product's own copy of the fetcher's place, which stays in registers. */
struct requests {
    struct stretch stretch;
    size_t step; /* In bytes. */
};

/* With nothing left to fetch, the requests stay on a line that is in the cache. */
static inline struct requests requests_of_stretch(const struct fetcher *fetcher, size_t step)
{
    if (fetcher->next == fetcher->count) return (struct requests){{(uintptr_t)fetcher, UINTPTR_MAX}, 0};
    return (struct requests){fetcher->stretches[fetcher->next], step};
}

/* For a loop that makes a request after every so many multiply-adds. */
static inline struct requests requests_begin(const struct fetcher *fetcher, size_t multiply_adds)
{
    enum { LINE_BYTES = 64 };
    const float bytes = fetcher->pace * (float)multiply_adds;
    return requests_of_stretch(fetcher, bytes < LINE_BYTES - 1 ? (size_t)(int)bytes + 1 : LINE_BYTES);
}

static inline void request(struct requests *requests)
{
    __builtin_prefetch((const void *)requests->stretch.at, 0, 2); /* Into the second-level cache. */
    requests->stretch.at += requests->step;
}

/* Call it every few requests: they may run past a stretch's end until then. */
static inline void requests_go_on(struct fetcher *fetcher, struct requests *requests)
{
    if (requests->stretch.at < requests->stretch.end) return;
    fetcher->next++;
    *requests = requests_of_stretch(fetcher, requests->step);
}

static inline void requests_end(struct fetcher *fetcher, struct requests requests)
{
    if (requests.step) fetcher->stretches[fetcher->next] = requests.stretch;
}
