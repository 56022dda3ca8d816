/* tensor_file.h: the named tensors of a safetensors or .npz file, with every offset and size checked. */
#pragma once
#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

enum { MAX_FILE_RANK = 8, MAX_FILE_TENSORS = 1 << 16 };

enum element_type { ELEMENT_F32, ELEMENT_F16, ELEMENT_BF16, ELEMENT_F64, ELEMENT_OTHER };

struct file_tensor {
    char *name;
    enum element_type type;
    uint32_t rank;
    uint64_t shape[MAX_FILE_RANK];
    size_t count, bytes;
    const void *data; /* Row-major and little-endian, with no alignment. */
    void *owned;      /* What `data` points into, unless that is the file itself. */
};

struct tensor_file {
    struct file_tensor *tensors;
    size_t count;
    json_t *metadata; /* An object of strings; never NULL. */
    bool is_npz;
    void *content;
    size_t content_bytes;
};

/* Tells the formats apart by content. Errors name the path. */
struct tensor_file *tensor_file_open(const char *path, struct error *err);
/* Borrows `content`. */
struct tensor_file *tensor_file_parse(const void *content, size_t bytes, struct error *err);
void tensor_file_close(struct tensor_file *file); /* Accepts NULL. */

/* NULL if there is none. */
const struct file_tensor *tensor_file_find(const struct tensor_file *file, const char *name);
/* Converts `count` elements, from number `first`. The type is not ELEMENT_OTHER. */
void file_tensor_read(const struct file_tensor *tensor, size_t first, size_t count, float *to);
