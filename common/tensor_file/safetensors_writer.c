/* Writes safetensors files, with a checksum in their metadata. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/durable_file.h"
#include "common/tensor_file/safetensors.h"
#include "common/tensor_file/safetensors_format.h"
#include "common/util.h"

struct safetensors_piece {
    const void *data; /* NULL for bytes that the caller writes. */
    size_t bytes;
    const char *name; /* In the first piece of each tensor, which holds no bytes. */
};

static void add_piece(struct safetensors_writer *writer, struct safetensors_piece piece)
{
    writer->failed = writer->failed || !VECTOR_PUSH(&writer->pieces, piece);
}

void safetensors_declare(struct safetensors_writer *writer, const char *name, const char *dtype,
                         uint32_t rank, const uint32_t *shape)
{
    /* The metadata takes its place now, so that it leads the file. */
    if (!writer->header) writer->header = json_pack("{sn}", METADATA_KEY);
    json_t *sizes = json_array();
    for (uint32_t axis = 0; axis < rank; axis++)
        writer->failed |= json_array_append_new(sizes, json_integer(shape[axis])) != 0;
    json_int_t offset = (json_int_t)writer->bytes;
    writer->tensor = json_pack("{sssos[II]}", "dtype", dtype, "shape", sizes, "data_offsets", offset, offset);
    writer->failed |= json_object_set_new(writer->header, name, writer->tensor) != 0;
    add_piece(writer, (struct safetensors_piece){
                          .name = json_object_iter_key(json_object_iter_at(writer->header, name))});
}

void safetensors_append(struct safetensors_writer *writer, const void *data, size_t bytes)
{
    add_piece(writer, (struct safetensors_piece){.data = data, .bytes = bytes});
    if (writer->failed) return;
    writer->bytes += bytes;
    json_integer_set(json_array_get(json_object_get(writer->tensor, "data_offsets"), 1),
                     (json_int_t)writer->bytes);
}

static uint64_t declared_term(const struct safetensors_writer *writer, const char *name, uint64_t data_hash)
{
    struct file_tensor tensor = {.name = (char *)name};
    safetensors_read_form(&tensor, json_object_get(writer->header, name));
    return safetensors_tensor_term(&tensor, data_hash);
}

static bool digest_pieces(const struct safetensors_writer *writer, uint64_t *digest)
{
    XXH3_state_t *state = XXH3_createState();
    for (size_t i = 0; state && i < writer->pieces.count;) {
        const struct safetensors_piece *pieces = writer->pieces.items;
        const char *name = pieces[i++].name;
        bool skipped = false;
        XXH3_64bits_reset(state);
        for (; i < writer->pieces.count && !pieces[i].name; i++) {
            skipped = !pieces[i].data;
            if (!skipped) XXH3_64bits_update(state, pieces[i].data, pieces[i].bytes);
        }
        if (!skipped) *digest += declared_term(writer, name, XXH3_64bits_digest(state));
    }
    bool done = state != NULL;
    XXH3_freeState(state);
    return done;
}

static char *format_header(struct safetensors_writer *writer, json_t *metadata)
{
    uint64_t digest = writer->skipped_digest;
    if (writer->failed || !digest_pieces(writer, &digest)) return NULL;
    char checksum[CHECKSUM_BYTES];
    safetensors_format_checksum(digest, metadata, checksum);
    if (json_object_set_new(metadata, "checksum", json_string(checksum)) != 0 ||
        json_object_set(writer->header, METADATA_KEY, metadata) != 0)
        return NULL;
    return json_dumps(writer->header, JSON_COMPACT);
}

bool safetensors_write(struct safetensors_writer *writer, json_t *metadata, FILE *stream, struct error *err)
{
    char *header = format_header(writer, metadata);
    if (!header) return error_fail(err, "no memory for a safetensors header; free some");
    uint64_t length = round_up(strlen(header), LENGTH_BYTES);
    fwrite(&length, sizeof length, 1, stream);
    fprintf(stream, "%-*s", (int)length, header);
    free(header);
    for (size_t i = 0; i < writer->pieces.count && !ferror(stream); i++)
        if (writer->pieces.items[i].bytes)
            fwrite(writer->pieces.items[i].data, 1, writer->pieces.items[i].bytes, stream);
    return true;
}

void safetensors_writer_free(struct safetensors_writer *writer)
{
    json_decref(writer->header);
    free(writer->pieces.items);
    *writer = (struct safetensors_writer){0};
}

void safetensors_skip(struct safetensors_writer *writer, uint64_t bytes)
{
    safetensors_append(writer, NULL, bytes);
}

size_t safetensors_scalar_entry_bytes(const char *name)
{
    enum { PUNCTUATION_AND_NUMBERS = 96, LONGEST_ESCAPE = sizeof "\\u0000" - 1 };
    size_t bytes = PUNCTUATION_AND_NUMBERS;
    for (; *name; name++) bytes += (unsigned char)*name < ' ' || strchr("\"\\", *name) ? LONGEST_ESCAPE : 1;
    return bytes;
}

uint64_t safetensors_fix_header(struct safetensors_writer *writer, json_t *metadata, size_t spare_bytes)
{
    /* The checksum is wrong as yet, but has the right length. */
    char *header = format_header(writer, metadata);
    if (!header) return 0;
    writer->header_bytes = round_up(strlen(header) + spare_bytes, LENGTH_BYTES);
    free(header);
    return LENGTH_BYTES + writer->header_bytes;
}

void safetensors_note_hash(struct safetensors_writer *writer, const char *name, uint64_t hash)
{
    writer->skipped_digest += declared_term(writer, name, hash);
}

bool safetensors_write_around(struct safetensors_writer *writer, json_t *metadata, int file)
{
    uint64_t position = LENGTH_BYTES + writer->header_bytes;
    char *header = format_header(writer, metadata), *padded = header ? malloc(position + 1) : NULL;
    if (padded) {
        assert(strlen(header) <= writer->header_bytes);
        memcpy(padded, &writer->header_bytes, LENGTH_BYTES);
        sprintf(padded + LENGTH_BYTES, "%-*s", (int)writer->header_bytes, header);
    }
    errno = ENOMEM;
    bool written = padded && write_at(file, 0, padded, position);
    for (size_t i = 0; written && i < writer->pieces.count; position += writer->pieces.items[i++].bytes)
        if (writer->pieces.items[i].data)
            written = write_at(file, position, writer->pieces.items[i].data, writer->pieces.items[i].bytes);
    free(header);
    free(padded);
    return written;
}
