#include "cli/supervisor/roles.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "common/util.h"

static const double DONE_GRACE_SECONDS = 0.5;
static const double LEAVE_GRACE_SECONDS = 3;

/* The first server ends first, since it needs the others to finish its step and to save or hand over its
 * state. Phases only advance. */
enum phase { PHASE_RUNNING, PHASE_STOPPING_SERVER, PHASE_DONE, PHASE_STOPPING_REST, PHASE_KILLING };

struct role {
    struct child child;
    struct roles *roles;
};

struct roles {
    struct launches launches;
    struct role *items; /* One for each launch, so the first server comes first. */
    struct relay *relay;
    bool verbose, has_own_workers;
    enum phase phase;
    double phase_deadline;
    bool heard_error;
    struct outcome outcome;
};

void roles_signal(const struct roles *roles, int number)
{
    for (size_t i = 0; i < roles->launches.count; i++) child_signal(&roles->items[i].child, number);
}

static void enter_phase(struct roles *roles, enum phase phase)
{
    if (phase <= roles->phase) return;
    roles->phase = phase;
    roles->phase_deadline = INFINITY;
    if (phase == PHASE_DONE) roles->phase_deadline = monotonic_seconds() + DONE_GRACE_SECONDS;
    if (phase == PHASE_STOPPING_REST) {
        roles_signal(roles, SIGTERM);
        roles->phase_deadline = monotonic_seconds() + LEAVE_GRACE_SECONDS;
    }
    roles_signal(roles, phase == PHASE_KILLING ? SIGKILL : SIGCONT);
}

void roles_stop(struct roles *roles, int number, int status)
{
    const struct child *server = &roles->items[0].child;
    if (roles->phase == PHASE_RUNNING) {
        roles->outcome.status = status;
        child_signal(server, number);
    }
    enter_phase(roles, server->pid ? PHASE_STOPPING_SERVER : PHASE_STOPPING_REST);
}

void roles_kill(struct roles *roles)
{
    enter_phase(roles, PHASE_KILLING);
}

/* The first failure is the cause, and later ones its echoes. */
static void fail(struct roles *roles, const char *name, const struct error *err)
{
    struct outcome *outcome = &roles->outcome;
    roles_stop(roles, SIGTERM, (int)err->code);
    if (outcome->failure.code) return;
    copy_text(outcome->failed_name, sizeof outcome->failed_name, name);
    outcome->failure = *err;
    outcome->status = (int)err->code;
}

static void show_log_line(const struct role *role, enum log_level level, const char *text)
{
    const struct roles *roles = role->roles;
    const struct launch *launch = role->child.launch;
    bool winding_up = roles->heard_error || roles->phase >= PHASE_DONE;
    if (roles->verbose)
        relay_quote(launch->name, level, text);
    else if (!winding_up && (level == LOG_WARNING || !launch->quiet))
        relay_show(roles->relay, launch->name, level, text);
}

/* A member that fails tells its supervisor, and then the chief, which logs a warning. So by the time that
 * warning is read, the member's error is there to be read too, and the user is told only once. */
static void hear_warning(const struct role *role, const char *text)
{
    struct roles *roles = role->roles;
    if (role == &roles->items[0])
        for (size_t i = 1; i < roles->launches.count; i++) child_read(&roles->items[i].child);
    show_log_line(role, LOG_WARNING, text);
}

static void hear_record(void *context, const struct status_record *record)
{
    struct role *role = context;
    switch (record->kind) {
    case STATUS_DETAIL:
        if (role->roles->verbose) show_log_line(role, LOG_INFO, record->text);
        break;
    case STATUS_INFO: show_log_line(role, LOG_INFO, record->text); break;
    case STATUS_WARNING: hear_warning(role, record->text); break;
    case STATUS_ERROR: role->roles->heard_error = true; break; /* Shown last, if it is the cause. */
    case STATUS_JOB_FINISHED: role->roles->outcome.finished = true; break;
    case STATUS_JOB_STOPPED: role->roles->outcome.stopped = true; break;
    case STATUS_REPORT_DUE:
        copy_text(role->roles->outcome.report_folder, STATUS_TEXT_BYTES, record->text);
        break;
    default: break;
    }
}

/* The output of a library, an assertion or a sanitizer. It is shown as it is, and decides nothing. */
static void hear_stderr_line(void *context, const char *line)
{
    relay_quote(((const struct role *)context)->child.launch->name, LOG_INFO, line);
}

static void fail_with(struct roles *roles, const struct child *child, int wait_status)
{
    struct error err;
    child_explain_end(child, wait_status, &err);
    fail(roles, child->launch->name, &err);
}

static void on_end(struct roles *roles, struct child *child, int wait_status)
{
    struct child *server = &roles->items[0].child;
    bool is_server = child == server;
    /* A chief that fails tells the members, who repeat it and end before it does. */
    child_read(server);
    if (!is_server && server->said_error) return;

    bool running = roles->phase == PHASE_RUNNING;
    int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1;
    bool refused = status == ERROR_FAILED || status == ERROR_USAGE;
    /* A program's copies are dismissed by now, and a new chief would wait for them in vain. */
    bool needs_no_successor = !roles->has_own_workers && (roles->outcome.finished || roles->outcome.stopped);

    if (refused && (running || is_server))
        fail_with(roles, child, wait_status);
    else if (is_server && (status > SIGNALLED || !running))
        roles_stop(roles, SIGTERM, status);
    else if (is_server && (status == 0 || needs_no_successor))
        enter_phase(roles, PHASE_DONE);
    else if (status != 0 && running && !child_plan_restart(child, wait_status))
        fail_with(roles, child, wait_status);
}

void roles_advance(struct roles *roles)
{
    size_t count = roles->launches.count;
    /* The chief comes last, so that a member's lines are shown before the chief's remarks on them. */
    for (size_t i = count; i-- > 0;) child_read(&roles->items[i].child);
    int wait_status = 0;
    for (size_t i = 0; i < count; i++)
        if (child_reap(&roles->items[i].child, &wait_status))
            on_end(roles, &roles->items[i].child, wait_status);

    double now = monotonic_seconds();
    if (now >= roles->phase_deadline) enter_phase(roles, (enum phase)(roles->phase + 1));
    for (size_t i = 0; i < count && roles->phase == PHASE_RUNNING; i++) {
        struct child *child = &roles->items[i].child;
        struct error err;
        if (now >= child->due_time && !child_start(child, -1, &err)) fail(roles, "belfry", &err);
    }
}

void roles_watch(const struct roles *roles, struct wake_up *wake_up)
{
    wake_up_at(wake_up, roles_have_ended(roles) ? 0 : roles->phase_deadline);
    for (size_t i = 0; i < roles->launches.count; i++) {
        child_watch(&roles->items[i].child, wake_up);
        if (roles->phase == PHASE_RUNNING) wake_up_at(wake_up, roles->items[i].child.due_time);
    }
}

bool roles_are_at_work(const struct roles *roles)
{
    return roles->phase == PHASE_RUNNING && !roles->heard_error && !roles->outcome.finished &&
           !roles->outcome.stopped;
}

bool roles_have_ended(const struct roles *roles)
{
    for (size_t i = 0; i < roles->launches.count; i++)
        if (roles->items[i].child.pid) return false;
    return roles->phase != PHASE_RUNNING;
}

const struct outcome *roles_outcome(const struct roles *roles)
{
    return &roles->outcome;
}

struct roles *roles_create(const struct host_plan *plan, const struct settings *settings,
                           const struct port *port, struct relay *relay, struct error *err)
{
    struct roles *roles = malloc(sizeof *roles);
    if (!roles) goto no_memory;
    *roles = (struct roles){.relay = relay,
                            .verbose = settings->tool.verbose,
                            .has_own_workers = plan->worker_subcommand != NULL,
                            .phase_deadline = INFINITY};
    if (!launches_of_roles(&roles->launches, plan, settings, port)) goto no_memory;
    roles->items = calloc(roles->launches.count, sizeof *roles->items);
    if (!roles->items) goto no_memory;
    for (size_t i = 0; i < roles->launches.count; i++) {
        struct role *role = &roles->items[i];
        role->roles = roles;
        child_init(&role->child, &roles->launches.items[i],
                   (struct child_handler){hear_record, hear_stderr_line, role});
    }
    char advice[256];
    if (launches_advice(plan, settings, advice, sizeof advice)) relay_show(relay, "belfry", LOG_INFO, advice);
    return roles;

no_memory:
    roles_destroy(roles);
    error_fail(err, "no memory for the job's processes; start fewer");
    return NULL;
}

void roles_destroy(struct roles *roles)
{
    if (!roles) return;
    launches_free(&roles->launches);
    free(roles->items);
    free(roles);
}
