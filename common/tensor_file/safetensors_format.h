/* safetensors_format.h: what the reader and the writer of safetensors files agree on. */
#pragma once
#include "common/tensor_file/tensor_file.h"

enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 17 };
#define METADATA_KEY "__metadata__"

/* The type and shape that an entry of the header gives its tensor. */
bool safetensors_read_form(struct file_tensor *tensor, const json_t *entry);

/* Tensors and metadata each add one term to the checksum, so that their order does not matter. */
uint64_t safetensors_tensor_term(const struct file_tensor *tensor, uint64_t data_hash);
void safetensors_format_checksum(uint64_t tensor_digest, json_t *metadata, char text[CHECKSUM_BYTES]);
