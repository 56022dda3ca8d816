#include "vision/weights/formats/npz.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/util.h"
#include "vision/weights/formats/zip_archive.h"

enum { MAX_ARRAY_HEADER = 1024 };

/* The text after `'key':` in the Python dictionary that heads an array; empty if there is none. */
static const char *field(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "': ") : "";
}

static bool read_shape(struct file_tensor *tensor, const char *at)
{
    if (*at++ != '(') return false;
    while (isdigit((unsigned char)*at) && tensor->rank < MAX_FILE_RANK) {
        char *end = NULL;
        tensor->shape[tensor->rank++] = strtoull(at, &end, 10);
        at = end + strspn(end, "L, "); /* Python 2 wrote 64L. */
    }
    return *at == ')' && file_tensor_count(tensor);
}

static enum element_type type_of(const char *description)
{
    if (has_prefix(description, "<f4'")) return ELEMENT_F32;
    if (has_prefix(description, "<f2'")) return ELEMENT_F16;
    return has_prefix(description, "<f8'") ? ELEMENT_F64 : ELEMENT_OTHER;
}

static bool from_column_major(struct file_tensor *tensor)
{
    struct file_tensor stated = *tensor;
    uint32_t reversed[MAX_FILE_RANK] = {0};
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        reversed[axis] = tensor->rank - 1 - axis;
        tensor->shape[axis] = stated.shape[reversed[axis]];
    }
    return file_tensor_permute(tensor, reversed);
}

/* `tensor->owned` holds one .npy file. */
static bool parse_array(struct file_tensor *tensor, size_t bytes)
{
    static const char magic[] = "\x93NUMPY";
    enum { VERSION_AT = 6, LENGTH_AT = 8, LONGEST_PREAMBLE = 12 };
    const unsigned char *content = tensor->owned;
    if (bytes < LONGEST_PREAMBLE || memcmp(content, magic, strlen(magic)) != 0) return false;
    uint32_t length = 0;
    size_t length_bytes = content[VERSION_AT] == 1 ? 2 : 4;
    memcpy(&length, content + LENGTH_AT, length_bytes);
    size_t start = LENGTH_AT + length_bytes;
    if (length > bytes - start) return false;
    char header[MAX_ARRAY_HEADER] = "";
    memcpy(header, content + start, MIN_OF(length, sizeof header - 1));

    tensor->data = content + start + length;
    tensor->bytes = bytes - start - length;
    tensor->type = type_of(field(header, "'descr"));
    if (!read_shape(tensor, field(header, "'shape"))) return false;
    if (tensor->type == ELEMENT_OTHER) return true;
    return tensor->bytes == tensor->count * element_bytes(tensor->type) &&
           (*field(header, "'fortran_order") != 'T' || from_column_major(tensor));
}

static bool read_member(zip_t *archive, const zip_stat_t *member, struct file_tensor *tensor)
{
    size_t length = strlen(member->name);
    size_t suffix = strlen(".npy");
    if (length > suffix && strcmp(member->name + length - suffix, ".npy") == 0) length -= suffix;
    tensor->name = strndup(member->name, length);
    tensor->owned = zip_archive_unpack(archive, member);
    return tensor->name && tensor->owned && parse_array(tensor, member->size);
}

static bool read_members(struct tensor_file *file, zip_t *archive, struct error *err)
{
    zip_int64_t count = zip_get_num_entries(archive, 0);
    if (count < 0 || count > MAX_FILE_TENSORS)
        return error_fail(err, "it has more than %d arrays; give one model's weights", MAX_FILE_TENSORS);
    file->tensors = calloc((size_t)count + 1, sizeof *file->tensors);
    if (!file->tensors) return error_fail(err, "no memory to read it; free some");
    for (zip_int64_t i = 0; i < count; i++) {
        zip_stat_t member;
        if (zip_stat_index(archive, (zip_uint64_t)i, 0, &member) != 0)
            return error_fail(err, "its list of arrays is damaged; fetch it again");
        if (!read_member(archive, &member, &file->tensors[file->count++]))
            return error_fail(err, "its %.100s is damaged or no NumPy array; give an intact .npz",
                              member.name);
    }
    return true;
}

/* `belfry export` keeps its metadata in the archive's comment. */
static void read_comment(struct tensor_file *file, zip_t *archive)
{
    const char *comment = zip_get_archive_comment(archive, NULL, ZIP_FL_ENC_RAW);
    json_t *metadata = comment ? json_loads(comment, 0, NULL) : NULL;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value)
    {
        if (json_is_string(value)) json_object_set(file->metadata, key, value);
    }
    json_decref(metadata);
}

bool npz_parse(struct tensor_file *file, const void *content, size_t bytes, struct error *err)
{
    zip_t *archive = zip_archive_open(content, bytes, err);
    if (!archive) return false;
    read_comment(file, archive);
    bool valid = read_members(file, archive, err);
    zip_discard(archive);
    return valid;
}
