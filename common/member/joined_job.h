/* joined_job.h: the job as a member has learnt it. A member serves one job, whichever chief answers. */
#pragma once
#include "common/layout/layout.h"
#include "common/net/wire.h"
#include "common/settings/device.h"

/* Starts as zeros. What a pointer points to never changes, and lives until joined_job_free. */
struct joined_job {
    char *requested_text; /* JSON: the job as the user gave it. */
    char *briefing;       /* From the first chief; see Job in wire.proto. */
    bool brought;         /* The job is a program's own, and not the built-in task's. */
    /* These three are NULL until the chief has settled the job. */
    char *settled_text; /* JSON. */
    Wire__Dataset *dataset;
    struct layout *layout;
    /* As the present chief has named them. */
    char engines[ENGINES_BYTES];
    bool autotune;
};

/* Keeps what is new in the message, and fails if it names another job. `chief` is its address, for errors. */
bool joined_job_take(struct joined_job *joined, const Wire__Job *job, const char *chief, struct error *err);
void joined_job_free(struct joined_job *joined);
