/* dataset_info.h: all that the servers know of a job's data. A feeder reports it, or else a program's worker.
 */
#pragma once
#include <jansson.h>
#include <stdbool.h>

#include "proto/wire.pb-c.h"

#define MAX_TRAIN_SAMPLES (UINT64_C(1) << 40)
#define MAX_VAL_SAMPLES INT32_MAX

struct dataset_info {
    uint64_t train_samples, val_samples;
    uint64_t fingerprint; /* Of the content and its split, not of where the data lies. */
    /* What else the task wants to know: an object of strings, which only the task reads. A checkpoint's
     * metadata has the same keys, and so can serve as the details of its run's data. May be NULL. */
    json_t *details;
    const Wire__Proposal *proposal; /* Borrowed. NULL unless a program has brought its job along. */
};

/* For a message from a peer, which may be NULL. */
bool dataset_is_valid(const Wire__Dataset *wire);
/* NULL when memory is short. */
Wire__Dataset *dataset_copy(const Wire__Dataset *wire);
void dataset_free(Wire__Dataset *copy); /* Accepts NULL. */

/* The caller releases the details. */
struct dataset_info dataset_from_wire(const Wire__Dataset *wire);
/* The caller frees the details, which are NULL when memory is short. */
Wire__Dataset dataset_to_wire(const struct dataset_info *info);
