#include "cli/supervisor/jobs.h"

#include <assert.h>
#include <signal.h>
#include <stdlib.h>

#include "common/util.h"

static const char STOPPED[] = "the job was stopped; the same command resumes it";

void jobs_init(struct jobs *jobs, const struct host_plan *plan, const struct settings *given,
               struct relay *relay)
{
    *jobs = (struct jobs){.plan = plan, .given = given, .relay = relay, .number = -1, .port.socket = -1};
}

void jobs_free(struct jobs *jobs)
{
    assert(!jobs->roles);
    port_release(&jobs->port);
    for (size_t i = 0; i < jobs->past.count; i++) free(jobs->past.items[i].text);
    free(jobs->past.items);
}

/* Adds the job that has just ended to the past ones. If memory is short, a later request for it gets an
 * error. */
static void remember(struct jobs *jobs)
{
    const struct outcome *outcome = &jobs->outcome;
    enum answer answer = ANSWER_FAILED;
    char *text = NULL;
    if (outcome->failure.code) {
        text = strdup(outcome->failure.message);
    } else if (outcome->finished) {
        answer = ANSWER_FINISHED;
        text = realpath(jobs->settings.run.dir, NULL);
    } else if (outcome->stopped || outcome->status != 0 || jobs->was_told_to_stop) {
        answer = ANSWER_STOPPED;
        text = strdup(STOPPED);
    } else {
        text = strdup(
            "the job has ended under the chief's heir on another host; take the model from its folder");
    }
    if (text && !VECTOR_PUSH(&jobs->past, (struct past_job){jobs->number, answer, text})) free(text);
}

static void fail_to_start(struct jobs *jobs, const struct error *err)
{
    jobs->outcome = (struct outcome){.status = (int)err->code, .failure = *err, .failed_name = "belfry"};
    remember(jobs);
}

static void start_roles(struct jobs *jobs)
{
    struct error err;
    jobs->outcome = (struct outcome){0};
    jobs->was_told_to_stop = false;
    jobs->roles = roles_create(jobs->plan, &jobs->settings, &jobs->port, jobs->relay, &err);
    if (!jobs->roles) fail_to_start(jobs, &err);
}

/* The new port is taken before the last is let go, so a copy that is late for one job cannot join the next.
 */
static void reserve_port_and_start(struct jobs *jobs)
{
    struct port last = jobs->port;
    struct error err;
    if (port_reserve(&jobs->port, &jobs->settings.cluster, jobs->plan->is_one_of_many, &err))
        start_roles(jobs);
    else
        fail_to_start(jobs, &err);
    port_release(&last);
}

void jobs_start_first(struct jobs *jobs)
{
    jobs->number = 0;
    jobs->settings = *jobs->given;
    reserve_port_and_start(jobs);
}

static bool add_options(struct settings *settings, const struct requester *requester, struct error *err)
{
    if (!settings_add_weaker(settings, COMMAND_RUN, (int)requester->option_count, requester->options, err))
        return false;
    return settings->run.dir[0] || error_usage(err, "the job has no run folder; give it one with --dir");
}

static void start_requested(struct jobs *jobs, const struct requester *requester)
{
    struct error err;
    jobs->number = requester->job;
    jobs->was_requested = true;
    jobs->settings = *jobs->given;
    if (add_options(&jobs->settings, requester, &err))
        reserve_port_and_start(jobs);
    else
        fail_to_start(jobs, &err);
}

/* For a job that was started from the command line alone. */
static void take_first_request(struct jobs *jobs, struct requester *requester)
{
    static struct settings wanted; /* Too large for the stack. */
    struct error err;
    wanted = jobs->settings;
    if (!add_options(&wanted, requester, &err)) {
        requester_settle(requester, ANSWER_FAILED, err.message);
        return;
    }
    jobs->was_requested = true;
    if (memcmp(wanted.sources, jobs->settings.sources, sizeof wanted.sources) == 0) return;
    jobs->settings = wanted;
    jobs->is_restarting = true;
    roles_stop(jobs->roles, SIGTERM, 0);
}

void jobs_advance(struct jobs *jobs)
{
    if (!jobs->roles) return;
    roles_advance(jobs->roles);
    jobs->outcome = *roles_outcome(jobs->roles);
    if (!roles_have_ended(jobs->roles)) return;
    roles_destroy(jobs->roles);
    jobs->roles = NULL;
    if (jobs->is_restarting && !jobs->outcome.finished && !jobs->outcome.failure.code)
        start_roles(jobs);
    else
        remember(jobs);
    jobs->is_restarting = false;
}

void jobs_stop(struct jobs *jobs, int number, int status)
{
    jobs->is_restarting = false;
    jobs->was_told_to_stop = true;
    if (jobs->roles) roles_stop(jobs->roles, number, status);
}

static bool answer_from_memory(const struct jobs *jobs, struct requester *requester)
{
    for (const struct past_job *past = jobs->past.items; past < jobs->past.items + jobs->past.count; past++)
        if (past->number == requester->job)
            return requester_settle(requester, past->answer, past->text) && past->number == jobs->number &&
                   past->answer == ANSWER_FAILED;
    requester_settle(
        requester, ANSWER_FAILED,
        "that job has passed, and its folder is unknown; have every copy run the same jobs in turn");
    return false;
}

bool jobs_answer(struct jobs *jobs, struct requester *requester, bool may_start)
{
    if (requester->state != REQUEST_OPEN && requester->state != REQUEST_TOLD_TO_JOIN) return false;
    if (requester->job > jobs->number) {
        if (jobs->roles) return false;
        if (!may_start)
            requester_settle(requester, ANSWER_STOPPED, STOPPED);
        else if (jobs->plan->is_one_of_many && jobs->number >= 0)
            requester_settle(requester, ANSWER_FAILED,
                             "`belfry host` runs one job, and the program asks for a second; give each job a "
                             "command of its own, or use `belfry run`");
        else
            start_requested(jobs, requester);
        if (requester->state == REQUEST_SETTLED) return false;
    }
    if (requester->job < jobs->number || !jobs->roles) return answer_from_memory(jobs, requester);
    if (!jobs->was_requested && roles_are_at_work(jobs->roles)) take_first_request(jobs, requester);
    if (requester->state == REQUEST_OPEN && roles_are_at_work(jobs->roles))
        requester_tell_to_join(requester, jobs->port.join);
    return false;
}
