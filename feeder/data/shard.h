/* shard.h: one shard while it is scanned, and what tar.c and tfrecord.c provide for their formats. */
#pragma once
#include "feeder/bytes.h"
#include "feeder/data/samples.h"
#include "feeder/outcome.h"

enum { TAR_BLOCK_BYTES = 512 };

struct shard {
    struct data_source source;
    uint64_t size;
    int file;
    struct scratch window;
    uint8_t *index; /* Entries, each followed by its two names. */
    size_t index_bytes, index_capacity;
};

enum entry_flags { ENTRY_NUMBERED = 1, ENTRY_FROM_ONE = 2, ENTRY_UNLABELLED = 4, ENTRY_SEVERAL_LABELS = 8 };

/* One with neither a flag nor a class name is damaged. */
struct shard_entry {
    uint64_t offset, size;
    int64_t number;
    uint32_t flags;
    uint32_t split; /* An enum split_hint, from the record's field "split". */
};

/* Valid until the next call. A range past the end is reported as a shard that was cut short. */
const uint8_t *shard_peek(struct shard *shard, uint64_t offset, uint64_t size, struct error *err);
bool shard_add(struct shard *shard, const struct shard_entry *entry, const char *name, const char *class_name,
               struct error *err);

/* Each calls shard_add for every image. */
bool tar_scan(struct shard *shard, struct error *err);
bool tfrecord_scan(struct shard *shard, struct error *err);

bool tar_is_recognised(struct bytes start);
bool tfrecord_is_recognised(struct bytes start);

/* Checks a whole record's CRC and finds the image in it. */
enum outcome tfrecord_image(struct bytes record, struct bytes *image, struct error *err);
