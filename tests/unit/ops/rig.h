/* rig.h: a device and guarded memory on it, reached through the backend's table alone.
 * Anything that goes wrong fails the running cmocka test. */
#pragma once
#include "worker/backend.h"

enum { RIG_BLOCKS = 32 };

struct rig {
    const struct backend *backend;
    struct device *device;
    struct fence *fence;
    struct block {
        char *memory;
        size_t bytes;
    } blocks[RIG_BLOCKS];
    int block_count;
};

void rig_open(struct rig *rig, const struct backend *backend, const struct device_config *config);
/* Checks first that nothing was written around any block. */
void rig_close(struct rig *rig);

/* Poisoned, as are its guards. NULL for no bytes. */
void *rig_allocate(struct rig *rig, size_t bytes);
/* Fills a block with bytes that are NaN in every format, so that any use of them shows. Accepts NULL. */
void rig_poison(struct rig *rig, void *memory);
bool is_poison(const void *host, size_t bytes);

/* These wait until the bytes have arrived. rig_copy_in allocates a block for them. */
void *rig_copy_in(struct rig *rig, const void *host, size_t bytes);
void rig_download(struct rig *rig, void *host, const void *memory, size_t bytes);
void rig_wait(struct rig *rig, enum queue queue);
