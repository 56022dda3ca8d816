#include "worker/engine/device_resources.h"

#include <stdlib.h>

#include "common/util.h"

enum resource_kind { MEMORY, PINNED, ARRAY, FENCE, RECORDING };

struct resource {
    enum resource_kind kind;
    void *object;
    struct resource *older;
};

static void release_object(const struct device_resources *resources, enum resource_kind kind, void *object)
{
    switch (kind) {
    case MEMORY: resources->backend->deallocate(resources->device, object); break;
    case PINNED: resources->backend->deallocate_host(object); break;
    case ARRAY: free(object); break;
    case FENCE: resources->backend->fence_destroy(object); break;
    case RECORDING: resources->backend->recording_destroy(object); break;
    }
}

static void *track(struct device_resources *resources, enum resource_kind kind, void *object)
{
    struct resource *resource = object ? malloc(sizeof *resource) : NULL;
    if (resource) {
        *resource = (struct resource){kind, object, resources->newest};
        resources->newest = resource;
        return object;
    }
    if (object) release_object(resources, kind, object);
    if (!resources->error.code)
        error_fail(&resources->error, "no memory to open a device; free some and try again");
    return NULL;
}

void *resources_allocate(struct device_resources *resources, size_t bytes)
{
    if (resources->error.code) return NULL;
    return track(resources, MEMORY,
                 resources->backend->allocate(resources->device, bytes, &resources->error));
}

void *resources_allocate_pinned(struct device_resources *resources, size_t bytes)
{
    if (resources->error.code) return NULL;
    void *memory = resources->backend->allocate_host(resources->device, bytes, &resources->error);
    return track(resources, PINNED, memory ? memset(memory, 0, bytes) : NULL);
}

void *resources_calloc(struct device_resources *resources, size_t count, size_t element_bytes)
{
    return resources->error.code ? NULL : track(resources, ARRAY, calloc(MAX_OF(count, 1), element_bytes));
}

struct fence *resources_create_fence(struct device_resources *resources)
{
    if (resources->error.code) return NULL;
    return track(resources, FENCE, resources->backend->fence_create(resources->device, &resources->error));
}

struct recording *resources_end_recording(struct device_resources *resources, enum queue queue)
{
    struct error later;
    struct error *err = resources->error.code ? &later : &resources->error;
    return track(resources, RECORDING, resources->backend->record_end(resources->device, queue, err));
}

bool resources_ok(const struct device_resources *resources, struct error *err)
{
    if (resources->error.code) *err = resources->error;
    return !resources->error.code;
}

void resources_release(struct device_resources *resources)
{
    while (resources->newest) {
        struct resource *resource = resources->newest;
        resources->newest = resource->older;
        release_object(resources, resource->kind, resource->object);
        free(resource);
    }
}
