#include "common/npz_writer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zip.h>

#include "common/durable_file.h"

/* The magic, the version, a length and a Python dictionary, padded so that the data is aligned. */
enum { HEADER_BYTES = 256, PREFIX_BYTES = 10, DOS_JANUARY_1980 = 1 << 5 | 1 };

static const struct {
    const char *descriptor;
    size_t bytes;
} types[] = {
    [NPY_UINT8] = {"|u1", 1}, [NPY_INT32] = {"<i4", 4}, [NPY_INT64] = {"<i8", 8}, [NPY_FLOAT32] = {"<f4", 4}};

static void write_header(const struct npy_array *array, char header[HEADER_BYTES])
{
    int used = snprintf(header, HEADER_BYTES,
                        "\x93NUMPY\x01%c%c%c{'descr': '%s', 'fortran_order': False, 'shape': (", 0,
                        HEADER_BYTES - PREFIX_BYTES, 0, types[array->type].descriptor);
    for (uint32_t i = 0; i < array->rank; i++)
        used += snprintf(header + used, HEADER_BYTES - (size_t)used, "%" PRIu64 ",", array->shape[i]);
    used += snprintf(header + used, HEADER_BYTES - (size_t)used, ")}");
    memset(header + used, ' ', HEADER_BYTES - (size_t)used);
    header[HEADER_BYTES - 1] = '\n';
}

static bool add_array(zip_t *zip, const struct npy_array *array, char header[HEADER_BYTES])
{
    write_header(array, header);
    zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)header, HEADER_BYTES},
                                     {(zip_uint8_t *)array->data, types[array->type].bytes}};
    for (uint32_t i = 0; i < array->rank; i++) parts[1].length *= array->shape[i];
    char name[512];
    snprintf(name, sizeof name, "%s.npy", array->name);
    zip_source_t *source = zip_source_buffer_fragment(zip, parts, parts[1].length ? 2 : 1, 0);
    zip_int64_t index = source ? zip_file_add(zip, name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(zip, (zip_uint64_t)index, 0, DOS_JANUARY_1980, 0) == 0;
}

bool npz_write(const char *path, const struct npy_array *arrays, size_t count, struct error *err)
{
    /* libzip writes beside the path and renames, which must not happen to a device. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_usage(err, "%s is not a plain file; give a name like out.npz", path);
    char(*headers)[HEADER_BYTES] = calloc(count + 1, sizeof *headers);
    if (!headers) return error_writing(err, path, ENOMEM);
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    bool ok = zip != NULL;
    if (!ok) error_writing(err, path, errno);
    for (size_t i = 0; ok && i < count; i++) ok = add_array(zip, &arrays[i], headers[i]);
    ok = ok && zip_close(zip) == 0;
    if (!ok && zip) {
        int cause = zip_error_code_system(zip_get_error(zip));
        if (cause)
            error_writing(err, path, cause);
        else
            error_format(err, ERROR_FAILED, "cannot write %s (%s); check that the arrays' names differ", path,
                         zip_strerror(zip));
        zip_discard(zip);
    }
    free(headers);
    return ok;
}
