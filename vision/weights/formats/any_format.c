#include "vision/weights/formats/any_format.h"

#include "common/tensor_file/safetensors.h"
#include "common/util.h"
#include "vision/weights/formats/npz.h"
#include "vision/weights/formats/torch_file.h"

static bool starts_with(const void *content, size_t bytes, const char *start)
{
    return bytes >= strlen(start) && memcmp(content, start, strlen(start)) == 0;
}

bool any_format_parse(struct tensor_file *file, const void *content, size_t bytes, struct error *err)
{
    if (safetensors_recognize(content, bytes)) return safetensors_parse(file, content, bytes, err);
    if (torch_file_recognize(content, bytes)) return torch_file_parse(file, content, bytes, err);
    if (starts_with(content, bytes, "PK\3\4")) return npz_parse(file, content, bytes, err);
    if (starts_with(content, bytes, "././@PaxHeader"))
        return error_fail(
            err, "it is a tar file, as PyTorch 0.1 wrote them; load it in PyTorch and save it again");
    if (starts_with(content, bytes, "version https://git-lfs"))
        return error_fail(err, "it is a Git LFS pointer; fetch the weights themselves with `git lfs pull`");
    if (bytes == 0) return error_fail(err, "it is empty; fetch it again");
    return error_fail(
        err, "it is neither safetensors nor .npz, nor from torch.save; give such a file, or fetch it again");
}
