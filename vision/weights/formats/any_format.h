/* any_format.h: the formats that weights come in: safetensors, torch.save's and NumPy's .npz. */
#pragma once
#include "common/tensor_file/tensor_file.h"

/* A tensor_parser that tells the formats apart by content. */
bool any_format_parse(struct tensor_file *file, const void *content, size_t bytes, struct error *err);
