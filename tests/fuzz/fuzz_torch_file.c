/* What torch.save writes: the pickle, and the storages in both layouts. */
#include <stdlib.h>

#include "common/tensor_file/safetensors.h"
#include "vision/weights/formats/torch_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!torch_file_recognize(data, size)) return 0;
    struct error err = {0};
    struct tensor_file *file = tensor_file_parse("input", data, size, torch_file_parse, &err);
    if (!file) {
        if (!err.code) abort();
        return 0;
    }
    for (const struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        if (tensor->bytes != tensor->count * element_bytes(tensor->type)) abort();
    safetensors_tensor_digest(file); /* Touches every byte that a tensor claims. */
    tensor_file_close(file);
    return 0;
}
