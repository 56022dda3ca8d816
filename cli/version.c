#include "cli/version.h"

#include <limits.h>
#include <stdio.h>

#include "worker/cuda_loader.h"

static void print_cpu(void)
{
    struct error err;
    struct device *device = cpu_backend.open(&(struct device_config){.images = 1, .threads = 1}, &err);
    if (!device) {
        printf("cpu:  not usable here: %s\n", err.message);
        return;
    }
    printf("cpu:  %s\n", cpu_backend.describe(device));
    cpu_backend.close(device);
}

static void print_cuda(void)
{
    struct error err;
    char path[PATH_MAX];
    if (!cuda_backend_find(path, &err)) {
        puts("cuda: not in this build");
        return;
    }
    bool gpu_present = false;
    int count = 0;
    const struct backend *backend = cuda_backend_load(&gpu_present, &err);
    if (backend && backend->count_devices(&count, &err))
        printf("cuda: %d GPU%s, through %s\n", count, count == 1 ? "" : "s", path);
    else
        printf("cuda: built, but not usable here: %s\n", err.message);
}

void print_version(void)
{
    puts("belfry " BELFRY_VERSION);
    print_cpu();
    print_cuda();
}
