/* cuda_loader.h: finds NVIDIA's libraries and loads the CUDA backend, which is a module beside the program.
 */
#pragma once
#include <limits.h>

#include "worker/backend.h"

/* Looks for the module, and loads nothing: beside the program, where it is installed, or on LD_LIBRARY_PATH.
 */
bool cuda_backend_find(char path[PATH_MAX], struct error *err);

/* Returns a backend that has at least one GPU, and stays loaded. Any thread may call it, any number of times,
 * but a process that has may not use GPUs in a child that it forks without exec.
 * On failure, returns NULL and fills `err` with cause and remedy. `gpu_present` then tells a host without
 * GPUs, where `--device auto` takes the CPU, from one whose GPUs lack only software, which deserves a
 * warning. */
const struct backend *cuda_backend_load(bool *gpu_present, struct error *err);
