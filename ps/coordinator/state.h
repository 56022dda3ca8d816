/* state.h: the coordinator's state, shared by the files of this folder. */
#pragma once
#include "common/vector.h"
#include "ps/coordinator/coordinator.h"

/* Time enough for members to redial a chief that has just come back. */
#define REDIAL_SECONDS 1.0
/* How long a result that is not finite waits for a worker that starts, lags or has just been lost. */
#define SECOND_OPINION_SECONDS 60.0

enum { MAX_SUSPECTS = 8 };

/* The workers by whom a step or a slice was found not to be finite. Zeros while there are none. */
struct inquiry {
    uint64_t suspects[MAX_SUSPECTS]; /* Identities. */
    uint32_t suspect_count;
    double since;
};

enum verdict { VERDICT_ASK_ANOTHER, VERDICT_WAIT, VERDICT_BELIEVE };

/* A worker whose result was not finite where another attempt's was. The record outlasts its links. */
struct sick_worker {
    uint64_t identity;
    double sidelined_until, sideline_seconds;
    bool recovered; /* It has had a share of a finite step since. */
};

/* What one worker has to do in the open round. */
struct lease {
    VECTOR(struct span) spans;
    size_t delivered;                          /* Of the spans, by its own word. */
    double moved_at;                           /* When it was last given work, or last finished a slice. */
    double compute_seconds, data_wait_seconds; /* By its last word. */
    bool relieved;                             /* It lagged, and others were given its towers too. */
};

struct worker {
    uint32_t devices;
    bool uses_engines;
    double seconds_per_tower; /* 0 while unknown. */
    double timed_at;
    struct span home; /* Its towers in every step, until the next cut. */
    double benched_until, bench_seconds;
    struct lease lease;
};

/* A process that has joined, for as long as its link is up. */
struct peer {
    link_id link;
    Wire__Role role;
    struct address address;
    char name[MAX_NAME_BYTES];
    bool has_data, ready;
    double joined_at;
    bool returned;            /* It was an absentee. */
    double quiet_until;       /* Complaints about it are not logged before then. */
    uint64_t fingerprint;     /* Of the data that it has worked on under an earlier chief; or 0. */
    bool reads_chiefs_data;   /* A feeder on the chief's host, with the job's own paths. */
    struct data_facts *facts; /* A feeder's, while the job is not settled. */
    double reported_at;
    bool leaving; /* A shard that waits for a checkpoint first. */
    struct worker worker;
};

/* A shard's place. It remembers its holder through a broken link, which then costs no rollback. */
struct place {
    struct peer *peer; /* NULL while empty. */
    struct address address;
    char name[MAX_NAME_BYTES];
    double vacated_at, kept_until; /* Until then, the empty place waits for its holder. */
    bool restoring, restored;
    uint32_t restore_cursor;
    struct version done;
};

/* A member whose link broke, and who may be back. */
struct absentee {
    uint64_t identity;
    Wire__Role role;
    double since;
};

/* One attempt at a step, or one evaluation. */
struct round {
    struct version name; /* Zeros between rounds. */
    uint32_t units;      /* Towers or slices. */
    double opened_at, first_delivery_seconds;
    double learning_rate;
    bool finite;
    struct span culprit;
    uint64_t suspect;
    struct metric_sums metrics;
    double update_seconds, decay_term;
    bool disturbed; /* Towers changed hands, or had nobody. */
    struct slice {
        bool done;
        struct metric_sums metrics;
        struct inquiry inquiry; /* With suspects, the metrics are the first one's. */
    } * slices;
    uint32_t slices_done, slices_doubted;
};

struct checkpoints {
    uint64_t pins; /* The newest one's number. */
    struct snapshot *gathering;
    uint32_t missing;
    struct snapshot *unsaved; /* The job's present state, if that has been gathered and is not on disk yet. */
    bool pinned_late;         /* In an open step, which a shard may have finished without seeing the pin. */
    bool last;                /* The one under way ends the job. */
    bool saving, failing;
    struct progress begun; /* Of the newest that is on disk or under way... */
    bool begun_valid;      /* ...unless that has failed. */
    double begun_at, retry_at;
};

struct coordinator {
    struct coordinator_config config;
    const struct outbox *out;
    const struct run_settings *run;
    double now, started_at;

    char *requested_job, *settled_job; /* JSON. */
    const struct plan *plan;
    const struct layout *layout; /* NULL until the job is settled. */
    Wire__Layout *layout_message;
    char engines[ENGINES_BYTES]; /* Empty until a checkpoint or a worker has settled them. */

    VECTOR(struct peer *) peers;
    VECTOR(struct absentee) absentees;
    VECTOR(struct sick_worker) sick_workers;
    char first_description[WIRE__ROLE__ROLE_FEEDER + 1][256];
    bool said_mixed, said_other_build, said_other_data, said_stop_waits;

    struct place *places;
    uint32_t place_count;
    uint32_t *owners;
    bool loading;
    uint64_t generations; /* That this chief has begun. */
    uint64_t last_generation;
    struct snapshot *restoring; /* Until every shard has it. */

    struct version input; /* The committed weights. Zeros while a rollback is due. */
    struct progress progress;
    struct round round;
    double step_opened_at, usual_step_seconds;
    bool recut_due;
    uint32_t failed_attempts; /* At the next step. */
    struct inquiry inquiry;   /* Into those. */
    double retry_at;
    char only_witness[MAX_NAME_BYTES]; /* If the last step was skipped on one worker's word, its name. */
    struct checkpoints checkpoints;

    double moved_at; /* When anything last got further. */
    char said_waiting[WAIT_TEXT_BYTES];
    bool held;
    double signalled_at; /* 0 unless the chief must stop alone. */
    bool stopping, dismisses_members, stopped, ending, exited;
    struct error failure;
    double exit_not_before, exit_by;
};

static inline bool is_ready_worker(const struct peer *peer)
{
    return peer->ready && peer->role == WIRE__ROLE__ROLE_WORKER;
}

/* Then the members are not dismissed: they stay for the next chief. */
static inline bool stops_alone(const struct coordinator *c)
{
    return c->stopping && !c->dismisses_members && (c->stopped || c->failure.code);
}

static inline bool is_duration(double seconds)
{
    return seconds >= 0 && seconds < 1e9;
}

/* coordinator.c */
void end_job(struct coordinator *c, const struct error *failure);
void fail_for_memory(struct coordinator *c);
void roll_back(struct coordinator *c);
/* Whether a wait that began at `since` has outlasted --give-up-seconds. */
bool gives_up(const struct coordinator *c, double since);

/* stop.c */
void stop_release_leavers(struct coordinator *c);
void stop_advance(struct coordinator *c);
void stop_on_failed_save(struct coordinator *c, const struct error *failure);

/* data.c */
bool data_on_facts(struct coordinator *c, struct peer *peer, const Wire__Facts *wire);
void data_settle_if_due(struct coordinator *c);
void data_forget_facts(struct peer *peer);

/* suspects.c */
void inquiry_add(const struct coordinator *c, struct inquiry *inquiry, uint64_t suspect);
bool inquiry_suspects(const struct inquiry *inquiry, uint64_t identity);
bool inquiry_is_overdue(const struct coordinator *c, const struct inquiry *inquiry);
enum verdict inquiry_verdict(const struct coordinator *c, const struct inquiry *inquiry);
/* The result has turned out finite, so the suspects are sick. */
void inquiry_sideline_suspects(struct coordinator *c, const struct inquiry *inquiry);
bool suspects_was_sick(const struct coordinator *c, uint64_t identity);
bool suspects_is_sidelined(const struct coordinator *c, const struct peer *peer);
void suspects_on_finite_step(struct coordinator *c);

/* view.c */
void say_what_is_missing(struct coordinator *c);

/* members.c */
void members_on_link(struct coordinator *c, const struct link_event *event);
void members_send_job(struct coordinator *c, const struct peer *peer);
void members_send_roster(struct coordinator *c);
const char *members_worker_name(const struct coordinator *c, uint64_t identity);
void members_adopt_engines(struct coordinator *c, const char *engines);
void members_send_end(struct coordinator *c, const struct peer *peer);
size_t members_count(const struct coordinator *c, Wire__Role role, bool only_ready);
bool members_all_gone(const struct coordinator *c);
bool members_leaving(const struct coordinator *c);
void members_release_leavers(struct coordinator *c);
void members_free(struct coordinator *c);

/* places.c */
void places_fill(struct coordinator *c);
void places_vacate(struct coordinator *c, const struct peer *peer);
uint32_t places_filled(const struct coordinator *c);
void places_begin_generation(struct coordinator *c);
void places_send_orders(struct coordinator *c);
void places_on_room(struct coordinator *c, const struct peer *peer);
bool places_on_status(struct coordinator *c, const struct peer *peer, const Wire__ShardStatus *status);
struct place *place_of(struct coordinator *c, const struct peer *peer);

/* checkpoints.c */
bool checkpoints_busy(const struct coordinator *c);
bool checkpoints_current(const struct coordinator *c);
bool checkpoints_due_by_clock(const struct coordinator *c);
void checkpoints_begin(struct coordinator *c, bool last);
bool checkpoints_drain_shards(struct coordinator *c);
void checkpoints_abandon(struct coordinator *c);
void checkpoints_drop_unsaved(struct coordinator *c);
bool checkpoints_on_piece(struct coordinator *c, const struct peer *peer, const struct link_event *event);

/* rounds.c */
void rounds_open_step(struct coordinator *c);
void rounds_open_eval(struct coordinator *c);
void rounds_close_if_done(struct coordinator *c);
void rounds_abandon(struct coordinator *c);
bool rounds_await_second_opinion(const struct coordinator *c);
bool rounds_on_slice(struct coordinator *c, struct peer *peer, const Wire__SliceResult *result);

/* leases.c */
void leases_open(struct coordinator *c);
void leases_cover(struct coordinator *c);
void leases_close(struct coordinator *c);
void leases_withdraw(struct coordinator *c);
bool leases_on_status(struct coordinator *c, struct peer *peer, const Wire__WorkerStatus *status);
struct time_split leases_time_split(const struct coordinator *c, double seconds);
bool leases_can_take_more(const struct coordinator *c, const struct peer *peer);
