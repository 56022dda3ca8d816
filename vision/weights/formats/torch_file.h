/* torch_file.h: reads what torch.save writes, for any_format_parse. A tensor's name is the path to it
 * through the dictionaries and lists, such as "state_dict.conv1.weight". */
#pragma once
#include "common/tensor_file/tensor_file.h"

/* True also for any other pickle, which torch_file_parse then refuses. */
bool torch_file_recognize(const void *content, size_t bytes);
bool torch_file_parse(struct tensor_file *file, const void *content, size_t bytes, struct error *err);
