#include "worker/engine/holdings.h"

#include <stdlib.h>

#include "common/util.h"

enum holding_kind { MEMORY, PINNED, ARRAY, FENCE, RECORDING };

struct holding {
    enum holding_kind kind;
    void *object;
    struct holding *older;
};

static void release_object(const struct holdings *holdings, enum holding_kind kind, void *object)
{
    switch (kind) {
    case MEMORY: holdings->backend->deallocate(holdings->device, object); break;
    case PINNED: holdings->backend->deallocate_host(object); break;
    case ARRAY: free(object); break;
    case FENCE: holdings->backend->fence_destroy(object); break;
    case RECORDING: holdings->backend->recording_destroy(object); break;
    }
}

static void *hold(struct holdings *holdings, enum holding_kind kind, void *object)
{
    struct holding *holding = object ? malloc(sizeof *holding) : NULL;
    if (holding) {
        *holding = (struct holding){kind, object, holdings->newest};
        holdings->newest = holding;
        return object;
    }
    if (object) release_object(holdings, kind, object);
    if (!holdings->error.code)
        error_fail(&holdings->error, "no memory to open a device; free some and try again");
    return NULL;
}

void *hold_memory(struct holdings *holdings, size_t bytes)
{
    if (holdings->error.code) return NULL;
    return hold(holdings, MEMORY, holdings->backend->allocate(holdings->device, bytes, &holdings->error));
}

void *hold_pinned(struct holdings *holdings, size_t bytes)
{
    if (holdings->error.code) return NULL;
    void *memory = holdings->backend->allocate_host(holdings->device, bytes, &holdings->error);
    return hold(holdings, PINNED, memory ? memset(memory, 0, bytes) : NULL);
}

void *hold_array(struct holdings *holdings, size_t count, size_t element_bytes)
{
    return holdings->error.code ? NULL : hold(holdings, ARRAY, calloc(MAX_OF(count, 1), element_bytes));
}

struct fence *hold_fence(struct holdings *holdings)
{
    if (holdings->error.code) return NULL;
    return hold(holdings, FENCE, holdings->backend->fence_create(holdings->device, &holdings->error));
}

struct recording *hold_recording(struct holdings *holdings, enum queue queue)
{
    struct error later;
    struct error *err = holdings->error.code ? &later : &holdings->error;
    return hold(holdings, RECORDING, holdings->backend->record_end(holdings->device, queue, err));
}

bool holdings_sound(const struct holdings *holdings, struct error *err)
{
    if (holdings->error.code) *err = holdings->error;
    return !holdings->error.code;
}

void holdings_release(struct holdings *holdings)
{
    while (holdings->newest) {
        struct holding *holding = holdings->newest;
        holdings->newest = holding->older;
        release_object(holdings, holding->kind, holding->object);
        free(holding);
    }
}
