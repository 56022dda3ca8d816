/* device_resources.h: the memory, fences and recordings that were made on one device, freed together.
 * After a failure every call returns NULL, so a series of calls needs only one resources_ok at its end. */
#pragma once
#include "worker/backend.h"

struct device_resources {
    const struct backend *backend;
    struct device *device;
    struct error error;
    struct resource *newest;
};

void *resources_allocate(struct device_resources *resources, size_t bytes); /* On the device; zeroed. */
void *resources_allocate_pinned(struct device_resources *resources, size_t bytes); /* Zeroed. */
void *resources_calloc(struct device_resources *resources, size_t count,
                       size_t element_bytes); /* On the heap; zeroed. */
struct fence *resources_create_fence(struct device_resources *resources);
/* Ends the recording that record_begin began. */
struct recording *resources_end_recording(struct device_resources *resources, enum queue queue);

/* Whether nothing has failed; otherwise fills `err`. */
bool resources_ok(const struct device_resources *resources, struct error *err);
/* No queued work may still use them. */
void resources_release(struct device_resources *resources);
