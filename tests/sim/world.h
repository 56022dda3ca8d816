/* world.h: a cluster in one thread: the real state machines on a made-up network, disk and clock.
 * Everything that happens follows from one seed. */
#pragma once
#include "client/protocol/protocol.h"
#include "common/member/chief_finder.h"
#include "common/member/member_protocol.h"
#include "common/random.h"
#include "common/vector.h"
#include "ps/chief/copies.h"
#include "ps/chief/first_weights.h"
#include "ps/chief/log_sender.h"
#include "ps/chief/succession.h"
#include "ps/coordinator/coordinator.h"
#include "ps/shard/checkpoint_mirror.h"
#include "ps/shard/shard.h"
#include "tests/sim/liars.h"
#include "vision/plan.h"

#define SILENCE_SECONDS 5.0

enum { CHIEFS_PORT = 1, MAX_SETS = 26 };

/* A server's role changes when it takes over as chief, and when it resigns. */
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
    enum dial_purpose { FOR_PEER, FOR_CANDIDATE, FOR_RIVAL } purpose;
    Wire__Service service;
    uint64_t callee; /* A peer's identity. */
    /* The others are dialled by port, and have an index in their owner's list. */
    uint16_t port;
    uint32_t index;
    bool is_inside; /* The chief's own shard. */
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
    /* On a chief's side: when the member said Ready, and the newest copy that it held as it went to work. */
    bool has_joined;
    double joined_at;
    uint64_t copy_step;
};

/* The bytes of a checkpoint file. */
struct file_content {
    uint64_t origin;
    struct progress progress;
    char engines[16];
    uint64_t checksum;
};

struct stored {
    uint64_t step; /* Its name. */
    struct file_content content;
};

struct log {
    uint64_t *items;
    size_t count, capacity;
};

/* The run folder or a mirror's, each on a disk of its own. It outlives its process. */
struct folder {
    struct world *world;
    VECTOR(struct stored) checkpoints; /* Oldest first. */
    char changes[64];
    struct process *claimant; /* The chief that may write there. */
    bool is_run_folder, has_model;
    struct log log, log_copy, log_partial;
    bool log_is_partial;
    char notes[MAX_SETS + 1]; /* See records.c. */
    double full_until, failing_until;
    uint32_t errors; /* Operations that have failed. */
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
    bool was_away;          /* Since the chief last had all its copies. */
    bool hands_over, has_handed_over;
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
    bool side; /* Of a partition. */
    uint16_t port;
    char host_name[8];
    double slowness; /* Multiplies its links' delays and its towers' time. */
    struct outbox out;
    VECTOR(struct dialer *) dialers;
    VECTOR(link_id) ends;

    struct chief_finder finder;
    struct member_protocol member;
    struct observed observed;
    link_id chief_link; /* The last that came up. */
    struct last_lease last_lease;
    Wire__Address address;
    Wire__Dataset data; /* Borrows from the world's. */

    /* A server's. */
    struct succession succession;
    enum office office;
    struct office_view view;
    struct address former_chief; /* Or, as it resigns, the next. */
    bool miscomputes;            /* In its next update of a replica. */

    /* The disk of a chief, or of a shard that keeps copies. */
    struct folder *folder;
    double disk_free_at;
    uint32_t disk_tasks;         /* Submitted, and not done. */
    struct file_content partial; /* The copy that is coming in. */
    size_t partial_bytes;

    /* A chief's. */
    struct settings *settings;
    struct settled_job *own_job; /* Settled from a worker's proposal. */
    struct first_weights first_weights;
    struct coordinator *coordinator;
    struct copies *copies;
    VECTOR(struct holder) holders; /* Since its last load. */
    uint32_t whole_copies;         /* As it has said in this generation. */
    bool had_two_copies, may_roll_back, must_not_save;
    uint64_t mismatches_seen;
    struct log_sender *log_sender;
    uint64_t logged; /* The log's position. */
    char setting;    /* The letter of a `belfry set` under way; or 0. */
    double setting_due_at;
    double saw_healthy_worker_at; /* One that was linked to it, able to work and never sick. */
    bool loaded, recovered;
    uint64_t newest_copy;    /* That of a joined shard, when it last asked for its first load. */
    uint64_t written_step;   /* Of the checkpoint that is being written... */
    uint32_t written_chunks; /* ...and how much of it there is. */
    uint64_t saved_step;
    uint64_t spread_step; /* The last whose copies it has had made. A rollback does not change it. */
    double saved_at;
    uint32_t unreadable_blocks; /* Of checkpoints that it fetched or spread. */
    uint32_t earlier_errors;    /* Their sum with its folder's errors, as a recovery or a spreading began. */
    bool met_another_run;       /* In the folder of a shard without --overwrite. */
    bool told_to_stop;          /* By `belfry stop`. */
    bool knows_data;            /* From a checkpoint. */
    bool may_fail;              /* It has met a fault that ends a job. */

    struct shard *shard;
    struct run_settings *run;         /* A mirror's. */
    struct checkpoint_mirror *mirror; /* From its first `prepare` on, if the shard has a folder. */
    const struct process *serves;     /* The last chief that gave this shard a slot. */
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
    bool patient;           /* Only the deaths of `is_patient` below. */
    const char *favoured;   /* Most faults are those with this in their name. May be NULL. */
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

struct world {
    struct scenario scenario;
    struct random random;
    double now;
    VECTOR(struct event) events; /* A heap. */
    uint64_t events_made, messages, faults, adoptions;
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
    struct liars liars;
    uint32_t joiners_struck;
    bool has_stuck_worker, has_hung_feeder, has_slow_feeder;
    double troubled_until; /* When the last fault that passes will have passed. */
    uint64_t leased_generation;
    char leased_engines[ENGINES_BYTES]; /* Of the workers that had leases in that generation. */

    VECTOR(struct folder *) folders;
    bool has_mirrors;
    size_t block_bytes; /* In which checkpoints are copied. */
    struct folder *run_folder;
    struct process *first_chief;       /* The last that was started as one, in that folder. */
    uint64_t logged_step, closed_step; /* The second never falls. */
    bool model_saved;

    bool has_replicas;
    uint32_t hosts;
    bool is_patient;         /* Servers die for good, one at a time, each once the job can bear it. */
    bool survives_any_death; /* The faults are such that no step may be repeated from now on. */
    bool has_faulty_replica;
    double partitioned_until;
    bool log_has_gap; /* Through faults that excuse it. */
    uint32_t sets;
    char acknowledged_sets[MAX_SETS + 1];
    char sets_on_lost_disks[MAX_SETS + 1];
    bool sets_are_unfenced; /* A chief has had to start without a quorum's word. */

    bool over;
    char violation[256];
    size_t peak_bytes;
};

struct report {
    char violation[256]; /* Empty if the run kept every promise. */
    uint64_t messages, faults, adoptions;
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
void network_dial(struct process *process, struct dialer wanted);
void network_hang_up(struct process *process, enum dial_purpose purpose, uint64_t callee_or_index);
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

/* offices.c */
void offices_start(struct process *process);
void offices_advance(struct process *process);
bool offices_resign(struct process *process, const struct address *chief); /* False if it is ending. */
void offices_watch(struct world *world, struct event *event);

/* records.c */
void logs_append(struct process *chief, uint64_t position);
uint64_t logs_rewind(struct process *chief,
                     const struct progress *progress); /* Returns how far it reaches. */
void logs_check_whole(const struct folder *folder);
void logs_promote(struct folder *folder);
void logs_demote(struct folder *folder);
bool logs_read(void *process, uint64_t offset, void *room, size_t *bytes);
bool logs_write(void *process, uint64_t offset, const void *text, size_t bytes, bool is_end,
                struct error *err);
void sets_begin(struct process *chief);
void sets_advance(struct process *chief);
void sets_check(const struct process *chief);
void sets_on_disk_lost(const struct folder *folder);
void sets_on_adoption(const struct process *chief);

/* chief.c */
bool chief_holds_claim(struct process *process); /* If not, it resigns or exits. */
void chief_on_tick(struct process *process);
void chief_start(struct process *process);
void chief_on_link(struct process *process, const struct link_event *event);
void chief_free(struct process *process);

/* disk.c */
struct folder *disk_create(struct world *world);
void disk_free_all(struct world *world);
struct checkpoint_store disk_store(struct folder *folder);
struct copy_disk disk_for_process(struct process *process);
/* Disk work keeps its order, and is lost with the process. */
void disk_queue(struct process *process, double most_seconds, struct event event);
struct stored *disk_find(const struct folder *folder, uint64_t step); /* NULL if there is no such file. */
const struct stored *disk_newest(const struct folder *folder); /* Of the valid ones; NULL if there is none. */
bool disk_has_damage_from(const struct folder *folder, uint64_t step);
void disk_put(struct folder *folder, uint64_t origin, const struct progress *progress, const char *engines);
void disk_erase(struct folder *folder, struct stored *file);
struct snapshot *disk_load(struct folder *folder); /* The caller owns it. NULL if loading fails. */
bool disk_save(struct folder *folder, const struct snapshot *snapshot, struct error *err);
void disk_damage(struct folder *folder);

/* mirrors.c */
void mirrors_give_folder(struct process *shard); /* Most shards get one, if any do. */
void mirrors_open(struct process *shard);
void mirrors_close(struct process *shard);
bool mirrors_on_chief(struct process *shard, const struct link_event *event); /* As mirror_on_chief. */
/* The newest step of which a joined shard holds a copy, and the chief's link to it; 0 if there is none. */
uint64_t mirrors_newest_copy(const struct process *chief, link_id *link);
void mirrors_check_spread(const struct process *chief);

/* devices.c */
void worker_start(struct process *process);
void worker_drop_towers(struct process *process);
bool worker_may_fall_sick(const struct process *process);
void worker_on_tick(struct process *process);
void worker_on_lease(struct process *process, const Wire__Lease *lease);
/* Whether the chief has been without a healthy worker for so long, or expects none, so that it may believe a
 * sick one. */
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
void rollbacks_on_dismissal(struct process *chief, const struct process *member);
void rollbacks_on_status(struct process *chief);
void rollbacks_on_load(struct process *chief);
void rollbacks_on_loaded(struct process *chief, uint64_t step);
void rollbacks_check_resumption(struct world *world, uint64_t step);

/* job.c */
void job_draw(struct world *world);
void job_free(struct world *world);
uint32_t job_trained_chunk(const struct layout *layout, uint32_t earlier); /* With so many before it. */
struct buffer *job_batch(const struct plan *plan, struct batch_key key);
/* Of a span of the chunks. In a job that recomputes its statistics, `without_statistics` leaves out the
 * chunks that have any: towers do not read them, and a fault may leave them half recomputed. */
uint64_t job_hash(const struct layout *layout, struct buffer *const *chunks, struct span span,
                  bool without_statistics);
struct buffer *job_gradient(const struct world *world, uint64_t weights_hash, const struct buffer *batch,
                            uint32_t chunk);
struct eval_counts job_slice(const struct plan *plan, uint64_t weights_hash, const struct buffer *batch);
struct buffer *job_sum(const struct world *world, uint32_t chunk, struct buffer *const *towers,
                       uint32_t count);

/* faults.c */
void faults_plan(struct world *world);
void faults_strike_joiner(struct process *process, double within_seconds); /* During its slow step. */
void faults_on_recovery(struct process *chief, link_id to_newest_copy);
void faults_on_first_weights_request(struct process *worker);
