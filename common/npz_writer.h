/* npz_writer.h: arrays as a file that numpy.load reads. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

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

/* Uncompressed, and equal bytes for equal arrays. A failure leaves any older file as it was. */
bool npz_write(const char *path, const struct npy_array *arrays, size_t count, struct error *err);
