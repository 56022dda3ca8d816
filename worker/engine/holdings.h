/* holdings.h: the memory, fences and recordings that were made on one device, freed together.
 * After a failure every call returns NULL, so a run of them needs one check, of `error.code`. */
#pragma once
#include "worker/backend.h"

struct holdings {
    const struct backend *backend;
    struct device *device;
    struct error error;
    struct holding *newest;
};

void *hold_memory(struct holdings *holdings, size_t bytes);                      /* On the device; zeroed. */
void *hold_pinned(struct holdings *holdings, size_t bytes);                      /* Zeroed. */
void *hold_array(struct holdings *holdings, size_t count, size_t element_bytes); /* On the heap; zeroed. */
struct fence *hold_fence(struct holdings *holdings);
/* Ends the recording that record_begin began. */
struct recording *hold_recording(struct holdings *holdings, enum queue queue);

/* Whether nothing has failed; otherwise fills `err`. */
bool holdings_sound(const struct holdings *holdings, struct error *err);
/* No queued work may still use them. */
void holdings_release(struct holdings *holdings);
