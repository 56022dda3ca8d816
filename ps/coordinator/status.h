/* status.h: tells the user what the job is doing, and what it waits for. It changes no other part. */
#pragma once
#include "ps/coordinator/training.h"

struct status {
    const struct context *context;
    const struct member_list *members;
    const struct lifecycle *lifecycle;
    const struct job_state *job;
    const struct shard_slots *slots;
    const struct checkpoints *checkpoints;
    const struct round *round;
    const struct training *training;

    char logged_wait[WAIT_TEXT_BYTES]; /* What the log last said the job waits for; empty if it does not. */
};

/* Fills in what the job waits for, or nothing, and returns the job's state in one word. */
const char *status_describe(const struct status *status, char waiting_for[WAIT_TEXT_BYTES]);
/* Logs a wait once, when it has lasted a while. */
void status_log_wait(struct status *status);
