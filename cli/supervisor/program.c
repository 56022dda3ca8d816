#include "cli/supervisor/program.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/util.h"

static const double LEAVE_GRACE_SECONDS = 5;

static void show_line(const struct program_copy *copy, enum log_level level, const char *text, bool matters)
{
    const struct program *program = copy->program;
    bool is_echo = program->culprit ? copy != program->culprit : program->is_ending || copy->came_too_late;
    if (program->verbose)
        relay_quote(copy->child.launch->name, level, text);
    else if (matters && !is_echo)
        relay_show(program->relay, copy->child.launch->name, level, text);
}

/* A copy says ten times a second that it waits, so one that outlives SIGTERM gets SIGKILL here in time. */
static void hear_of_waiting(struct program_copy *copy)
{
    if (!copy->program->no_chief_will_come || copy->requester.state != REQUEST_NONE) return;
    if (!copy->came_too_late) {
        log_info("the job is over, so %s need not wait for its chief", copy->child.launch->name);
        child_signal(&copy->child, SIGTERM);
        copy->kill_time = monotonic_seconds() + LEAVE_GRACE_SECONDS;
    }
    copy->came_too_late = true;
    if (monotonic_seconds() > copy->kill_time) child_signal(&copy->child, SIGKILL);
}

/* These come from libbelfry. */
static void hear_record(void *context, const struct status_record *record)
{
    struct program_copy *copy = context;
    bool speaks = !copy->child.launch->quiet && !copy->program->no_chief_will_come;
    if (record->kind == STATUS_INFO) show_line(copy, LOG_INFO, record->text, speaks);
    if (record->kind == STATUS_WARNING) show_line(copy, LOG_WARNING, record->text, true);
    if (record->kind == STATUS_AWAITS_CHIEF) hear_of_waiting(copy);
    if (record->kind == STATUS_FAILS_JOB && !copy->program->culprit) copy->program->culprit = copy;
}

static void hear_stderr_line(void *context, const char *line)
{
    show_line(context, LOG_INFO, line, true);
}

static void fail(struct program_copy *copy, const struct error *err, int status)
{
    struct program *program = copy->program;
    program->is_ending = true;
    program->failed = &copy->child;
    program->failure = *err;
    program->status = status;
}

static void start(struct program_copy *copy)
{
    int ends[2] = {-1, -1};
    struct error err = {0};
    if (copy->program->may_request && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        error_fail(&err, "cannot make a socket: %s; start fewer --workers", strerror(errno));
    requester_open(&copy->requester, ends[0]);
    if (err.code || !child_start(&copy->child, ends[1], &err)) fail(copy, &err, (int)err.code);
    if (ends[1] >= 0) close(ends[1]);
}

static void on_end(struct program_copy *copy, int wait_status)
{
    struct child *child = &copy->child;
    requester_close(&copy->requester);
    if (wait_status == 0 || copy->program->is_ending || copy->came_too_late) return;
    /* A shell turns the signal that has killed its command into a status. */
    int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
    bool crashed = WIFSIGNALED(wait_status) || (status > SIGNALLED && status <= SIGNALLED + SIGRTMAX);
    if (crashed && child_plan_restart(child, wait_status)) return;
    const struct program_copy *culprit = copy->program->culprit;
    if (culprit && culprit->child.pid) return; /* It has yet to print its traceback. */
    struct error err;
    if (crashed || child->said_error)
        child_explain_end(child, wait_status, &err);
    else /* Its own words have just been shown. */
        error_fail(&err, "%s %s", child->launch->argv[0], child_describe_end(wait_status).text);
    fail(copy, &err, crashed ? ERROR_FAILED : status);
}

void program_advance(struct program *program)
{
    double now = monotonic_seconds();
    for (size_t i = 0; i < program->launches.count; i++) {
        struct program_copy *copy = &program->copies[i];
        int wait_status = 0;
        child_read(&copy->child);
        requester_read(&copy->requester);
        if (child_reap(&copy->child, &wait_status)) on_end(copy, wait_status);
        if (!program->is_ending && now >= copy->child.due_time) start(copy);
    }
    if (now < program->signal_time) return;
    program_signal(program, program->stop_signal);
    program_signal(program, SIGCONT);
    program->stop_signal = SIGKILL;
    program->signal_time = now + LEAVE_GRACE_SECONDS;
}

void program_watch(const struct program *program, struct wake_up *wake_up)
{
    wake_up_at(wake_up, program->signal_time);
    for (size_t i = 0; i < program->launches.count; i++) {
        const struct program_copy *copy = &program->copies[i];
        child_watch(&copy->child, wake_up);
        if (!copy->requester.hung_up) wake_up_on(wake_up, copy->requester.socket);
        if (!program->is_ending) wake_up_at(wake_up, copy->child.due_time);
    }
}

void program_stop(struct program *program, int number, double delay)
{
    if (program->stop_signal) return;
    program->is_ending = true;
    program->stop_signal = number;
    program->signal_time = monotonic_seconds() + delay;
}

void program_signal(const struct program *program, int number)
{
    for (size_t i = 0; i < program->launches.count; i++) child_signal(&program->copies[i].child, number);
}

bool program_copy_is_alive(const struct program_copy *copy)
{
    return copy->child.pid || (!copy->program->is_ending && !isinf(copy->child.due_time));
}

bool program_has_ended(const struct program *program)
{
    for (size_t i = 0; i < program->launches.count; i++)
        if (program_copy_is_alive(&program->copies[i])) return false;
    return true;
}

bool program_init(struct program *program, const struct host_plan *plan, const struct settings *settings,
                  const char *join, struct relay *relay)
{
    /* An answer names this host's run folder, so it is of no use where the job may end in another host's. */
    bool may_end_elsewhere = settings->cluster.join[0] ||
                             (plan->is_one_of_many && settings->cluster.replicas > 1 && settings->run.dir[0]);
    *program = (struct program){.relay = relay,
                                .verbose = settings->tool.verbose,
                                .may_request = !may_end_elsewhere,
                                .signal_time = INFINITY};
    if (launches_of_program(&program->launches, plan, settings, join))
        program->copies = calloc(program->launches.count + 1, sizeof *program->copies);
    if (!program->copies) launches_free(&program->launches);
    for (size_t i = 0; program->copies && i < program->launches.count; i++) {
        struct program_copy *copy = &program->copies[i];
        copy->program = program;
        requester_open(&copy->requester, -1);
        child_init(&copy->child, &program->launches.items[i],
                   (struct child_handler){hear_record, hear_stderr_line, copy});
    }
    return program->copies != NULL;
}

void program_free(struct program *program)
{
    for (size_t i = 0; i < program->launches.count; i++) requester_close(&program->copies[i].requester);
    launches_free(&program->launches);
    free(program->copies);
}
