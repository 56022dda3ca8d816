#include "cli/supervisor/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/log.h"

static _Noreturn void become_child(const struct child *child, char *const *argv, pid_t parent, int log_pipe)
{
    /* The parent may have died before the kernel was asked to watch it. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(ERROR_FAILED);
    setpgid(0, 0);
    /* Outside the terminal's foreground group, the chief must still be able to draw. */
    signal(SIGTTOU, SIG_IGN);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    dup2(log_pipe, STDERR_FILENO);

    /* This name stays with the running build even when its file is replaced. */
    execv("/proc/self/exe", argv);
    struct error err;
    error_fail(&err, "cannot run /proc/self/exe: %s; mount /proc", strerror(errno));
    log_set_name(child->name);
    _exit(log_failure(&err));
}

static bool fail_to_start(const struct child *child, int cause, struct error *err)
{
    return error_fail(err, "cannot start %s: %s; start fewer processes, or raise the limits of `ulimit -a`",
                      child->name, strerror(cause));
}

bool child_start(struct child *child, char *const *argv, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return fail_to_start(child, errno, err);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) become_child(child, argv, parent, ends[1]);
    int cause = errno;
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return fail_to_start(child, cause, err);
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    child->pid = pid;
    child->log_pipe = ends[0];
    return true;
}

void child_signal(const struct child *child, int number)
{
    if (child->pid > 0) kill(child->pid, number);
}

static void finish_line(struct child *child, child_line_callback *callback, void *context)
{
    child->unfinished_line[child->unfinished_bytes] = '\0';
    if (child->unfinished_bytes > 0) callback(context, child->unfinished_line);
    child->unfinished_bytes = 0;
}

static void close_pipe(struct child *child)
{
    if (child->log_pipe >= 0) close(child->log_pipe);
    child->log_pipe = -1;
}

void child_read_lines(struct child *child, child_line_callback *callback, void *context)
{
    /* One read empties a pipe of the usual size, and a child that floods it cannot hold up the others. */
    char bytes[1 << 16];
    ssize_t count = child->log_pipe < 0 ? -1 : read(child->log_pipe, bytes, sizeof bytes);
    if (count == 0) close_pipe(child);
    for (ssize_t i = 0; i < count; i++) {
        if (bytes[i] != '\n') child->unfinished_line[child->unfinished_bytes++] = bytes[i];
        if (bytes[i] == '\n' || child->unfinished_bytes == CHILD_LINE_BYTES - 1)
            finish_line(child, callback, context);
    }
}

void child_ended(struct child *child, child_line_callback *callback, void *context)
{
    child->pid = 0;
    child_read_lines(child, callback, context);
    finish_line(child, callback, context);
    close_pipe(child);
}
