#include "feeder/data/shard.h"

#include <inttypes.h>

#include "common/util.h"
#include "feeder/data/disk.h"

const uint8_t *shard_peek(struct shard *shard, uint64_t offset, uint64_t size, struct error *err)
{
    if (offset > shard->size || size > shard->size - offset || size > MAX_SAMPLE_BYTES) {
        error_fail(err, "%s is cut short or corrupt after byte %" PRIu64 "; fetch it again",
                   shard->source.path, MIN_OF(offset, shard->size));
        return NULL;
    }
    if (shard->source.memory) return shard->source.memory + offset;
    uint8_t *to = scratch_reserve(&shard->window, size, err);
    if (!to || read_range(shard->file, offset, size, to, err)) return to;
    error_fail(err, "cannot read %s (%s); check the disk", shard->source.path, err->message);
    return NULL;
}

static bool append(struct shard *shard, const void *data, size_t size, struct error *err)
{
    if (!array_reserve(&shard->index, &shard->index_capacity, shard->index_bytes + size, 1, err))
        return false;
    memcpy(shard->index + shard->index_bytes, data, size);
    shard->index_bytes += size;
    return true;
}

bool shard_add(struct shard *shard, const struct shard_entry *entry, const char *name, const char *class_name,
               struct error *err)
{
    return append(shard, entry, sizeof *entry, err) && append(shard, name, strlen(name) + 1, err) &&
           append(shard, class_name, strlen(class_name) + 1, err);
}
