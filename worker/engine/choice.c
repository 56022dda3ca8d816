#include "worker/engine/choice.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "worker/cuda_loader.h"

static bool refuse(const char *text, struct error *err)
{
    return error_usage(
        err, "--device '%.100s' is not a device; write auto, cpu, cuda or a list like cuda:0,1", text);
}

/* Leaves the count at 0 for plain "cuda". */
static bool parse_gpus(const char *text, struct device_choice *choice, struct error *err)
{
    if (strncmp(text, "cuda", strlen("cuda")) != 0) return refuse(text, err);
    const char *at = text + strlen("cuda");
    for (char separator = ':'; *at; separator = ',') {
        if (*at != separator || !isdigit((unsigned char)at[1])) return refuse(text, err);
        char *end = NULL;
        long index = strtol(at + 1, &end, 10);
        if (index >= MAX_GPUS) return refuse(text, err);
        for (uint32_t i = 0; i < choice->count; i++)
            if (choice->indices[i] == index)
                return error_usage(err, "--device %.100s names GPU %ld twice; list each once", text, index);
        choice->indices[choice->count++] = (int)index;
        at = end;
    }
    return true;
}

static bool settle_gpus(struct device_choice *choice, struct error *err)
{
    int present = 0;
    if (!choice->backend->count_devices(&present, err)) return false;
    for (uint32_t i = 0; i < choice->count; i++)
        if (choice->indices[i] >= present)
            return error_fail(err, "there is no GPU %d on this host; give --device numbers from 0 to %d",
                              choice->indices[i], present - 1);
    if (choice->count > 0) return true;
    choice->count = (uint32_t)MIN_OF(present, MAX_GPUS);
    for (uint32_t i = 0; i < choice->count; i++) choice->indices[i] = (int)i;
    return true;
}

/* Returns false if that leaves none, with the reason for the last in `why`. */
static bool pass_over_old_gpus(struct device_choice *choice, bool warns, struct error *why)
{
    uint32_t usable = 0;
    for (uint32_t i = 0; i < choice->count; i++)
        if (choice->backend->check_device(choice->indices[i], why))
            choice->indices[usable++] = choice->indices[i];
    if (warns && usable > 0 && usable < choice->count)
        log_warning("using only %u of %u GPUs: %s", usable, choice->count, why->message);
    choice->count = usable;
    return usable > 0;
}

bool device_choose(const struct device_settings *settings, bool warns, struct device_choice *choice,
                   struct error *err)
{
    *choice = (struct device_choice){0};
    if (strcmp(settings->device, "cpu") != 0) {
        bool automatic = !settings->device[0] || strcmp(settings->device, "auto") == 0;
        if (!automatic && !parse_gpus(settings->device, choice, err)) return false;
        bool gpu_present = false;
        struct error missing;
        choice->backend = cuda_backend_load(&gpu_present, automatic ? &missing : err);
        if (!automatic) return choice->backend && settle_gpus(choice, err);
        if (choice->backend && settle_gpus(choice, &missing) && pass_over_old_gpus(choice, warns, &missing))
            return true;
        if (gpu_present && warns)
            log_warning("using the CPU, though this host has a GPU: %s", missing.message);
    }
    choice->backend = &cpu_backend;
    choice->count = (uint32_t)device_threads(settings);
    return true;
}
