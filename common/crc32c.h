/* crc32c.h: the checksum of TensorFlow's record files. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Castagnoli's CRC, rotated and offset as a record stores it. */
uint32_t crc32c_masked(const void *data, size_t size);
