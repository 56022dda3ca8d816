#include "cli/supervisor/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/log.h"

static _Noreturn void become_child(char *const *argv, pid_t parent, int stderr_pipe, int status_channel)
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
    dup2(stderr_pipe, STDERR_FILENO);
    status_channel_pass_on(status_channel);

    /* This name stays with the running build even when its file is replaced. */
    execv("/proc/self/exe", argv);
    struct error err;
    error_fail(&err, "cannot run /proc/self/exe: %s; mount /proc", strerror(errno));
    status_channel_adopt();
    _exit(log_failure(&err));
}

static bool fail_to_start(const struct child *child, int cause, struct error *err)
{
    return error_fail(err, "cannot start %s: %s; start fewer processes, or raise the limits of `ulimit -a`",
                      child->name, strerror(cause));
}

static void close_descriptor(int *descriptor)
{
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
}

bool child_start(struct child *child, char *const *argv, struct error *err)
{
    int pipe_ends[2] = {-1, -1}, childs_channel = -1;
    bool connected =
        pipe2(pipe_ends, O_CLOEXEC) == 0 && status_channel_create(&child->status_channel, &childs_channel);
    pid_t parent = getpid();
    pid_t pid = connected ? fork() : -1;
    if (pid == 0) become_child(argv, parent, pipe_ends[1], childs_channel);
    int cause = errno;
    close_descriptor(&pipe_ends[1]);
    close_descriptor(&childs_channel);
    if (pid < 0) {
        close_descriptor(&pipe_ends[0]);
        close_descriptor(&child->status_channel);
        return fail_to_start(child, cause, err);
    }
    fcntl(pipe_ends[0], F_SETFL, O_NONBLOCK);
    child->pid = pid;
    child->stderr_pipe = pipe_ends[0];
    return true;
}

void child_signal(const struct child *child, int number)
{
    if (child->pid > 0) kill(child->pid, number);
}

static void finish_line(struct child *child, const struct child_handler *handler)
{
    child->unfinished_line[child->unfinished_bytes] = '\0';
    if (child->unfinished_bytes > 0) handler->on_stderr_line(handler->context, child->unfinished_line);
    child->unfinished_bytes = 0;
}

static void read_stderr(struct child *child, const struct child_handler *handler)
{
    /* One read empties a pipe of the usual size, and a child that floods it cannot hold up the others. */
    char bytes[1 << 16];
    ssize_t count = child->stderr_pipe < 0 ? -1 : read(child->stderr_pipe, bytes, sizeof bytes);
    if (count == 0) close_descriptor(&child->stderr_pipe);
    for (ssize_t i = 0; i < count; i++) {
        if (bytes[i] != '\n') child->unfinished_line[child->unfinished_bytes++] = bytes[i];
        if (bytes[i] == '\n' || child->unfinished_bytes == CHILD_LINE_BYTES - 1) finish_line(child, handler);
    }
}

static void read_records(struct child *child, const struct child_handler *handler)
{
    /* Likewise bounded while the child lives, at more than a channel of the usual size holds. */
    enum { RECORDS_PER_TURN = 1024 };
    for (size_t i = 0; child->status_channel >= 0 && (i < RECORDS_PER_TURN || !child->pid); i++) {
        struct status_record record;
        enum status_reading reading = status_channel_read(child->status_channel, &record);
        if (reading == STATUS_CLOSED) close_descriptor(&child->status_channel);
        if (reading != STATUS_READ) return;
        handler->on_record(handler->context, &record);
    }
}

/* Records come first, since a crash report on standard error is the last thing that a child writes. */
void child_read(struct child *child, const struct child_handler *handler)
{
    read_records(child, handler);
    read_stderr(child, handler);
}

void child_ended(struct child *child, const struct child_handler *handler)
{
    child->pid = 0;
    child_read(child, handler);
    finish_line(child, handler);
    close_descriptor(&child->status_channel);
    close_descriptor(&child->stderr_pipe);
}
