/* joined_job.h: the job as a member has learnt it. A process serves one job, whichever chief answers. */
#pragma once
#include "common/net/wire.h"
#include "common/plan.h"

/* Starts as zeros, and lives as long as the process. */
struct joined_job {
    char *requested_text, *settled_text; /* JSON. */
    struct job requested;
    char *image_record; /* Of the starting weights, from the first chief. Empty except in a feeder. */
    struct plan *plan;  /* NULL until the chief has settled the job. */
    char engines[ENGINES_BYTES]; /* As the present chief has named them. */
    bool autotune;
};

/* Keeps what is new in the message, and fails if it names another job. `chief` is its address, for errors. */
bool joined_job_take(struct joined_job *joined, const Wire__Job *job, const char *chief, struct error *err);
