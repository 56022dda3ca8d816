/* npz_writer.h: arrays as a file that numpy.load reads. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "common/durable_file.h"

enum npy_type { NPY_UINT8, NPY_INT64, NPY_FLOAT32, NPY_TEXT };
enum { NPY_MAX_RANK = 6 };

struct npy_array {
    const char *name; /* Without ".npy". */
    enum npy_type type;
    uint32_t rank;
    uint64_t shape[NPY_MAX_RANK];
    const void *data; /* In C order. For NPY_TEXT, pointers to strings; Python's os.fsencode gives their bytes
                         back. */
};

/* Fills a file that has just been begun. Uncompressed, and equal bytes for equal arrays. A failure discards
 * it. `comment` is the archive's, in ASCII, and may be empty. */
bool npz_write(struct durable_file *file, const struct npy_array *arrays, size_t count, const char *comment,
               struct error *err);
