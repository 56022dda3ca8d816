#include "vision/npz_writer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "common/utf8.h"
#include "common/util.h"

/* The magic, the version, a length and a Python dictionary, padded so that the data is aligned. */
enum { HEADER_BYTES = 256, PREFIX_BYTES = 10, DOS_JANUARY_1980 = 1 << 5 | 1 };

enum { STRAY_BYTE_CODES = 0xdc00 };

static const struct {
    const char *letters;
    size_t bytes;
} types[] = {
    [NPY_UINT8] = {"|u", 1}, [NPY_INT64] = {"<i", 8}, [NPY_FLOAT32] = {"<f", 4}, [NPY_TEXT] = {"<U", 4}};

/* What libzip reads only when the archive is closed. */
struct member {
    char header[HEADER_BYTES];
    uint32_t *characters;
};

/* `width` is NumPy's: an item's bytes, or a text's characters. */
static void write_header(const struct npy_array *array, size_t width, char header[HEADER_BYTES])
{
    int used = snprintf(header, HEADER_BYTES,
                        "\x93NUMPY\x01%c%c%c{'descr': '%s%zu', 'fortran_order': False, 'shape': (", 0,
                        HEADER_BYTES - PREFIX_BYTES, 0, types[array->type].letters, width);
    for (uint32_t i = 0; i < array->rank; i++)
        used += snprintf(header + used, HEADER_BYTES - (size_t)used, "%" PRIu64 ",", array->shape[i]);
    used += snprintf(header + used, HEADER_BYTES - (size_t)used, ")}");
    memset(header + used, ' ', HEADER_BYTES - (size_t)used);
    header[HEADER_BYTES - 1] = '\n';
}

static uint32_t *widen_texts(const char *const *texts, size_t count, size_t *width)
{
    *width = 1;
    for (size_t i = 0; i < count; i++) *width = MAX_OF(*width, strlen(texts[i]));
    uint32_t *characters = calloc(count * *width + 1, sizeof *characters);
    for (size_t i = 0; characters && i < count; i++) {
        uint32_t *to = characters + i * *width;
        for (const char *from = texts[i]; *from; to++) {
            size_t bytes = utf8_read(from, to);
            if (bytes == 0) *to = STRAY_BYTE_CODES + (uint8_t)*from;
            from += MAX_OF(bytes, 1);
        }
    }
    return characters;
}

static bool add_array(zip_t *zip, const struct npy_array *array, struct member *member)
{
    size_t count = 1, width = types[array->type].bytes;
    for (uint32_t i = 0; i < array->rank; i++) count *= array->shape[i];
    zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)member->header, HEADER_BYTES},
                                     {(zip_uint8_t *)array->data, count * width}};
    if (array->type == NPY_TEXT) {
        member->characters = widen_texts(array->data, count, &width);
        if (!member->characters) {
            zip_error_set(zip_get_error(zip), ZIP_ER_WRITE, ENOMEM);
            return false;
        }
        parts[1] = (zip_buffer_fragment_t){(zip_uint8_t *)member->characters, parts[1].length * width};
    }
    write_header(array, width, member->header);
    char name[512];
    snprintf(name, sizeof name, "%s.npy", array->name);
    zip_source_t *source = zip_source_buffer_fragment(zip, parts, count ? 2 : 1, 0);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(zip, (zip_uint64_t)index, 0, DOS_JANUARY_1980, 0) == 0;
}

static bool write_archive(const struct durable_file *file, const struct npy_array *arrays, size_t count,
                          const char *comment, struct error *err)
{
    const char *path = file->path;
    struct member *members = calloc(count + 1, sizeof *members);
    if (!members) return error_writing(err, path, ENOMEM);
    zip_t *zip = zip_open(file->temporary, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    bool ok = zip != NULL;
    if (!ok) error_writing(err, path, errno);
    for (size_t i = 0; ok && i < count; i++) ok = add_array(zip, &arrays[i], &members[i]);
    ok = ok && zip_set_archive_comment(zip, comment, (zip_uint16_t)strlen(comment)) == 0 &&
         zip_close(zip) == 0;
    if (!ok && zip) {
        int cause = zip_error_code_system(zip_get_error(zip));
        if (cause)
            error_writing(err, path, cause);
        else
            error_fail(err, "cannot write %s (%s); check that the arrays' names differ", path,
                       zip_strerror(zip));
        zip_discard(zip);
    }
    for (size_t i = 0; i < count; i++) free(members[i].characters);
    free(members);
    return ok;
}

bool npz_write(struct durable_file *file, const struct npy_array *arrays, size_t count, const char *comment,
               struct error *err)
{
    if (write_archive(file, arrays, count, comment, err)) {
        /* libzip has put a file of its own under the temporary name, and that is the one to sync. */
        fclose(file->stream);
        file->stream = fopen(file->temporary, "r+be");
        if (file->stream) return true;
        error_writing(err, file->path, errno);
    }
    durable_file_discard(file);
    return false;
}
