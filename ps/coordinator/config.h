/* config.h: what the chief gives the coordinator: its settings, and functions for all that is not pure. */
#pragma once
#include "common/net/link.h"
#include "ps/run/records.h"
#include "ps/run/snapshot.h"

enum { WAIT_TEXT_BYTES = 128 };

enum stop_kind { STOP_ALONE /* The members stay, for the next chief. */, STOP_WITH_MEMBERS };

enum job_end { JOB_DONE, JOB_STOPPED, JOB_FAILED };

/* What the coordinator asks of the chief, which fills it in `start` in ps/chief/chief.c. None of these may
 * call the coordinator before it returns. */
struct coordinator_io {
    const struct outbox *out;
    void *context;
    /* Called once. The result must outlive the coordinator. */
    const struct settled_job *(*settle)(void *context, const struct dataset_info *data, struct error *err);
    double (*learning_rate)(void *context, uint64_t step);
    /* Loads and saves must happen in the order asked. Answer a load with coordinator_on_loaded or
     * coordinator_fail. */
    void (*load)(void *context);
    /* Takes an empty window of a loaded snapshot, to fill; answer with coordinator_on_read, unless a later
     * read replaces this one. */
    void (*read)(void *context, struct snapshot *window);
    /* Takes the snapshot, or its next window. Answer with coordinator_on_written, and after the last window
     * with coordinator_on_saved as well; after a failure, only with that. If `last`, also write the model
     * file. */
    void (*save)(void *context, struct snapshot *snapshot, bool last);
    /* In order with those, brings the run folder up to date with what an earlier chief has done. Borrows
     * `run` during the call. Answer with coordinator_on_adopted or coordinator_fail. */
    void (*adopt)(void *context, const struct inherited_run *run);
    /* These two fill in what only the chief knows, such as the time of day. */
    void (*log_step)(void *context, struct step_record *record);
    void (*log_eval)(void *context, struct eval_record *record);
    /* `belfry stop` would have lost steps, so the job goes on. */
    void (*stop_failed)(void *context, const struct error *err);
    /* Nothing is left to do or to say. A failure has been logged. */
    void (*exit)(void *context, enum job_end outcome, int failure_status);
};

struct coordinator_config {
    const struct settings *settings; /* Borrowed. */
    uint64_t identity;               /* The chief's, which its own shard shares. */
    bool finished;                   /* The run has ended before, with its model on disk. */
    struct coordinator_io io;
    const char *engines; /* Those of the run's newest checkpoint, so that workers need not wait for it. May be
                            NULL. */
    uint64_t data_fingerprint; /* That checkpoint's, if the job still names the same data; else 0. */
    const char *briefing;      /* Opaque text for the feeders. Borrowed; may be NULL. */
    const char *host_name;     /* The chief's. Borrowed. */
    size_t window_bytes;       /* STATE_WINDOW_BYTES, except in tests. */
    uint64_t seed;             /* Fresh random bits, which name the generations. */
    const char *bequest; /* Opaque text for the shards, in case one takes over. Borrowed; may be NULL. */

    /* If this chief is an heir: the job's data as it has learnt them (borrowed), and where the last chief
     * was.
     */
    const Wire__Dataset *known_data;
    struct address former_chief;
};

/* What this chief's audits have found. The counts are of steps. */
struct audits_view {
    const char *off_because; /* NULL while audits are possible. */
    uint64_t steps, mismatches;
    uint64_t undecided; /* Mismatches for which no worker could be blamed. */
    uint64_t last_step;
};

/* Who reports on the data, and so settles the job. */
static inline Wire__Role reporting_role(const struct coordinator_config *config)
{
    return config->settings->job.brought ? WIRE__ROLE__ROLE_WORKER : WIRE__ROLE__ROLE_FEEDER;
}
