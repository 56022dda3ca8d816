#include "common/host.h"

#include <glob.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/util.h"

enum { MAX_CPUS = 8192, KIB = 1024 };

/* Copies what follows `key` on the first line of FOLDER/NAME that starts with it. */
static bool read_field(const char *folder, const char *name, const char *key, char *value, size_t capacity)
{
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char line[PATH_MAX];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    if (!found) return false;
    line[strcspn(line, "\n")] = '\0';
    const char *rest = line + strlen(key);
    copy_text(value, capacity, rest + strspn(rest, " \t:"));
    return true;
}

/* Control groups write "max" or -1 for no limit; both give `otherwise`. */
static double parse_amount(const char *text, double otherwise)
{
    char *end = NULL;
    double amount = strtod(text, &end);
    return end != text && amount >= 0 ? amount : otherwise;
}

static double read_amount(const char *folder, const char *name, const char *key, double otherwise)
{
    char text[64];
    return read_field(folder, name, key, text, sizeof text) ? parse_amount(text, otherwise) : otherwise;
}

static double cpu_quota(const char *group)
{
    char text[64];
    if (read_field(group, "cpu.max", "", text, sizeof text))
        return parse_amount(text, INFINITY) / fmax(1, parse_amount(text + strcspn(text, " "), 1));
    return read_amount(group, "cpu.cfs_quota_us", "", INFINITY) /
           fmax(1, read_amount(group, "cpu.cfs_period_us", "", 1));
}

/* File pages count as free: the kernel drops them before it kills. */
static double memory_headroom(const char *group)
{
    double unified = read_amount(group, "memory.max", "", INFINITY) -
                     read_amount(group, "memory.current", "", 0) +
                     read_amount(group, "memory.stat", "inactive_file ", 0) +
                     read_amount(group, "memory.stat", "active_file ", 0);
    double legacy = read_amount(group, "memory.limit_in_bytes", "", INFINITY) -
                    read_amount(group, "memory.usage_in_bytes", "", 0) +
                    read_amount(group, "memory.stat", "total_inactive_file ", 0) +
                    read_amount(group, "memory.stat", "total_active_file ", 0);
    return fmin(unified, legacy);
}

/* A parent's limit binds too, and in a container only the mount's top may exist. Cuts `group`. */
static double least_up_to_top(const char *root, const char *controllers, char *group,
                              double (*limit)(const char *folder))
{
    double least = INFINITY;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group) < PATH_MAX)
            least = fmin(least, limit(folder));
    }
    return least;
}

/* The tightest limit among this process's control groups, of either version. */
static double group_limit(const char *root, double (*limit)(const char *folder))
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file) return INFINITY;
    double least = INFINITY;
    while (fgets(line, sizeof line, file)) { /* NUMBER:CONTROLLERS:GROUP */
        line[strcspn(line, "\n")] = '\0';
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest) least = fmin(least, least_up_to_top(root, controllers, rest, limit));
    }
    fclose(file);
    return least;
}

double host_cpu_quota(const char *root)
{
    return group_limit(root, cpu_quota);
}

double host_memory_headroom(const char *root)
{
    double machine = read_amount(root, "proc/meminfo", "MemAvailable", INFINITY) * KIB;
    return fmin(machine, group_limit(root, memory_headroom));
}

int host_cpu_count(void)
{
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    long count = sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed)
                                                                    : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)fmax(1, fmin((double)count, round(host_cpu_quota(""))));
}

int host_gpu_count(void)
{
    glob_t files = {0};
    int count = glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &files) == 0 ? (int)files.gl_pathc : 0;
    globfree(&files);
    return count;
}

static double resource_headroom(int resource, const char *usage_key)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return INFINITY;
    return (double)limit.rlim_cur - read_amount("/proc/self", "status", usage_key, 0) * KIB;
}

uint64_t host_available_memory(void)
{
    double bytes = fmin(host_memory_headroom(""), (double)sysconf(_SC_PHYS_PAGES) * (double)getpagesize());
    bytes = fmin(bytes, resource_headroom(RLIMIT_AS, "VmSize"));
    bytes = fmin(bytes, resource_headroom(RLIMIT_DATA, "VmData"));
    return (uint64_t)fmax(0, bytes);
}

void host_name_cpu(const char *root, char *name, size_t capacity)
{
    /* An Arm processor has two numbers. If it has a name too, that is one for all models, such as "ARMv8". */
    char maker[16], part[16];
    if (read_field(root, "proc/cpuinfo", "CPU implementer", maker, sizeof maker) &&
        read_field(root, "proc/cpuinfo", "CPU part", part, sizeof part))
        snprintf(name, capacity, "Arm implementer %s part %s", maker, part);
    else if (!read_field(root, "proc/cpuinfo", "model name", name, capacity))
        copy_text(name, capacity, "unknown processor");
}

static char cpu_model[128];

static void read_cpu_model(void)
{
    host_name_cpu("", cpu_model, sizeof cpu_model);
    /* oneDNN chooses its Arm kernels by the width of SVE's vectors, which a system may narrow or turn off. */
    int sve = prctl(PR_SVE_GET_VL, 0, 0, 0, 0);
    if (sve > 0)
        append_text(cpu_model, sizeof cpu_model, " with %d-bit SVE", (sve & PR_SVE_VL_LEN_MASK) * CHAR_BIT);
}

const char *host_cpu_model(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_cpu_model);
    return cpu_model;
}
