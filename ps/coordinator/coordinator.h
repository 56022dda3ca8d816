/* coordinator.h: the chief's decisions, as a pure state machine: an event and the time go in, messages and
 * disk work come out. Times are seconds on any steady clock. */
#pragma once
#include "common/net/link.h"
#include "ps/run/progress.h"
#include "ps/run/records.h"

enum { WAIT_TEXT_BYTES = 128 };

struct coordinator;

enum job_end { JOB_DONE, JOB_STOPPED, JOB_FAILED };

/* None of these may call back into the coordinator before it returns. */
struct coordinator_io {
    const struct outbox *out;
    void *context;
    /* Called once. The plan must outlive the coordinator. */
    const struct plan *(*make_plan)(void *context, const struct data_facts *facts, struct error *err);
    double (*learning_rate)(void *context, uint64_t step);
    /* Disk work happens in the order asked. Answer with coordinator_on_loaded or coordinator_fail... */
    void (*load)(void *context);
    /* ...and with coordinator_on_saved. Hands over the snapshot. The last also becomes the model file. */
    void (*save)(void *context, struct snapshot *snapshot, bool last);
    void (*log_step)(void *context, const struct step_record *record); /* Without its time of day. */
    void (*log_eval)(void *context, const struct eval_record *record);
    /* A stop with the members would have lost steps, so it is called off. */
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
    const char *host_name;     /* The chief's. Borrowed. */
};

/* NULL when memory is short. */
struct coordinator *coordinator_create(const struct coordinator_config *config, double now);
void coordinator_destroy(struct coordinator *coordinator);

void coordinator_on_link(struct coordinator *coordinator, const struct link_event *event, double now);
void coordinator_on_tick(struct coordinator *coordinator, double now); /* Several times a second. */

/* Takes the snapshot; after NULL it asks again. `generation` is fresh random bits, not 0. */
void coordinator_on_loaded(struct coordinator *coordinator, struct snapshot *snapshot, uint64_t generation,
                           double now);
/* `failure` is NULL if it is on disk. */
void coordinator_on_saved(struct coordinator *coordinator, const struct error *failure, double now);

/* Between the two, no step opens. */
void coordinator_hold(struct coordinator *coordinator);
void coordinator_release(struct coordinator *coordinator, double now);

enum stop_kind { STOP_ALONE /* The members stay, for the next chief. */, STOP_WITH_MEMBERS };

/* Checkpoints the last committed step, and exits. If that cannot be done, a stop with the members fails and
 * the job goes on. A stop alone, which a signal asks for, tries a failing disk until --give-up-seconds. */
void coordinator_stop(struct coordinator *coordinator, enum stop_kind kind, double now);
/* Logs the error and ends the job, for the members too. */
void coordinator_fail(struct coordinator *coordinator, const struct error *err, double now);

struct coordinator_view {
    const char *state;
    char waiting_for[WAIT_TEXT_BYTES];
    uint64_t step, next_step; /* The last that has closed, and the first that has not opened. */
    uint64_t generations;
};

struct member_view {
    const char *name;
    Wire__Role role;
    bool ready;
    uint32_t devices, chunks;
    struct span towers;
};

struct coordinator_view coordinator_view(const struct coordinator *coordinator);
/* False past the last member. */
bool coordinator_view_member(const struct coordinator *coordinator, size_t index, struct member_view *view);
