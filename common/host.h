/* host.h: what this process may use of its machine, within affinity and control-group limits. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* At least 1. */
int host_cpu_count(void);

/* The NVIDIA GPUs that have a device file here. It loads no driver, so it cannot tell whether they work. */
int host_gpu_count(void);

/* Bytes that can be touched without swapping or being killed; respects RLIMIT_AS too. */
uint64_t host_available_memory(void);

/* The processor's model name, in static storage. Safe from any thread. */
const char *host_cpu_model(void);

/* What the files in ROOT/proc and ROOT/sys allow, in processors and in bytes; INFINITY where they set no
 * limit. This machine's `root` is "". */
double host_cpu_quota(const char *root);
double host_memory_headroom(const char *root);

/* The model that ROOT/proc/cpuinfo states. */
void host_name_cpu(const char *root, char *name, size_t capacity);
