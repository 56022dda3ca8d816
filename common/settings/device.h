/* device.h: what a process computes on. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "common/settings/option.h"

/* The most towers that one GPU computes at once: by default, and with --gpu-towers. */
enum { USUAL_GPU_TOWERS = 4, MAX_GPU_TOWERS = 8 };

/* A run's engines are one text, which says how GPUs compute their operations. Only the CUDA backend reads
 * it; the chief makes all workers use the same, and checkpoints keep it. */
enum { ENGINES_BYTES = 8192 };
#define UNTUNED_ENGINES "heuristics" /* How the text begins without --autotune. */

enum fetched_file { FETCH_NONE, FETCH_MODEL, FETCH_CHECKPOINT };

struct device_settings {
    char device[OPTION_TEXT_BYTES]; /* auto, cpu, cuda or cuda:0,1 */
    int64_t threads;                /* Also a feeder's and a shard's. 0: from host_cpu_count. */
    int64_t gpu_towers;             /* 0: as many as suit the GPU. */
    bool autotune;                  /* Lets timing choose the engines of a run that has none yet. */
    bool cuda_graphs;
    enum fetched_file fetch;
    bool impure; /* A program's tower may give another gradient each time that it is computed. */
};

/* --threads, or else the cores that this process may use. */
int device_threads(const struct device_settings *settings);

extern const struct option_group device_options;
