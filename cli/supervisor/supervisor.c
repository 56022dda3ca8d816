/* supervisor.c: joins the jobs, the program's copies and the user's signals.
 *
 * How it works
 *   Belfry's own processes live as long as one job (roles.h, jobs.h). A program's copies live as long as they
 *   like, and ask for jobs (program.h, requester.h). With --serve-fd there are no copies, and the
 *   process that started the supervisor, its owner, does the asking. Each turn of the loop takes in all that
 *   has happened, decides, and sleeps.
 *
 * What always holds
 *   - Once `stopping` is set, no job and no copy is started.
 *   - The copies are signalled only after the job has ended, since its last step and checkpoint need them.
 *   - Only the failure that caused the end is printed, and last, where the user looks. Failures that merely
 *     follow from it are called echoes. */
#include "cli/supervisor/supervisor.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/supervisor/jobs.h"
#include "cli/supervisor/program.h"
#include "cli/supervisor/report.h"
#include "common/process.h"
#include "common/util.h"
#include "ps/run/report_file.h"

/* `timeout` and its like deliver one request twice, to the process and to its group. */
static const double SAME_REQUEST_SECONDS = 0.2;
/* For copies that have been told of the job's end to exit by themselves. */
static const double DISMISSED_GRACE_SECONDS = 3;
static const double OWNER_CHECK_SECONDS = 0.5;

struct supervisor {
    struct jobs jobs;
    struct program program;
    struct relay relay;
    int signals;
    struct requester owner;
    pid_t owner_pid; /* 0 without --serve-fd. */
    bool owner_has_error;
    bool any_request;
    bool job_was_abandoned;
    bool stopping;
    int stop_signal;     /* The user's; 0 if there was none. */
    double request_time; /* When it came. */
    bool program_was_cut_short;
};

/* ---- Signals ---- */

static void stop(struct supervisor *supervisor, int number, int status)
{
    if (!supervisor->stopping) jobs_stop(&supervisor->jobs, number, status);
    supervisor->stopping = supervisor->program.is_ending = true;
}

static void hear_stop_request(struct supervisor *supervisor, int number)
{
    struct roles *roles = supervisor->jobs.roles;
    double now = monotonic_seconds();
    if (!supervisor->stop_signal) {
        supervisor->stop_signal = number;
        supervisor->request_time = now;
        supervisor->program_was_cut_short = !supervisor->stopping && !program_has_ended(&supervisor->program);
        if (number == SIGINT && roles && roles_are_at_work(roles))
            log_info("stopping after a checkpoint; a second Ctrl-C stops at once, without one");
        stop(supervisor, number == SIGINT ? SIGINT : SIGTERM, SIGNALLED + number);
    } else if (number == SIGINT && now - supervisor->request_time > SAME_REQUEST_SECONDS) {
        if (roles) roles_kill(roles);
        program_signal(&supervisor->program, SIGKILL);
    }
}

static void signal_all(const struct supervisor *supervisor, int number)
{
    if (supervisor->jobs.roles) roles_signal(supervisor->jobs.roles, number);
    program_signal(&supervisor->program, number);
}

/* SIGCHLD only ends the sleep. */
static void hear_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;
    while (read(supervisor->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGTSTP) { /* Ctrl-Z reaches only this process. */
            signal_all(supervisor, SIGSTOP);
            raise(SIGSTOP);
            signal_all(supervisor, SIGCONT);
        } else if (info.ssi_signo != SIGCHLD) {
            hear_stop_request(supervisor, (int)info.ssi_signo);
        }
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

/* ---- Decisions ---- */

/* Whether everyone here who could work on the running job has exited, or asks for a later one. Where the
 * chief may be on another host, the job goes on. */
static bool is_job_abandoned(const struct supervisor *supervisor)
{
    const struct jobs *jobs = &supervisor->jobs;
    const struct program *program = &supervisor->program;
    if (!jobs->roles || !roles_are_at_work(jobs->roles) || !program->may_request) return false;
    for (size_t i = 0; i < program->launches.count; i++)
        if (program_copy_is_alive(&program->copies[i]) && program->copies[i].requester.job <= jobs->number)
            return false;
    return program->launches.count > 0 || supervisor->owner.job > jobs->number;
}

static void answer_requests(struct supervisor *supervisor)
{
    struct jobs *jobs = &supervisor->jobs;
    int64_t number = jobs->number;
    for (size_t i = 0; i < supervisor->program.launches.count; i++) {
        struct requester *requester = &supervisor->program.copies[i].requester;
        supervisor->any_request |= requester->state != REQUEST_NONE;
        /* Those who wait for the last job hear of its end before the next can begin. */
        if (requester->job <= number) jobs_answer(jobs, requester, !supervisor->stopping);
    }
    for (size_t i = 0; i < supervisor->program.launches.count; i++)
        jobs_answer(jobs, &supervisor->program.copies[i].requester, !supervisor->stopping);
    bool told_owner = jobs_answer(jobs, &supervisor->owner, !supervisor->stopping);
    if (jobs->number != number) {
        supervisor->job_was_abandoned = supervisor->owner_has_error = false;
        supervisor->program.culprit = NULL;
    }
    supervisor->owner_has_error |= told_owner;
}

/* `belfry stop` and a signal to a server end the program too. A failure is left to a program that has asked
 * for its jobs, since that may catch it. */
static bool does_job_end_program(const struct supervisor *supervisor)
{
    const struct jobs *jobs = &supervisor->jobs;
    if (supervisor->owner_pid || supervisor->job_was_abandoned || jobs->is_restarting) return false;
    if (jobs->outcome.failure.code) return !supervisor->any_request;
    return jobs->outcome.stopped || jobs->outcome.status > SIGNALLED;
}

/* A copy's failure is an echo if the job was already ending in some other way than by finishing. */
static void hear_of_failed_copy(struct supervisor *supervisor)
{
    jobs_advance(&supervisor->jobs);
    if (does_job_end_program(supervisor) && !supervisor->jobs.outcome.failure.code)
        supervisor->program.failed = NULL;
    stop(supervisor, SIGTERM, 0);
}

static void take_turn(struct supervisor *supervisor)
{
    struct jobs *jobs = &supervisor->jobs;
    struct program *program = &supervisor->program;
    hear_signals(supervisor);
    jobs_advance(jobs);
    if (does_job_end_program(supervisor)) supervisor->stopping = program->is_ending = true;
    program->no_chief_will_come = jobs->number >= 0 && !jobs->roles;
    program_advance(program);
    if (program->failed && !supervisor->stopping) hear_of_failed_copy(supervisor);

    requester_read(&supervisor->owner);
    /* Processes that the owner has forked may keep its socket open. */
    if (supervisor->owner_pid && (supervisor->owner.hung_up || getppid() != supervisor->owner_pid))
        stop(supervisor, SIGTERM, 0);
    answer_requests(supervisor);

    if (!supervisor->stopping && is_job_abandoned(supervisor)) {
        jobs_advance(jobs); /* The chief may have dismissed them since it was last heard. */
        supervisor->job_was_abandoned = is_job_abandoned(supervisor);
        if (supervisor->job_was_abandoned) jobs_stop(jobs, SIGTERM, 0);
    }
    /* After a finished job the other copies may be saving their results, so one's failure leaves them be. */
    bool others_finish = program->failed && jobs->outcome.finished && !supervisor->stop_signal;
    if (supervisor->stopping && !jobs->roles && !others_finish)
        program_stop(program, supervisor->stop_signal == SIGINT ? SIGINT : SIGTERM,
                     supervisor->stop_signal || program->failed ? 0 : DISMISSED_GRACE_SECONDS);
}

static bool has_ended(const struct supervisor *supervisor)
{
    return !supervisor->jobs.roles && program_has_ended(&supervisor->program) &&
           (supervisor->stopping || !supervisor->owner_pid);
}

static void run(struct supervisor *supervisor)
{
    struct wake_up wake_up = {0};
    for (take_turn(supervisor); !has_ended(supervisor); take_turn(supervisor)) {
        wake_up_on(&wake_up, supervisor->signals);
        if (supervisor->jobs.roles) roles_watch(supervisor->jobs.roles, &wake_up);
        program_watch(&supervisor->program, &wake_up);
        if (!supervisor->owner.hung_up) wake_up_on(&wake_up, supervisor->owner.socket);
        if (supervisor->owner_pid) wake_up_at(&wake_up, monotonic_seconds() + OWNER_CHECK_SECONDS);
        wake_up_await(&wake_up);
    }
    wake_up_free(&wake_up);
}

/* Prints why the run has failed, if it has, and returns the exit status. */
static int conclude(const struct supervisor *supervisor)
{
    const struct outcome *outcome = &supervisor->jobs.outcome;
    const struct program *program = &supervisor->program;
    if (outcome->failure.code) {
        bool program_said_it =
            supervisor->owner_has_error ||
            (program->failed && strstr(program->failed->last_words, outcome->failure.message));
        if (!program_said_it) relay_quote(outcome->failed_name, LOG_ERROR, outcome->failure.message);
        return outcome->status;
    }
    if (program->failed) {
        relay_quote(program->failed->launch->name, LOG_ERROR, program->failure.message);
        return program->status;
    }
    if (supervisor->program_was_cut_short) return SIGNALLED + supervisor->stop_signal;
    if (!supervisor->job_was_abandoned || outcome->finished) return outcome->status;
    log_line(LOG_ERROR, "the program has ended before its job; have it train until the job is over");
    return ERROR_FAILED;
}

/* A host without a worker or a feeder may lack the devices or the data. */
static void end_with_report(const struct supervisor *supervisor)
{
    const struct settings *settings = supervisor->jobs.given;
    const char *folder = supervisor->jobs.outcome.report_folder;
    if (!folder[0] || !settings->tool.report || !supervisor->jobs.plan->worker_subcommand) return;
    bool lacks_feeder = settings_given(settings, "feeders") && settings->cluster.feeders == 0;
    if (settings->cluster.workers == 0 || lacks_feeder || supervisor->stop_signal)
        report_name_command(folder);
    else
        report_write(folder, settings, supervisor->signals);
}

int supervise(const struct host_plan *plan, const struct settings *settings)
{
    static struct supervisor supervisor; /* Too large for the stack. */
    process_prepare();                   /* Each child takes two or three descriptors. */
    bool serves = settings_given(settings, "serve-fd");
    supervisor = (struct supervisor){.signals = open_signals(), .owner_pid = serves ? getppid() : 0};
    requester_open(&supervisor.owner, serves ? (int)settings->cluster.serve_fd : -1);
    struct jobs *jobs = &supervisor.jobs;
    jobs_init(jobs, plan, settings, &supervisor.relay);
    /* Otherwise the first request names the run folder. */
    if (plan->worker_subcommand || settings->run.dir[0] || settings->cluster.join[0]) jobs_start_first(jobs);

    int status = ERROR_FAILED;
    if (program_init(&supervisor.program, plan, settings, jobs->roles ? jobs->port.join : NULL,
                     &supervisor.relay) &&
        supervisor.signals >= 0) {
        run(&supervisor);
        status = conclude(&supervisor);
        if (status == 0) end_with_report(&supervisor);
    } else {
        log_line(LOG_ERROR, "cannot supervise the processes: %s; start fewer", strerror(errno));
        jobs_stop(jobs, SIGTERM, status);
        jobs_advance(jobs);
    }
    if (supervisor.signals >= 0) close(supervisor.signals);
    requester_close(&supervisor.owner);
    program_free(&supervisor.program);
    jobs_free(jobs);
    return status;
}
