/* choice.h: from --device and --threads to a backend and its devices. */
#pragma once
#include "common/settings/device.h"
#include "worker/backend.h"

enum { MAX_GPUS = 64 };

struct device_choice {
    const struct backend *backend;
    uint32_t count;        /* GPUs, or CPU threads. */
    int indices[MAX_GPUS]; /* Of the GPUs. */
};

/* `warns` lets `auto` say why it passes over GPUs that are there. */
bool device_choose(const struct device_settings *settings, bool warns, struct device_choice *choice,
                   struct error *err);
