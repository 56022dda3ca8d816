/* A record is a length, its CRC, a tf.Example and its CRC. The message is walked in place, so that the image
 * in it need not be copied. */
#include <inttypes.h>

#include "common/crc32c.h"
#include "common/util.h"
#include "feeder/data/shard.h"

enum { LENGTH_BYTES = 8, CRC_BYTES = 4, HEAD_BYTES = LENGTH_BYTES + CRC_BYTES };
enum wire_type { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };
enum { FIRST_FIELD = 1, MAP_VALUE = 2, BYTES_LIST = 1, INT64_LIST = 3 };

/* Each in order of preference. The first label is ImageNet's, which counts from 1. */
static const char *const image_keys[] = {"image/encoded", "image", "image_raw", "img", NULL};
static const char *const label_keys[] = {"image/class/label", "label", "class", "target", NULL};
static const char *const class_keys[] = {"image/class/synset", "image/class/text", "label", "class", NULL};
static const char *const name_keys[] = {"image/filename", "file_name", "image_name", NULL};
static const char *const split_keys[] = {"split", "image/split", NULL};

static struct bytes after(struct bytes bytes, size_t count)
{
    return (struct bytes){bytes.data + count, bytes.size - count};
}

static bool take_varint(struct bytes *rest, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < MIN_OF(rest->size, 10); i++) {
        *value |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
        if (rest->data[i] & 0x80) continue;
        *rest = after(*rest, i + 1);
        return true;
    }
    return false;
}

/* Moves past the next field with this number, and gives its encoded value. */
static bool take_field(struct bytes *rest, uint64_t number, struct bytes *value)
{
    for (uint64_t tag, size; take_varint(rest, &tag);) {
        struct bytes ahead = *rest;
        switch (tag & 7) {
        case WIRE_VARINT:
            if (!take_varint(&ahead, &size)) return false;
            size = rest->size - ahead.size;
            break;
        case WIRE_BYTES:
            if (!take_varint(rest, &size)) return false;
            break;
        case WIRE_64_BITS: size = 8; break;
        case WIRE_32_BITS: size = 4; break;
        default: return false;
        }
        if (size > rest->size) return false;
        *value = (struct bytes){rest->data, size};
        *rest = after(*rest, size);
        if (tag >> 3 == number) return true;
    }
    return false;
}

static bool find_field(struct bytes message, uint64_t number, struct bytes *value)
{
    return take_field(&message, number, value);
}

/* The list of the first of `keys` that has one of this kind, not empty. Returns that key's place, or -1. */
static int find_list(struct bytes example, const char *const *keys, uint64_t kind, struct bytes *list)
{
    struct bytes features, entry, key, feature, value;
    if (!find_field(example, FIRST_FIELD, &features)) return -1;
    for (int i = 0; keys[i]; i++)
        for (struct bytes rest = features; take_field(&rest, FIRST_FIELD, &entry);)
            if (find_field(entry, FIRST_FIELD, &key) && key.size == strlen(keys[i]) &&
                memcmp(key.data, keys[i], key.size) == 0 && find_field(entry, MAP_VALUE, &feature) &&
                find_field(feature, kind, list) && find_field(*list, FIRST_FIELD, &value))
                return i;
    return -1;
}

/* The first value of such a list. */
static bool find_bytes(struct bytes example, const char *const *keys, struct bytes *value)
{
    struct bytes list;
    return find_list(example, keys, BYTES_LIST, &list) >= 0 && find_field(list, FIRST_FIELD, value);
}

/* Takes a number, or the place of the one 1 in a list of three or more that is otherwise 0. */
static void read_number(struct bytes list, struct shard_entry *entry)
{
    uint64_t count = 0, sum = 0, marked = 0;
    for (struct bytes packed; take_field(&list, FIRST_FIELD, &packed);) {
        for (uint64_t number; take_varint(&packed, &number); count++) {
            if (count == 0) entry->number = (int64_t)number;
            if (number == 1) marked = count;
            sum += MIN_OF(number, 2);
        }
    }
    if (count == 1)
        entry->flags |= ENTRY_NUMBERED;
    else if (count > 2 && sum == 1)
        *entry = (struct shard_entry){
            .offset = entry->offset, .size = entry->size, .number = (int64_t)marked, .flags = ENTRY_NUMBERED};
    else
        entry->flags = count > 1 ? ENTRY_SEVERAL_LABELS : 0;
}

static void find_text(struct bytes example, const char *const *keys, char *to, size_t capacity)
{
    struct bytes value;
    to[0] = '\0';
    if (find_bytes(example, keys, &value))
        copy_text(to, MIN_OF(capacity, value.size + 1), (const char *)value.data);
}

static bool crc_follows(const uint8_t *data, size_t size)
{
    return crc32c_masked(data, size) == little32(data + size);
}

static bool open_record(struct bytes record, struct bytes *example)
{
    if (record.size < HEAD_BYTES + CRC_BYTES) return false;
    *example = (struct bytes){record.data + HEAD_BYTES, record.size - HEAD_BYTES - CRC_BYTES};
    return crc_follows(example->data, example->size);
}

bool tfrecord_is_recognised(struct bytes start)
{
    return start.size >= HEAD_BYTES && crc_follows(start.data, LENGTH_BYTES);
}

enum outcome tfrecord_image(struct bytes record, struct bytes *image, struct error *err)
{
    struct bytes example;
    if (!open_record(record, &example)) return outcome_damaged(err, "the record fails its CRC");
    if (!find_bytes(example, image_keys, image)) return outcome_damaged(err, "the record has no image");
    return OUTCOME_OK;
}

static bool add_record(struct shard *shard, uint64_t offset, struct bytes record, struct error *err)
{
    struct shard_entry entry = {.offset = offset, .size = record.size};
    struct bytes example, value;
    /* Kept, so that it is named and counted like any damaged image. */
    if (!open_record(record, &example)) return shard_add(shard, &entry, "", "", err);

    char name[256], class_name[256], split[256];
    find_text(example, name_keys, name, sizeof name);
    find_text(example, class_keys, class_name, sizeof class_name);
    int key = find_list(example, label_keys, INT64_LIST, &value);
    if (key == 0) entry.flags = ENTRY_FROM_ONE;
    if (key >= 0) read_number(value, &entry);
    if (key < 0 && find_list(example, class_keys, BYTES_LIST, &value) >= 0) {
        struct bytes text;
        take_field(&value, FIRST_FIELD, &text);
        if (take_field(&value, FIRST_FIELD, &text)) entry.flags = ENTRY_SEVERAL_LABELS;
    }
    if (!entry.flags && !class_name[0]) entry.flags = ENTRY_UNLABELLED;
    find_text(example, split_keys, split, sizeof split);
    entry.split = split_hint_within(split);
    if (find_bytes(example, image_keys, &value)) return shard_add(shard, &entry, name, class_name, err);
    return error_usage(
        err, "%s: the record at byte %" PRIu64 " has no image; write the feature image/encoded, or image",
        shard->source.path, offset);
}

bool tfrecord_scan(struct shard *shard, struct error *err)
{
    for (uint64_t offset = 0; offset < shard->size;) {
        const uint8_t *head = shard_peek(shard, offset, HEAD_BYTES, err);
        if (!head) return false;
        if (!crc_follows(head, LENGTH_BYTES) || little32(head + 4) != 0)
            return error_fail(err, "%s is corrupt at byte %" PRIu64 "; fetch it again", shard->source.path,
                              offset);
        size_t size = HEAD_BYTES + (size_t)little32(head) + CRC_BYTES;
        const uint8_t *record = shard_peek(shard, offset, size, err);
        if (!record || !add_record(shard, offset, (struct bytes){record, size}, err)) return false;
        offset += size;
    }
    return true;
}
