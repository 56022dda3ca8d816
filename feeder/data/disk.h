/* disk.h: a range of a file's bytes, as they are stored. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* A descriptor, or -1 with errno set. Does not block, in case a pipe has taken a file's place. */
int open_for_reading(const char *path);

/* Exactly `size` bytes. The error states the cause alone. */
bool read_range(int file, uint64_t offset, size_t size, uint8_t *to, struct error *err);
