/* jobs.h: the jobs that one supervisor runs, one after another, and the answers to requests for them.
 *
 * A job is running from the start of its roles to their end, and only one runs at a time. After that it is
 * remembered, for copies of a program that come late or are restarted. Use from the main thread. */
#pragma once
#include "cli/supervisor/requester.h"
#include "cli/supervisor/roles.h"
#include "common/vector.h"

struct past_job {
    int64_t number;
    enum answer answer;
    char *text; /* Its folder if it has finished, and else why not. */
};

struct jobs {
    const struct host_plan *plan;
    const struct settings *given; /* On the command line. */
    struct relay *relay;

    /* The running job, or else the last one. */
    int64_t number; /* -1 before the first. */
    struct settings settings;
    struct port port;
    struct roles *roles; /* NULL unless it runs. */
    struct outcome outcome;
    bool was_requested, was_told_to_stop;
    bool is_restarting; /* It was started before the first request, which has brought further options. */

    VECTOR(struct past_job) past;
};

/* Borrows the arguments. */
void jobs_init(struct jobs *jobs, const struct host_plan *plan, const struct settings *given,
               struct relay *relay);
void jobs_free(struct jobs *jobs); /* Once none runs. */

/* Starts job 0 with the command line's options alone. If it fails to, it has ended with that outcome. */
void jobs_start_first(struct jobs *jobs);

void jobs_advance(struct jobs *jobs);

/* As roles_stop, if a job runs. */
void jobs_stop(struct jobs *jobs, int number, int status);

/* Gives the requester the answer that is due, if any is. That may start its job, if `may_start`.
 * Returns whether it has been handed the error of the last job. */
bool jobs_answer(struct jobs *jobs, struct requester *requester, bool may_start);
