/* Reads safetensors files, and checks their checksums. */
#include "common/tensor_file/safetensors.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/durable_file.h"
#include "common/tensor_file/safetensors_format.h"
#include "common/util.h"

enum { MAX_HEADER_BYTES = 100000000 };

static uint64_t header_length(const void *content)
{
    uint64_t length = 0;
    memcpy(&length, content, sizeof length);
    return length;
}

bool safetensors_recognize(const void *content, size_t bytes)
{
    return bytes > LENGTH_BYTES && ((const char *)content)[LENGTH_BYTES] == '{' &&
           header_length(content) <= MAX_HEADER_BYTES;
}

static bool read_sizes(const json_t *array, uint64_t *sizes, size_t capacity)
{
    bool valid = json_is_array(array) && json_array_size(array) <= capacity;
    for (size_t i = 0; valid && i < json_array_size(array); i++) {
        const json_t *size = json_array_get(array, i);
        valid = json_is_integer(size) && json_integer_value(size) >= 0;
        sizes[i] = (uint64_t)json_integer_value(size);
    }
    return valid;
}

bool safetensors_read_form(struct file_tensor *tensor, const json_t *entry)
{
    static const char *const dtypes[] = {
        [ELEMENT_F32] = "F32", [ELEMENT_F16] = "F16", [ELEMENT_BF16] = "BF16", [ELEMENT_F64] = "F64"};
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    if (!dtype || !read_sizes(shape, tensor->shape, MAX_FILE_RANK)) return false;
    tensor->rank = (uint32_t)json_array_size(shape);
    copy_text(tensor->dtype, sizeof tensor->dtype, dtype);
    tensor->type = ELEMENT_OTHER;
    for (size_t type = 0; type < COUNT_OF(dtypes); type++)
        if (strcmp(dtype, dtypes[type]) == 0) tensor->type = (enum element_type)type;
    return file_tensor_count(tensor);
}

static bool read_entry(struct file_tensor *tensor, const json_t *entry, size_t bytes, struct error *err)
{
    uint64_t range[2] = {1, 0};
    if (!safetensors_read_form(tensor, entry) ||
        !read_sizes(json_object_get(entry, "data_offsets"), range, 2) || range[0] > range[1] ||
        (tensor->type != ELEMENT_OTHER && range[1] - range[0] != tensor->count * element_bytes(tensor->type)))
        return error_fail(err, "its entry for %.100s is malformed; fetch the file again", tensor->name);
    if (range[1] > bytes) return error_fail(err, "it is cut short, at %.100s; fetch it again", tensor->name);
    tensor->position = range[0];
    tensor->bytes = range[1] - range[0];
    return true;
}

static bool read_metadata(struct tensor_file *file, json_t *metadata, struct error *err)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value)
    {
        if (!json_is_string(value) || json_object_set(file->metadata, key, value) != 0)
            return error_fail(err, "its metadata's %.100s is no string; fetch the file again", key);
    }
    return true;
}

static bool read_entries(struct tensor_file *file, json_t *header, size_t bytes, struct error *err)
{
    if (json_object_size(header) > MAX_FILE_TENSORS)
        return error_fail(err, "it has more than %d tensors; give one model's weights", MAX_FILE_TENSORS);
    file->tensors = calloc(json_object_size(header) + 1, sizeof *file->tensors);
    if (!file->tensors) return error_fail(err, "no memory to read it; free some");
    size_t claimed = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, name, entry)
    {
        if (strcmp(name, METADATA_KEY) == 0) continue;
        struct file_tensor *tensor = &file->tensors[file->count++];
        tensor->name = strdup(name);
        if (!tensor->name) return error_fail(err, "no memory to read it; free some");
        if (!read_entry(tensor, entry, bytes, err)) return false;
        claimed += tensor->bytes;
    }
    if (claimed != bytes) return error_fail(err, "its tensors overlap or leave bytes over; fetch it again");
    return read_metadata(file, json_object_get(header, METADATA_KEY), err);
}

/* `bytes` are the whole file's, though `content` need hold only the header. Gives the tensors no data. */
static bool parse_header(struct tensor_file *file, const void *content, size_t bytes, struct error *err)
{
    if (!safetensors_recognize(content, bytes))
        return error_fail(err, "it has no safetensors header; fetch it again");
    const char *text = (const char *)content + LENGTH_BYTES;
    size_t length = header_length(content);
    if (length > bytes - LENGTH_BYTES)
        return error_fail(err, "it is cut short, in its header; fetch it again");
    json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
    bool valid = header ? read_entries(file, header, bytes - LENGTH_BYTES - length, err)
                        : error_fail(err, "its header is not valid JSON; fetch it again");
    json_decref(header);
    for (size_t i = 0; i < file->count; i++) file->tensors[i].position += LENGTH_BYTES + length;
    return valid;
}

bool safetensors_parse(struct tensor_file *file, const void *content, size_t bytes, struct error *err)
{
    if (!parse_header(file, content, bytes, err)) return false;
    for (size_t i = 0; i < file->count; i++)
        file->tensors[i].data = (const char *)content + file->tensors[i].position;
    return true;
}

/* Sets errno on failure: to EIO if the file has shrunk since its size was taken. */
static bool read_exactly(FILE *stream, void *to, size_t bytes)
{
    errno = EIO;
    return fread(to, 1, bytes, stream) == bytes;
}

/* As much of the file as parse_header will look at. Sets errno on NULL. */
static char *read_header(FILE *stream, size_t file_bytes)
{
    char start[LENGTH_BYTES + 1] = {0};
    if (!read_exactly(stream, start, MIN_OF(sizeof start, file_bytes))) return NULL;
    size_t rest = 0;
    if (safetensors_recognize(start, file_bytes) && header_length(start) > 0)
        rest = MIN_OF(header_length(start), file_bytes - LENGTH_BYTES) - 1;
    char *header = malloc(sizeof start + rest);
    if (header && read_exactly(stream, header + sizeof start, rest))
        return memcpy(header, start, sizeof start);
    free(header);
    return NULL;
}

static int by_position(const void *a, const void *b)
{
    uint64_t left = ((const struct file_tensor *)a)->position,
             right = ((const struct file_tensor *)b)->position;
    return (left > right) - (left < right);
}

/* Sets errno on failure. */
static bool hash_tensors(struct tensor_file *file)
{
    enum { BLOCK_BYTES = 256 << 10 };
    qsort(file->tensors, file->count, sizeof *file->tensors, by_position);
    XXH3_state_t *state = XXH3_createState();
    char *block = malloc(BLOCK_BYTES);
    bool read = state && block;
    for (size_t i = 0, position = 0; read && i < file->count; i++) {
        struct file_tensor *tensor = &file->tensors[i];
        read = tensor->position == position || fseeko(file->stream, (off_t)tensor->position, SEEK_SET) == 0;
        position = tensor->position + tensor->bytes;
        XXH3_64bits_reset(state);
        for (size_t done = 0, bytes; read && done < tensor->bytes; done += bytes) {
            bytes = MIN_OF(tensor->bytes - done, BLOCK_BYTES);
            read = read_exactly(file->stream, block, bytes);
            if (read) XXH3_64bits_update(state, block, bytes);
        }
        tensor->hash = XXH3_64bits_digest(state);
        if (!read || tensor->bytes > sizeof(uint64_t)) continue;
        tensor->data = tensor->owned = malloc(sizeof(uint64_t));
        read = tensor->owned && memcpy(tensor->owned, block, tensor->bytes);
    }
    XXH3_freeState(state);
    free(block);
    return read;
}

struct tensor_file *safetensors_scan(const char *path, struct error *err)
{
    struct stat status;
    FILE *stream = fopen(path, "rbe");
    char *header =
        stream && fstat(fileno(stream), &status) == 0 ? read_header(stream, (size_t)status.st_size) : NULL;
    struct tensor_file *file =
        header ? tensor_file_parse(path, header, (size_t)status.st_size, parse_header, err) : NULL;
    if (file) {
        file->stream = stream;
        file->path = strdup(path);
    }
    bool scanned = file && file->path && hash_tensors(file) && tensor_file_sort(file, err);
    int number = errno;
    if (!scanned && (file || !header)) error_reading(err, path, number);
    if (stream && !file) fclose(stream);
    free(header);
    if (scanned) return file;
    tensor_file_close(file);
    errno = number;
    return NULL;
}

json_t *safetensors_peek_metadata(const char *path)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream) return NULL;
    char length[LENGTH_BYTES];
    errno = 0;
    json_t *header =
        fread(length, sizeof length, 1, stream) ? json_loadf(stream, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    /* The parser may have cleared errno since a read failed. */
    int number = ferror(stream) ? (errno ? errno : EIO) : errno == ENOMEM ? ENOMEM : 0;
    fclose(stream);
    json_t *metadata = json_incref(json_object_get(header, METADATA_KEY));
    if (header && !metadata) metadata = json_object();
    json_decref(header);
    errno = number;
    return metadata;
}

uint64_t safetensors_tensor_term(const struct file_tensor *tensor, uint64_t data_hash)
{
    uint64_t term = XXH3_64bits_withSeed(tensor->name, strlen(tensor->name), data_hash + tensor->type);
    return XXH3_64bits_withSeed(tensor->shape, tensor->rank * sizeof *tensor->shape, term);
}

void safetensors_format_checksum(uint64_t tensor_digest, json_t *metadata, char text[CHECKSUM_BYTES])
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value)
    {
        if (strcmp(key, "checksum") == 0) continue;
        tensor_digest += XXH3_64bits_withSeed(json_string_value(value), json_string_length(value),
                                              XXH3_64bits(key, strlen(key)));
    }
    snprintf(text, CHECKSUM_BYTES, "%016" PRIx64, tensor_digest);
}

uint64_t safetensors_digest_of(const struct file_tensor *tensor, const char *name)
{
    struct file_tensor renamed = *tensor;
    renamed.name = (char *)name;
    return safetensors_tensor_term(&renamed,
                                   tensor->data ? XXH3_64bits(tensor->data, tensor->bytes) : tensor->hash);
}

uint64_t safetensors_tensor_digest(const struct tensor_file *file)
{
    uint64_t digest = 0;
    for (const struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        digest += safetensors_digest_of(tensor, tensor->name);
    return digest;
}

bool safetensors_checksum_holds(const struct tensor_file *file)
{
    const char *stated = json_string_value(json_object_get(file->metadata, "checksum"));
    if (!stated) return false;
    char actual[CHECKSUM_BYTES];
    safetensors_format_checksum(safetensors_tensor_digest(file), file->metadata, actual);
    return strcmp(stated, actual) == 0;
}
