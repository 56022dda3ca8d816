/* blocks.h: between the kernels, compiled for the host, and the C that runs them. */
#pragma once
#include <stddef.h>

struct host_kernel {
    const char *name;
    void (*run)(const void *arguments);
    size_t argument_bytes, most_threads;
};

/* Ends with a NULL name. */
extern const struct host_kernel host_kernels[];

void stand_in_barrier(void);
float stand_in_shuffle_xor(unsigned mask, float value, int distance);
