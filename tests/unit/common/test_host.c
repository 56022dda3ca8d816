/* Limits are read from a made-up /proc and /sys, laid out as each kind of host has them. */
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/host.h"
#include "tests/unit/job/support.h"

static void put(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    write_file(path, text, strlen(text));
}

static void no_files_set_no_limit(void **state)
{
    assert_true(isinf(host_cpu_quota(*state)));
    assert_true(isinf(host_memory_headroom(*state)));
}

static void the_tightest_of_a_unified_group_and_its_parents_binds(void **state)
{
    put(*state, "proc/self/cgroup", "0::/jobs/one\n");
    put(*state, "proc/meminfo", "MemTotal:  900 kB\nMemAvailable:     500 kB\n");
    put(*state, "sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
    put(*state, "sys/fs/cgroup/jobs/one/memory.max", "max\n");
    assert_true(isinf(host_cpu_quota(*state)));
    assert_true(host_memory_headroom(*state) == 500 * 1024);

    put(*state, "sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
    put(*state, "sys/fs/cgroup/jobs/memory.max", "9000\n");
    put(*state, "sys/fs/cgroup/jobs/memory.current", "8000\n");
    put(*state, "sys/fs/cgroup/jobs/memory.stat", "anon 7000\ninactive_file 300\nactive_file 20\n");
    assert_true(host_cpu_quota(*state) == 2.5);
    assert_true(host_memory_headroom(*state) == 1320);
}

static void a_container_sees_only_the_top_of_its_legacy_groups(void **state)
{
    put(*state, "proc/self/cgroup", "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n");
    put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
    assert_true(isinf(host_cpu_quota(*state)));

    put(*state, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
    put(*state, "sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n");
    put(*state, "sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n");
    assert_true(host_cpu_quota(*state) == 3);
    assert_true(host_memory_headroom(*state) == 4100);
}

static void assert_cpu_name(const char *root, const char *cpuinfo, const char *expected)
{
    char name[128];
    put(root, "proc/cpuinfo", cpuinfo);
    host_name_cpu(root, name, sizeof name);
    assert_string_equal(name, expected);
}

static void each_model_of_processor_has_its_own_name(void **state)
{
    assert_cpu_name(*state, "model\t\t: 1\nmodel name\t: AMD EPYC 7R13\n", "AMD EPYC 7R13");
    assert_cpu_name(*state, "CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: 0xd4f\n",
                    "Arm implementer 0x41 part 0xd4f");
    assert_cpu_name(*state, "model name\t: ARMv8 Processor\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n",
                    "Arm implementer 0x41 part 0xd0c");
    assert_cpu_name(*state, "processor\t: 0\n", "unknown processor");
}

static void affinity_limits_the_processors(void **state)
{
    (void)state;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(host_cpu_count(), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(no_files_set_no_limit),
        SCRATCH_TEST(the_tightest_of_a_unified_group_and_its_parents_binds),
        SCRATCH_TEST(a_container_sees_only_the_top_of_its_legacy_groups),
        SCRATCH_TEST(each_model_of_processor_has_its_own_name),
        cmocka_unit_test(affinity_limits_the_processors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
