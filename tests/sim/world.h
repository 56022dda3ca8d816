/* world.h: a cluster in one thread: the real state machines on a made-up network, disk and clock.
 * Everything that happens follows from one seed. */
#pragma once
#include "client/protocol/protocol.h"
#include "common/member/member_protocol.h"
#include "common/random.h"
#include "common/vector.h"
#include "ps/chief/first_weights.h"
#include "ps/coordinator/coordinator.h"
#include "ps/shard/shard.h"
#include "vision/plan.h"

#define SILENCE_SECONDS 5.0

enum role { ROLE_CHIEF, ROLE_SHARD, ROLE_WORKER, ROLE_FEEDER, ROLE_COUNT };

/* Why a process must never get to work on the job. */
enum misfit {
    FITS,
    OTHER_DATA,
    OTHER_JOB,  /* It has joined another job before. */
    OTHER_KIND, /* It is a program's and the job is the built-in task's, or the other way round. */
};

struct world;
struct process;

struct event {
    double time;
    uint64_t order;          /* Breaks ties, so that a connection keeps its order. */
    struct process *process; /* Waits while it is frozen, and is dropped once it is dead. May be NULL. */
    void (*fire)(struct world *, struct event *);
    void (*release)(void *data); /* Called unless `fire` sets data to NULL. May be NULL. */
    void *data;
    uint64_t number;
};

struct dialer {
    struct process *process;
    Wire__Service service;
    uint64_t callee;
    bool hung_up;
};

/* One side of a link. Its id is its index in the world's list, plus one. */
struct end {
    struct process *process;
    Wire__Service service;
    struct dialer *dialer; /* NULL on the listening side. */
    link_id other;
    bool open, announced;
    double control_free_at, cut_until, heard_at;
    size_t bytes_in_flight;
    double stalled_at; /* By a hung feeder, for the last of so many times. */
    uint32_t stalls;
};

struct tower {
    struct tower_work task;
    uint64_t weights_hash;
};

/* A shard that has been given a part of the state, as its chief sees it. */
struct holder {
    const struct process *shard;
    uint32_t chiefs_served; /* The shard's count at that time. */
    double away_since;      /* 0 while its link is up. */
    bool stayed_away;       /* For longer than the silence. */
};

/* What has gone into and come out of a process's member protocol. It is kept apart from the protocol's own
 * state, which it serves to check. */
struct observed {
    link_id link;         /* To a chief; 0 while there is none. */
    link_id prepared_for; /* The link that was up when the last `prepare` began. */
    link_id roles_link;   /* The one that the role has been given. */
    double alone_since;
    double gone_by; /* 0 until it has cause to go at once. */
    uint32_t signals;
    bool busy, described, told_of_failure, failed, gone;
};

/* One life of a program. A restart is another process. */
struct process {
    struct world *world;
    enum role role;
    uint64_t identity;
    char name[32];
    bool alive;
    bool leaving;     /* It has had a signal, has failed or has been dismissed. */
    bool job_is_done; /* So nothing takes its place. */
    enum misfit misfit;
    double frozen_until, isolated_until;
    double slowness; /* Multiplies its links' delays and its towers' time. */
    struct outbox out;
    VECTOR(struct dialer *) dialers;
    VECTOR(link_id) ends;

    struct member_protocol member;
    struct observed observed;
    link_id chief_link; /* The last that came up. */
    Wire__Address address;
    Wire__Dataset data; /* Borrows from the world's. */

    /* A chief's. */
    struct settings *settings;
    struct settled_job *own_job; /* Settled from a worker's proposal. */
    struct first_weights first_weights;
    struct coordinator *coordinator;
    double disk_free_at;
    VECTOR(struct holder) holders; /* Since its last load. */
    double saw_healthy_worker_at;  /* One that was linked to it, able to work and never sick. */
    uint64_t saved_step;
    bool told_to_stop; /* By `belfry stop`. */
    bool knows_data;   /* From a checkpoint. */
    bool may_fail;     /* It has met a fault that ends a job. */

    struct shard *shard;
    const struct process *serves; /* The last chief that gave this shard a slot. */
    uint32_t chiefs_served;
    struct protocol *protocol;

    /* A feeder's disk. */
    uint32_t hangs_one_in; /* Of so many requests, one is never answered; or 0. */

    /* A worker's devices. */
    VECTOR(struct tower) towers;
    double devices_free_at, stuck_until;
    uint64_t cancellations;
    uint32_t devices, attempt;
    bool wedges;   /* Once the chief has heard that it delivered. */
    bool wedged;   /* It takes in nothing more and its payloads never arrive, yet its links stay up. */
    bool glitches; /* Its first try at some towers is not finite. */
    double sick_until;
    uint32_t sick_one_in;        /* Until then, one of so many results is not finite. */
    char engines[ENGINES_BYTES]; /* Empty without GPUs. */
};

/* What a run is made of. Counts of 0 are drawn from the seed. */
struct scenario {
    uint64_t seed;
    uint32_t workers, towers, steps;
    bool calm;              /* No faults, but the one below. */
    uint64_t crash_message; /* The message, counted from 1, at whose arrival... */
    bool crash_sender;      /* ...its sender or else its receiver dies. */
    double max_seconds;
    /* Sees every message on its way, and may replace it. Broken promises then only end the run. */
    void (*tamper)(struct world *, struct buffer **header, struct buffer **payload);
};

/* An undisturbed run, computed without any of the protocol. */
struct oracle {
    struct snapshot **after; /* For each step from 0. */
    double *losses;
    struct eval_counts *evals;
};

/* A checkpoint file. */
struct stored {
    struct snapshot *snapshot;
    enum { UNDAMAGED, DAMAGED_HEADER, DAMAGED_TENSORS } damage;
};

struct world {
    struct scenario scenario;
    struct random random;
    double now;
    VECTOR(struct event) events; /* A heap. */
    uint64_t events_made, messages, faults;
    VECTOR(struct end) ends;
    VECTOR(struct process *) processes;
    size_t credit_bytes;

    struct settings *settings;
    struct settled_job *job;
    struct plan *plan;  /* Its state. */
    bool brought;       /* It runs as a program's own: there are no feeders, and workers propose it. */
    Wire__Dataset data; /* What feeders report, or else workers. */
    Wire__Proposal proposal;
    struct buffer *first_weights; /* The flat vector. */
    uint64_t poisoned_step;       /* Not finite whoever computes it; or 0. */
    struct oracle oracle;
    uint32_t population[ROLE_COUNT];
    uint32_t sick_workers; /* Those that have ever been. */
    uint32_t joiners_struck;
    bool has_stuck_worker, has_hung_feeder, has_slow_feeder;
    double troubled_until; /* When the last fault that passes will have passed. */
    uint64_t leased_generation;
    char leased_engines[ENGINES_BYTES]; /* Of the workers that had leases in that generation. */

    /* The run folder. */
    struct process *claimant;
    VECTOR(struct stored) checkpoints; /* Oldest first. */
    uint64_t logged_step, logged_eval_step;
    bool model_saved;
    double disk_full_until, disk_failing_until;

    bool over;
    char violation[256];
    size_t peak_bytes;
};

struct report {
    char violation[256]; /* Empty if the run kept every promise. */
    uint64_t messages, faults;
    double seconds;
};

/* world.c */
struct report simulate(const struct scenario *scenario);
void schedule(struct world *world, double delay, struct event event);
void violate(struct world *world, const char *format, ...) __attribute__((format(printf, 2, 3)));
void *need(void *memory); /* Ends the program on NULL. */
#define PUSH(vector, ...) need(VECTOR_PUSH(vector, __VA_ARGS__) ? (vector) : NULL)
double draw_seconds(struct world *world, double least, double most); /* Uniform in the logarithm. */
uint32_t draw(struct world *world, uint32_t bound);

/* network.c */
struct outbox network_outbox(struct process *process);
void network_dial(struct process *process, Wire__Service service, uint64_t callee);
void network_notice_silence(struct process *process);
void network_close_all(struct process *process, bool silently);
void network_break(struct world *world, link_id link, double stall_seconds);
void network_refuse(struct world *world, link_id link);          /* The link is its caller's end. */
struct process *network_peer(struct world *world, link_id link); /* NULL unless the link works. */

/* roles.c */
struct process *process_start(struct world *world, enum role role, enum misfit misfit);
void process_kill(struct process *process, bool silently); /* Something takes its place later. */
void process_free(struct process *process);
struct process *process_chief(const struct process *process); /* At the other end of its last link to one. */
void process_on_link(struct process *process, const struct end *end, const struct link_event *event);
void role_on_chief(struct process *process, const struct link_event *event);

/* joining.c */
void joining_start(struct process *process);
void joining_on_link(struct process *process, const struct link_event *event);
void joining_on_tick(struct process *process);
void joining_signal(struct process *process);
void joining_break_down(struct process *process);

/* chief.c */
void chief_start(struct process *process);
void chief_on_link(struct process *process, const struct link_event *event);
void chief_free(struct process *process);

/* disk.c. The snapshots are borrowed. */
const struct snapshot *disk_newest(const struct world *world); /* Of the valid ones; NULL if there is none. */
const struct snapshot *disk_load(struct world *world);         /* NULL if loading fails. */
void disk_save(struct world *world, const struct snapshot *snapshot);
void disk_damage(struct world *world);
void disk_free(struct world *world);

/* devices.c */
void worker_start(struct process *process);
void worker_drop_towers(struct process *process);
bool worker_may_fall_sick(const struct process *process);
void worker_on_tick(struct process *process);
void worker_on_lease(struct process *process, const Wire__Lease *lease);
/* Whether the chief has been without a healthy worker for so long that it may believe a sick one. */
bool sick_worker_may_be_believed(const struct process *chief, double round_seconds);

/* feeder.c */
void feeder_hang(struct process *process); /* For good, if another feeder stays healthy. */
void feeder_on_chief(struct process *process, const struct link_event *event);
void feeder_on_worker(struct process *process, const struct link_event *event);

/* rollbacks.c */
void rollbacks_on_assignment_sent(struct process *chief, const struct process *shard);
void rollbacks_on_assignment_taken(struct process *shard, const struct process *chief);
void rollbacks_on_link(struct process *chief, const struct process *member, const struct link_event *event);
bool rollbacks_state_is_lost(const struct process *chief);
void rollbacks_on_load(struct process *chief);

/* job.c */
void job_draw(struct world *world);
void job_free(struct world *world);
uint32_t job_trained_chunk(const struct layout *layout, uint32_t earlier); /* With so many before it. */
struct buffer *job_batch(const struct plan *plan, struct batch_key key);
uint64_t job_hash(struct buffer *const *chunks, uint32_t count);
struct buffer *job_gradient(const struct world *world, uint64_t weights_hash, const struct buffer *batch,
                            uint32_t chunk);
struct eval_counts job_slice(const struct plan *plan, uint64_t weights_hash, const struct buffer *batch);
struct buffer *job_sum(struct buffer *const *towers, uint32_t count);

/* faults.c */
void faults_plan(struct world *world);
void faults_strike_joiner(struct process *process, double within_seconds); /* During its slow step. */
void faults_on_first_weights_request(struct process *worker);
