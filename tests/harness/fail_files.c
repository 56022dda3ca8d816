/* fail_files LOG PATTERN ERRNO NTH COMMAND...: runs a command on a disk that fails.
 *
 * Each system call on a file, by the command or its children, is described as "CALL PATH". Those that match
 * PATTERN are listed in LOG, and the NTH of them fails with ERRNO instead of running. NTH 0 fails them all,
 * and -1 none. Unlike a preloaded library, seccomp also sees the calls that libc makes for itself. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* How a call's first arguments name its file. */
enum naming { BY_DESCRIPTOR, BY_PATH, BY_FOLDER_AND_PATH };

#define CALL(name, naming)                                                                                   \
    {                                                                                                        \
#name, SYS_##name, naming                                                                            \
    }
/* clang-format off */
static const struct call {
    const char *name;
    unsigned number;
    enum naming naming;
} calls[] = {
    CALL(read, BY_DESCRIPTOR), CALL(pread64, BY_DESCRIPTOR), CALL(write, BY_DESCRIPTOR),
    CALL(pwrite64, BY_DESCRIPTOR), CALL(lseek, BY_DESCRIPTOR), CALL(fsync, BY_DESCRIPTOR),
    CALL(fdatasync, BY_DESCRIPTOR), CALL(ftruncate, BY_DESCRIPTOR), CALL(fstat, BY_DESCRIPTOR),
    CALL(flock, BY_DESCRIPTOR), CALL(getdents64, BY_DESCRIPTOR), CALL(close, BY_DESCRIPTOR),
    CALL(truncate, BY_PATH), CALL(openat, BY_FOLDER_AND_PATH), CALL(newfstatat, BY_FOLDER_AND_PATH),
    CALL(statx, BY_FOLDER_AND_PATH), CALL(faccessat, BY_FOLDER_AND_PATH), CALL(mkdirat, BY_FOLDER_AND_PATH),
    CALL(unlinkat, BY_FOLDER_AND_PATH), CALL(renameat2, BY_FOLDER_AND_PATH), CALL(fchmodat, BY_FOLDER_AND_PATH),
#ifdef SYS_rename
    CALL(rename, BY_PATH), CALL(unlink, BY_PATH), CALL(mkdir, BY_PATH), CALL(rmdir, BY_PATH),
    CALL(access, BY_PATH), CALL(stat, BY_PATH), CALL(lstat, BY_PATH), CALL(chmod, BY_PATH),
#endif
};
/* clang-format on */
enum { CALLS = sizeof calls / sizeof *calls };

static void require(bool condition, const char *what)
{
    if (condition) return;
    perror(what);
    _exit(125);
}

/* Returns the descriptor on which the kernel asks about each call of this process and its children. */
static int watch_own_calls(void)
{
    struct sock_filter filter[CALLS + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [CALLS + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)};
    for (unsigned i = 0; i < CALLS; i++)
        filter[1 + i] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i].number, CALLS - i, 0);
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "prctl");
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                        &(struct sock_fprog){CALLS + 3, filter});
}

static void describe(const struct seccomp_notif *request, char *text, size_t capacity)
{
    const struct call *call = calls;
    while (call->number != (unsigned)request->data.nr) call++;
    char link[64], path[PATH_MAX] = "", base[PATH_MAX] = "";
    if (call->naming != BY_DESCRIPTOR) {
        snprintf(link, sizeof link, "/proc/%u/mem", request->pid);
        int memory = open(link, O_RDONLY | O_CLOEXEC);
        if (pread(memory, path, PATH_MAX - 1, (off_t)request->data.args[call->naming != BY_PATH]) < 0)
            *path = '\0';
        close(memory);
    }
    int descriptor = call->naming == BY_PATH ? AT_FDCWD : (int)request->data.args[0];
    if (descriptor == AT_FDCWD)
        snprintf(link, sizeof link, "/proc/%u/cwd", request->pid);
    else
        snprintf(link, sizeof link, "/proc/%u/fd/%d", request->pid, descriptor);
    if (*path == '/' || readlink(link, base, PATH_MAX - 1) < 0) *base = '\0';
    snprintf(text, capacity, "%s %s%s%s", call->name, base, *base && *path ? "/" : "", path);
}

struct fault {
    FILE *log;
    const char *pattern;
    int number;
    long nth, seen;
};

static void answer(int listener, struct fault *fault)
{
    struct seccomp_notif request = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) return;
    char text[3 * PATH_MAX];
    describe(&request, text, sizeof text);
    struct seccomp_notif_resp response = {.id = request.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (fnmatch(fault->pattern, text, FNM_EXTMATCH) == 0) {
        fprintf(fault->log, "%s\n", text);
        fflush(fault->log);
        if (++fault->seen == fault->nth || fault->nth == 0)
            response = (struct seccomp_notif_resp){.id = request.id, .error = -fault->number};
    }
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

int main(int argc, char **argv)
{
    require(argc > 5, "usage: fail_files LOG PATTERN ERRNO NTH COMMAND...");
    struct fault fault = {fopen(argv[1], "we"), argv[2], (int)strtol(argv[3], NULL, 10),
                          strtol(argv[4], NULL, 10), 0};
    require(fault.log, argv[1]);
    /* The child shares the descriptors until it runs the command, so its listener, the lowest free one, is
     * ours. */
    int listener = dup(STDERR_FILENO);
    close(listener);
    pid_t child = (pid_t)syscall(SYS_clone, CLONE_FILES | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
    require(child >= 0, "clone");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        require(watch_own_calls() == listener, "seccomp");
        execv(argv[5], argv + 5);
        _exit(127);
    }
    struct pollfd events[] = {{listener, POLLIN, 0}, {(int)syscall(SYS_pidfd_open, child, 0), POLLIN, 0}};
    while (poll(events, 2, -1) > 0 && !events[1].revents) answer(listener, &fault);
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
