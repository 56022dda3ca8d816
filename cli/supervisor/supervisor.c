#include "cli/supervisor/supervisor.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/supervisor/relay.h"
#include "common/process.h"
#include "common/util.h"

enum { SIGNALLED = 128, MAX_RESTARTS_IN_A_ROW = 5 };

static const double FIRST_BACK_OFF_SECONDS = 0.1;
/* A child that has lived this long was not in a crash loop. */
static const double STABLE_SECONDS = 60;
static const double DONE_GRACE_SECONDS = 0.5;
static const double LEAVE_GRACE_SECONDS = 3;
/* `timeout` and its like deliver one request twice, to the process and to its group. */
static const double SAME_REQUEST_SECONDS = 0.2;

/* The chief ends first, since it needs the others to finish its step and to gather a checkpoint. */
enum phase { PHASE_RUNNING, PHASE_STOPPING_CHIEF, PHASE_DONE, PHASE_STOPPING_REST, PHASE_KILLING };

struct member {
    struct child child;
    struct child_handler handler;
    struct supervisor *supervisor;
    const struct launch *launch;
    double start_time;
    double restart_time;                              /* INFINITY unless one is due. */
    int crashes;                                      /* In a row. */
    char last_words[sizeof(struct error){0}.message]; /* Its error, or else its last line of stderr. */
    bool said_error, has_overwritten;
};

struct supervisor {
    bool verbose;
    struct member *members; /* The chief comes first. */
    size_t count;
    struct pollfd *watched; /* Each member's channel and pipe, then the signals. */
    int signals;
    struct relay relay;
    enum phase phase;
    double phase_deadline;
    double request_time; /* When the user first asked to stop; INFINITY before. */
    int status;
    bool heard_error;
    const char *failed_name; /* Whose error ends the cluster; NULL if nobody's. */
    struct error failure;
};

static void signal_all(const struct supervisor *supervisor, int number)
{
    for (size_t i = 0; i < supervisor->count; i++) child_signal(&supervisor->members[i].child, number);
}

static void enter_phase(struct supervisor *supervisor, enum phase phase)
{
    if (phase <= supervisor->phase) return;
    supervisor->phase = phase;
    supervisor->phase_deadline = INFINITY;
    if (phase == PHASE_DONE) supervisor->phase_deadline = monotonic_seconds() + DONE_GRACE_SECONDS;
    if (phase == PHASE_STOPPING_REST) {
        signal_all(supervisor, SIGTERM);
        supervisor->phase_deadline = monotonic_seconds() + LEAVE_GRACE_SECONDS;
    }
    signal_all(supervisor, phase == PHASE_KILLING ? SIGKILL : SIGCONT);
}

static void stop_cluster(struct supervisor *supervisor, int number, int status)
{
    const struct child *chief = &supervisor->members[0].child;
    if (supervisor->phase == PHASE_RUNNING) {
        supervisor->status = status;
        child_signal(chief, number);
    }
    enter_phase(supervisor, chief->pid ? PHASE_STOPPING_CHIEF : PHASE_STOPPING_REST);
}

/* The first failure is the cause, and later ones its echoes. It is printed last, where the user looks. */
static void fail(struct supervisor *supervisor, const char *name, const struct error *err)
{
    stop_cluster(supervisor, SIGTERM, (int)err->code);
    if (supervisor->failed_name) return;
    supervisor->failed_name = name;
    supervisor->failure = *err;
    supervisor->status = (int)err->code;
}

static void show_log_line(struct member *member, enum log_level level, const char *text)
{
    struct supervisor *supervisor = member->supervisor;
    bool winding_up = supervisor->heard_error || supervisor->phase >= PHASE_DONE;
    if (supervisor->verbose)
        relay_quote(member->child.name, level, text);
    else if (!winding_up && (level == LOG_WARNING || !member->launch->quiet))
        relay_show(&supervisor->relay, member->child.name, level, text);
}

static void hear_record(void *context, const struct status_record *record)
{
    struct member *member = context;
    switch (record->kind) {
    case STATUS_INFO: show_log_line(member, LOG_INFO, record->text); break;
    case STATUS_WARNING: show_log_line(member, LOG_WARNING, record->text); break;
    case STATUS_ERROR: /* Shown at the very end, if it turns out to be the cause. */
        copy_text(member->last_words, sizeof member->last_words, record->text);
        member->said_error = member->supervisor->heard_error = true;
        break;
    case STATUS_OVERWRITE_APPLIED: member->has_overwritten = true; break;
    case STATUS_KINDS: break;
    }
}

/* The output of a library, an assertion or a sanitizer. It is shown as it is, and decides nothing. */
static void hear_stderr_line(void *context, const char *line)
{
    struct member *member = context;
    if (!member->said_error) copy_text(member->last_words, sizeof member->last_words, line);
    relay_quote(member->child.name, LOG_INFO, line);
}

static void start_member(struct member *member)
{
    const struct launch *launch = member->launch;
    char **argv = member->has_overwritten && launch->restart_argv ? launch->restart_argv : launch->argv;
    member->start_time = monotonic_seconds();
    member->restart_time = INFINITY;
    member->last_words[0] = '\0';
    member->said_error = false;
    struct error err;
    if (!child_start(&member->child, argv, &err)) fail(member->supervisor, "belfry", &err);
}

static void describe_end(int wait_status, char *text, size_t capacity)
{
    int number = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    if (number)
        snprintf(text, capacity, "died of SIG%s", sigabbrev_np(number) ? sigabbrev_np(number) : "RT");
    else
        snprintf(text, capacity, "exited with status %d", WEXITSTATUS(wait_status));
}

static void fail_with(struct member *member, int wait_status)
{
    char end[64];
    describe_end(wait_status, end, sizeof end);
    char times[64] = "";
    if (member->crashes > 1) snprintf(times, sizeof times, ", its crash number %d in a row", member->crashes);
    bool killed = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
    bool usage = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == ERROR_USAGE;
    struct error err;
    if (member->said_error)
        error_format(&err, usage ? ERROR_USAGE : ERROR_FAILED, "%s", member->last_words);
    else if (member->last_words[0])
        error_fail(&err, "%s%s; its last words were: %s", end, times, member->last_words);
    else
        error_fail(&err, "%s%s; %s", end, times,
                   killed ? "if memory ran out, use more --towers or fewer --workers"
                          : "the same command resumes the job, and --verbose shows more");
    fail(member->supervisor, member->child.name, &err);
}

static void plan_restart(struct member *member, int wait_status)
{
    double now = monotonic_seconds();
    member->crashes = now - member->start_time < STABLE_SECONDS ? member->crashes + 1 : 1;
    if (member->crashes > MAX_RESTARTS_IN_A_ROW) {
        fail_with(member, wait_status);
        return;
    }
    double pause = ldexp(FIRST_BACK_OFF_SECONDS, member->crashes - 1);
    member->restart_time = now + pause;
    char end[64];
    describe_end(wait_status, end, sizeof end);
    log_warning("%s %s; starting it again in %.1f s", member->child.name, end, pause);
}

static void member_ended(struct member *member, int wait_status)
{
    struct supervisor *supervisor = member->supervisor;
    child_ended(&member->child, &member->handler);
    bool chief = member == supervisor->members;
    /* A chief that fails tells the members, who repeat it and end before it does. */
    child_read(&supervisor->members->child, &supervisor->members->handler);
    if (!chief && supervisor->members->said_error) return;

    bool running = supervisor->phase == PHASE_RUNNING;
    int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1;
    bool refused = status == ERROR_FAILED || status == ERROR_USAGE;

    if (refused && (running || chief))
        fail_with(member, wait_status);
    else if (chief && status == 0 && running)
        enter_phase(supervisor, PHASE_DONE);
    else if (chief && (status > SIGNALLED || !running))
        stop_cluster(supervisor, SIGTERM, status);
    else if (status != 0 && running)
        plan_restart(member, wait_status);
}

static void reap_children(struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->count; i++) {
        struct member *member = &supervisor->members[i];
        int wait_status = 0;
        if (member->child.pid && waitpid(member->child.pid, &wait_status, WNOHANG) > 0)
            member_ended(member, wait_status);
    }
}

static void hear_stop_request(struct supervisor *supervisor, int number)
{
    double now = monotonic_seconds();
    if (isinf(supervisor->request_time)) {
        supervisor->request_time = now;
        if (number == SIGINT && supervisor->phase == PHASE_RUNNING)
            log_info("stopping after a checkpoint; a second Ctrl-C stops at once, without one");
        stop_cluster(supervisor, number == SIGINT ? SIGINT : SIGTERM, SIGNALLED + number);
    } else if (number == SIGINT && now - supervisor->request_time > SAME_REQUEST_SECONDS) {
        enter_phase(supervisor, PHASE_KILLING);
    }
}

/* Ctrl-Z reaches only this process. */
static void suspend(const struct supervisor *supervisor)
{
    signal_all(supervisor, SIGSTOP);
    raise(SIGSTOP);
    signal_all(supervisor, SIGCONT);
}

static void hear_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;
    while (read(supervisor->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD)
            reap_children(supervisor);
        else if (info.ssi_signo == SIGTSTP)
            suspend(supervisor);
        else
            hear_stop_request(supervisor, (int)info.ssi_signo);
    }
}

static int open_signals(void)
{
    /* Were it ignored, as a parent can arrange, the kernel would discard the children's statuses. */
    signal(SIGCHLD, SIG_DFL);
    sigset_t wanted;
    sigemptyset(&wanted);
    static const int numbers[] = {SIGCHLD, SIGINT, SIGTERM, SIGTSTP};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) sigaddset(&wanted, numbers[i]);
    struct sigaction hang_up;
    bool under_nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    if (!under_nohup) sigaddset(&wanted, SIGHUP);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    return signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* Does what is due, and returns when to come back. */
static double keep_deadlines(struct supervisor *supervisor)
{
    double now = monotonic_seconds();
    if (now >= supervisor->phase_deadline) enter_phase(supervisor, (enum phase)(supervisor->phase + 1));
    double next = INFINITY;
    for (size_t i = 0; i < supervisor->count && supervisor->phase == PHASE_RUNNING; i++) {
        struct member *member = &supervisor->members[i];
        if (now >= member->restart_time) start_member(member);
        next = fmin(next, member->restart_time);
    }
    return fmin(next, supervisor->phase_deadline);
}

static void wait_for_events(struct supervisor *supervisor, double deadline)
{
    size_t count = supervisor->count;
    struct pollfd *watched = supervisor->watched;
    for (size_t i = 0; i < count; i++) {
        const struct child *child = &supervisor->members[i].child;
        watched[2 * i] = (struct pollfd){.fd = child->status_channel, .events = POLLIN};
        watched[2 * i + 1] = (struct pollfd){.fd = child->stderr_pipe, .events = POLLIN};
    }
    watched[2 * count] = (struct pollfd){.fd = supervisor->signals, .events = POLLIN};
    int timeout_ms = isinf(deadline) ? -1 : (int)ceil(fmax(0, deadline - monotonic_seconds()) * 1000);
    poll(watched, 2 * count + 1, timeout_ms);
    /* The chief comes last, so that a member's error is heard before the chief's remarks on it. */
    for (size_t i = count; i-- > 0;) {
        struct member *member = &supervisor->members[i];
        if (watched[2 * i].revents || watched[2 * i + 1].revents)
            child_read(&member->child, &member->handler);
    }
    hear_signals(supervisor);
}

static bool has_ended(const struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->count; i++)
        if (supervisor->members[i].child.pid) return false;
    return supervisor->phase != PHASE_RUNNING;
}

static void run(struct supervisor *supervisor, const struct launch *launches)
{
    for (size_t i = 0; i < supervisor->count; i++) {
        struct member *member = &supervisor->members[i];
        *member = (struct member){.child = {.status_channel = -1, .stderr_pipe = -1},
                                  .handler = {hear_record, hear_stderr_line, member},
                                  .supervisor = supervisor,
                                  .launch = &launches[i]};
        copy_text(member->child.name, sizeof member->child.name, launches[i].name);
    }
    while (!has_ended(supervisor)) {
        double deadline = keep_deadlines(supervisor);
        if (!has_ended(supervisor)) wait_for_events(supervisor, deadline);
    }
    if (supervisor->failed_name) relay_quote(supervisor->failed_name, LOG_ERROR, supervisor->failure.message);
}

int supervise(const struct launch *launches, size_t count, bool verbose)
{
    process_prepare(); /* Each child takes two descriptors. */
    struct supervisor supervisor = {
        .verbose = verbose,
        .members = calloc(count, sizeof *supervisor.members),
        .count = count,
        .watched = calloc(2 * count + 1, sizeof *supervisor.watched),
        .signals = open_signals(),
        .phase_deadline = INFINITY,
        .request_time = INFINITY,
    };
    if (supervisor.members && supervisor.watched && supervisor.signals >= 0) {
        run(&supervisor, launches);
    } else {
        error_fail(&supervisor.failure, "cannot supervise %zu processes: %s; start fewer", count,
                   strerror(errno));
        supervisor.status = log_failure(&supervisor.failure);
    }
    if (supervisor.signals >= 0) close(supervisor.signals);
    free(supervisor.members);
    free(supervisor.watched);
    return supervisor.status;
}
