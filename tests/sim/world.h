/* world.h: a cluster in one thread: the real state machines on a made-up network, disk and clock.
 * Everything that happens follows from one seed. */
#pragma once
#include "common/random.h"
#include "common/vector.h"
#include "ps/coordinator/coordinator.h"
#include "ps/shard/shard.h"
#include "worker/protocol/protocol.h"

#define SILENCE_SECONDS 5.0

enum role { ROLE_CHIEF, ROLE_SHARD, ROLE_WORKER, ROLE_FEEDER, ROLE_COUNT };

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
};

struct tower {
    struct device_task task;
    uint64_t weights_hash;
};

/* One life of a program. A restart is another process. */
struct process {
    struct world *world;
    enum role role;
    uint64_t identity;
    bool alive;
    double frozen_until, isolated_until, leave_by;
    double slowness; /* Multiplies its links' delays and its towers' time. */
    struct outbox out;
    VECTOR(struct dialer *) dialers;
    VECTOR(link_id) ends;

    link_id chief_link;
    bool knows_job;
    struct settings *settings; /* A chief's. */
    struct coordinator *coordinator;
    double disk_free_at;
    struct shard *shard;
    struct protocol *protocol;

    /* A worker's devices. */
    VECTOR(struct tower) towers;
    double devices_free_at, stuck_until;
    uint64_t cancellations;
    uint32_t devices, attempt;
    bool wedges; /* Once the chief has heard that it delivered. */
    bool wedged; /* It takes in nothing more and its payloads never arrive, yet its links stay up. */
    bool faulty; /* Its first try at some towers is not finite. */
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
    struct plan *plan;
    uint64_t poisoned_step; /* Not finite whoever computes it; or 0. */
    struct oracle oracle;
    uint32_t population[ROLE_COUNT];

    /* The run folder. */
    struct process *claimant;
    VECTOR(struct snapshot *) checkpoints;
    uint64_t logged_step, logged_eval_step;
    bool model_saved;
    double disk_full_until;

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

/* roles.c */
struct process *process_start(struct world *world, enum role role);
void process_kill(struct process *process, bool silently); /* Something takes its place later. */
void process_free(struct process *process);
void process_on_link(struct process *process, const struct end *end, const struct link_event *event);

/* chief.c */
void chief_start(struct process *process);

/* devices.c */
void worker_start(struct process *process);
void worker_drop_towers(struct process *process);

/* job.c */
void job_draw(struct world *world);
void job_free(struct world *world);
struct buffer *job_batch(const struct plan *plan, struct batch_key key);
uint64_t job_hash(struct buffer *const *chunks, uint32_t count);
struct buffer *job_gradient(const struct world *world, uint64_t weights_hash, const struct buffer *batch,
                            uint32_t chunk);
struct eval_counts job_slice(const struct plan *plan, uint64_t weights_hash, const struct buffer *batch);
struct buffer *job_sum(struct buffer *const *towers, uint32_t count);
struct snapshot *snapshot_share(const struct snapshot *snapshot);

/* faults.c */
void faults_plan(struct world *world);
