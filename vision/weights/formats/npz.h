/* npz.h: reads NumPy's zip of arrays, for any_format_parse. */
#pragma once
#include "common/tensor_file/tensor_file.h"

bool npz_parse(struct tensor_file *file, const void *content, size_t bytes, struct error *err);
