#include "vision/weights/formats/torch_storage.h"

#include <stdlib.h>

#include "common/util.h"
#include "vision/weights/formats/zip_archive.h"

/* The items of the tuple that describes a storage. A view, in old files, is (key, offset, count). */
enum { TAG, TYPE, KEY, DEVICE, COUNT, VIEW };
enum { VIEW_OFFSET = 1, MAX_KEY_BYTES = 64, MAX_PICKLE_BYTES = 100000000 };

static const struct {
    const char *name;
    enum element_type type;
    size_t bytes;
} storage_types[] = {
    {"FloatStorage", ELEMENT_F32, 4},          {"HalfStorage", ELEMENT_F16, 2},
    {"BFloat16Storage", ELEMENT_BF16, 2},      {"DoubleStorage", ELEMENT_F64, 8},
    {"LongStorage", ELEMENT_OTHER, 8},         {"IntStorage", ELEMENT_OTHER, 4},
    {"ShortStorage", ELEMENT_OTHER, 2},        {"QInt32Storage", ELEMENT_OTHER, 4},
    {"ComplexFloatStorage", ELEMENT_OTHER, 8}, {"ComplexDoubleStorage", ELEMENT_OTHER, 16},
};

static bool describes_storage(const struct pickle_value *value)
{
    if (value->kind != PICKLE_REFERENCE) return false;
    const struct pickle_value *key = pickle_item(value->first, KEY);
    return pickle_is_string(pickle_item(value->first, TAG), "storage") &&
           pickle_item(value->first, TYPE)->kind == PICKLE_NAME && key->kind == PICKLE_STRING &&
           key->length <= MAX_KEY_BYTES;
}

/* The types that are not listed have one byte to an element. */
static void set_type(struct torch_storage *storage, const struct pickle_value *reference)
{
    storage->type = ELEMENT_OTHER;
    storage->element_bytes = 1;
    for (size_t i = 0; i < COUNT_OF(storage_types); i++) {
        if (!pickle_is_string(pickle_item(reference->first, TYPE)->second, storage_types[i].name)) continue;
        storage->type = storage_types[i].type;
        storage->element_bytes = storage_types[i].bytes;
    }
}

static struct torch_storage *find_key(const struct torch_archive *archive, const struct pickle_value *key)
{
    bool is_key = key->kind == PICKLE_STRING && key->length <= MAX_KEY_BYTES;
    const json_t *index = is_key ? json_object_getn(archive->index_of, key->text, key->length) : NULL;
    return index ? &archive->storages.items[json_integer_value(index)] : NULL;
}

static bool add_storage(struct torch_archive *archive, const char *key, size_t key_bytes,
                        struct torch_storage storage, struct error *err)
{
    json_int_t index = (json_int_t)archive->storages.count;
    if (index == MAX_FILE_TENSORS)
        return error_fail(err, "it has more than %d tensors; give one model's weights", MAX_FILE_TENSORS);
    archive->total_bytes += storage.bytes;
    return (VECTOR_PUSH(&archive->storages, storage) &&
            json_object_setn_new_nocheck(archive->index_of, key, key_bytes, json_integer(index)) == 0) ||
           error_fail(err, "no memory to read it; free some");
}

bool torch_archive_find(const struct torch_archive *archive, const struct pickle_value *reference,
                        struct torch_storage *storage)
{
    const struct torch_storage *found =
        describes_storage(reference) ? find_key(archive, pickle_item(reference->first, KEY)) : NULL;
    if (!found || !found->data) return false;
    *storage = *found;
    set_type(storage, reference);
    uint64_t skipped = (uint64_t)pickle_item(pickle_item(reference->first, VIEW), VIEW_OFFSET)->integer;
    if (skipped > storage->bytes / storage->element_bytes) return false;
    storage->data += skipped * storage->element_bytes;
    storage->bytes -= skipped * storage->element_bytes;
    return true;
}

static bool refuse_big_endian(struct error *err)
{
    return error_fail(err, "it was saved on a big-endian machine; load and save it again on this one");
}

static bool read_member(struct torch_archive *archive, struct tensor_file *file, zip_t *zip,
                        const zip_stat_t *member, struct error *err)
{
    const char *slash = strchr(member->name, '/'), *name = slash ? slash + 1 : "";
    bool is_pickle = strcmp(name, "data.pkl") == 0 && !archive->pickle;
    bool is_order = strcmp(name, "byteorder") == 0;
    if (!is_pickle && !is_order && !has_prefix(name, "data/")) return true;
    if (is_pickle && member->size > MAX_PICKLE_BYTES)
        return error_fail(err, "its pickle has more than 100 MB; save the model's state_dict() alone");
    unsigned char *content = zip_archive_unpack(zip, member);
    if (!content)
        return error_fail(err, "its %.100s is damaged, or too large for memory; fetch the file again", name);
    if (is_pickle) {
        const unsigned char *cursor = archive->pickle = content;
        archive->root = pickle_read(&archive->reader, &cursor, content + member->size, err);
        return archive->root != NULL;
    }
    if (!VECTOR_PUSH(&file->buffers, content)) {
        free(content);
        return error_fail(err, "no memory to read it; free some");
    }
    if (is_order) return member->size == 0 || content[0] != 'b' || refuse_big_endian(err);
    const char *key = name + strlen("data/");
    return add_storage(archive, key, strlen(key),
                       (struct torch_storage){.data = content, .bytes = member->size}, err);
}

static bool open_zip(struct torch_archive *archive, struct tensor_file *file, const void *content,
                     size_t bytes, struct error *err)
{
    zip_t *zip = zip_archive_open(content, bytes, err);
    if (!zip) return false;
    bool valid = true;
    for (zip_int64_t i = 0; valid && i < zip_get_num_entries(zip, 0); i++) {
        zip_stat_t member;
        if (zip_stat_index(zip, (zip_uint64_t)i, 0, &member) == 0)
            valid = read_member(archive, file, zip, &member, err);
    }
    zip_discard(zip);
    return valid && (archive->root || error_fail(err, "it is a zip file with no data.pkl; fetch it again"));
}

/* Each is its count of elements and then the elements, whose size only the pickle knows. */
static bool place_storages(struct torch_archive *archive, const struct pickle_value *keys,
                           const unsigned char *at, const unsigned char *end, struct error *err)
{
    for (size_t i = 0; i < archive->reader.values.count; i++) {
        const struct pickle_value *value = archive->reader.values.items[i];
        if (!describes_storage(value)) continue;
        const struct pickle_value *key = pickle_item(value->first, KEY);
        struct torch_storage storage = {0};
        set_type(&storage, value);
        if (!find_key(archive, key) && !add_storage(archive, key->text, key->length, storage, err))
            return false;
    }
    for (size_t i = 0; i < keys->items.count; i++) {
        struct torch_storage *storage = find_key(archive, pickle_item(keys, i));
        uint64_t count = 0;
        size_t left = (size_t)(end - at);
        if (left >= sizeof count) memcpy(&count, at, sizeof count);
        if (!storage || left < sizeof count || count > (left - sizeof count) / storage->element_bytes)
            return error_fail(err, "it is damaged or cut short, among its tensors; fetch it again");
        storage->data = at + sizeof count;
        storage->bytes = count * storage->element_bytes;
        archive->total_bytes += storage->bytes;
        at = storage->data + storage->bytes;
    }
    return true;
}

static bool open_pickles(struct torch_archive *archive, const unsigned char *at, size_t bytes,
                         struct error *err)
{
    enum { MAGIC, VERSION, SYSTEM, OBJECT, KEYS, PICKLES, MAGIC_WITHIN = 32 };
    static const char magic[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    if (!memmem(at, MIN_OF(bytes, MAGIC_WITHIN), magic, strlen(magic)))
        return error_fail(err, "it is a Python pickle that torch.save did not write; save the model's "
                               "state_dict() with torch.save");
    const unsigned char *end = at + bytes;
    const struct pickle_value *pickles[PICKLES];
    for (int i = 0; i < PICKLES; i++) {
        pickles[i] = pickle_read(&archive->reader, &at, end, err);
        if (!pickles[i]) return false;
    }
    /* This layout's storages are little-endian whatever the machine was. */
    archive->root = pickles[OBJECT];
    return place_storages(archive, pickles[KEYS], at, end, err);
}

bool torch_archive_open(struct torch_archive *archive, struct tensor_file *file, const void *content,
                        size_t bytes, struct error *err)
{
    *archive = (struct torch_archive){.index_of = json_object()};
    return *(const char *)content == 'P' ? open_zip(archive, file, content, bytes, err)
                                         : open_pickles(archive, content, bytes, err);
}

void torch_archive_close(struct torch_archive *archive)
{
    pickle_reader_free(&archive->reader);
    free(archive->pickle);
    json_decref(archive->index_of);
    free(archive->storages.items);
}
