/* torch_storage.h: the two layouts of a torch.save file. Private to this folder.
 *
 * Both hold a pickle and some storages, which are flat arrays that the pickle refers to by key. Since
 * PyTorch 1.6 these are a zip's members, FOLDER/data.pkl and FOLDER/data/KEY. Before that, the file was five
 * pickles in a row (a magic number, a version, the byte order, the object, the keys) and then the storages.
 */
#pragma once
#include "common/tensor_file/tensor_file.h"
#include "vision/weights/formats/pickle.h"

struct torch_storage {
    const unsigned char *data;
    size_t bytes;
    enum element_type type;
    size_t element_bytes; /* Also where the type is ELEMENT_OTHER. */
};

struct torch_archive {
    struct pickle_reader reader;
    const struct pickle_value *root;
    void *pickle;       /* Unpacked from a zip. */
    json_t *index_of;   /* Each key's place in `storages`. */
    size_t total_bytes; /* Of the storages. */
    VECTOR(struct torch_storage) storages;
};

/* Storages point into `content`, or into buffers that `file` is given. Close the archive also on failure. */
bool torch_archive_open(struct torch_archive *archive, struct tensor_file *file, const void *content,
                        size_t bytes, struct error *err);
void torch_archive_close(struct torch_archive *archive);

/* False if the value is no reference to a storage of this archive. */
bool torch_archive_find(const struct torch_archive *archive, const struct pickle_value *reference,
                        struct torch_storage *storage);
