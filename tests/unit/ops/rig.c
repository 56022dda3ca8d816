#include "tests/unit/ops/rig.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#include "common/util.h"

enum { GUARD_BYTES = 4 * DEVICE_ALIGNMENT, POISON = 0xff };

void rig_open(struct rig *rig, const struct backend *backend, const struct device_config *config)
{
    struct error err;
    *rig = (struct rig){.backend = backend, .device = backend->open(config, &err)};
    if (rig->device) rig->fence = backend->fence_create(rig->device, &err);
    if (!rig->fence) fail_msg("%s", err.message);
}

void rig_wait(struct rig *rig, enum queue queue)
{
    struct error err;
    rig->backend->fence_record(rig->device, queue, rig->fence);
    if (!rig->backend->fence_wait(rig->fence, &err)) fail_msg("%s", err.message);
}

static void *stage(struct rig *rig, size_t bytes)
{
    struct error err;
    void *host = rig->backend->allocate_host(rig->device, bytes, &err);
    if (!host) fail_msg("%s", err.message);
    return host;
}

static void upload_staged(struct rig *rig, void *memory, void *staged, size_t bytes)
{
    rig_wait(rig, QUEUE_COMPUTE);
    rig->backend->upload(rig->device, QUEUE_IN, memory, staged, bytes);
    rig_wait(rig, QUEUE_IN);
    rig->backend->deallocate_host(staged);
}

void rig_download(struct rig *rig, void *host, const void *memory, size_t bytes)
{
    void *staged = stage(rig, bytes);
    rig_wait(rig, QUEUE_COMPUTE);
    rig->backend->download(rig->device, QUEUE_OUT, staged, memory, bytes);
    rig_wait(rig, QUEUE_OUT);
    memcpy(host, staged, bytes);
    rig->backend->deallocate_host(staged);
}

static void poison(struct rig *rig, void *memory, size_t bytes)
{
    upload_staged(rig, memory, memset(stage(rig, bytes), POISON, bytes), bytes);
}

void *rig_allocate(struct rig *rig, size_t bytes)
{
    if (bytes == 0) return NULL;
    assert_true(rig->block_count < RIG_BLOCKS);
    struct error err;
    char *start = rig->backend->allocate(rig->device, GUARD_BYTES + bytes + GUARD_BYTES, &err);
    if (!start) fail_msg("%s", err.message);
    poison(rig, start, GUARD_BYTES + bytes + GUARD_BYTES);
    rig->blocks[rig->block_count++] = (struct block){start + GUARD_BYTES, bytes};
    return start + GUARD_BYTES;
}

void rig_poison(struct rig *rig, void *memory)
{
    for (int i = 0; i < rig->block_count; i++)
        if (rig->blocks[i].memory == memory) poison(rig, memory, rig->blocks[i].bytes);
}

bool is_poison(const void *host, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (((const uint8_t *)host)[i] != POISON) return false;
    return true;
}

void *rig_copy_in(struct rig *rig, const void *host, size_t bytes)
{
    void *memory = rig_allocate(rig, bytes);
    upload_staged(rig, memory, memcpy(stage(rig, bytes), host, bytes), bytes);
    return memory;
}

void rig_close(struct rig *rig)
{
    for (int i = 0; i < rig->block_count; i++) {
        struct block block = rig->blocks[i];
        uint8_t guards[2][GUARD_BYTES];
        rig_download(rig, guards[0], block.memory - GUARD_BYTES, GUARD_BYTES);
        rig_download(rig, guards[1], block.memory + block.bytes, GUARD_BYTES);
        if (!is_poison(guards, sizeof guards))
            fail_msg("block %d, of %zu bytes, was overrun", i, block.bytes);
        rig->backend->deallocate(rig->device, block.memory - GUARD_BYTES);
    }
    rig->backend->fence_destroy(rig->fence);
    rig->backend->close(rig->device);
}
