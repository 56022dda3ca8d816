/* leases.h: which worker computes which units of the open round, and who takes over from the dead and slow.
 *
 * When a round opens, each worker is leased a span of its units. A worker keeps the same towers from step to
 * step, so that it can fetch their batches ahead; they are cut anew when workers come or go, or when that
 * promises a clearly shorter step.
 *
 * Afterwards, leases_cover runs on every tick. It finds the units that no worker has, or only one that lags,
 * and leases them to others as well. Nothing is taken away: a repeated push is harmless, so the first result
 * wins. A worker whose work others had to do is benched for a while.
 *
 * What always holds:
 * - Within a round a lease only grows. Between rounds every lease is empty.
 * - A worker's report of what it has delivered only shows who is idle. The shards say when a step is done. */
#pragma once
#include "ps/coordinator/round.h"

struct leases {
    const struct context *context;
    const struct member_list *members; /* Each ready worker's entry points to its lease and timings. */
    struct lifecycle *lifecycle;
    const struct sick_list *sick;
    struct round *round;

    bool workers_changed;          /* Since the towers were last cut. */
    double usual_step_seconds;     /* A moving average; 0 before the first step. */
    double first_delivery_seconds; /* How long the fastest worker took in this round; 0 until one has. */
};

/* Before the member is marked ready. False when memory is short. */
bool leases_add_worker(struct leases *leases, struct member_entry *member, uint32_t devices);
/* Accepts any member. Call leases_cover afterwards, to give a worker's units to others. */
void leases_remove_worker(struct leases *leases, struct member_entry *member);

/* For a round that has just opened. The workers hear of it by leases_send. */
void leases_open(struct leases *leases);
void leases_send(struct leases *leases);
void leases_send_to(struct leases *leases, const struct member_entry *member);
void leases_cover(struct leases *leases);
/* For a round that is complete, before it is cleared. */
void leases_close(struct leases *leases);
/* After a round was cleared unfinished. Tells the workers to drop it. */
void leases_withdraw(struct leases *leases);

/* For audits (audits.h). Sick and faulty workers never repeat a share, and benched ones only AMONG_ALL. */
enum repeaters { AMONG_SPARES, AMONG_FIT, AMONG_ALL };
/* Adds towers that another worker has to the lease of the one that would be done with them first, and marks
 * that lease as audited. It sends nothing. Among equals, it takes the first from member `from` on. NULL if
 * nobody can. */
struct member_entry *leases_repeat(struct leases *leases, struct span towers, enum repeaters among,
                                   const struct suspect_list *except, size_t from);
struct span leases_own_share(const struct member_entry *member); /* As the round opened; may be empty. */
void leases_mark_audited(struct member_entry *member);           /* Before its lease is first sent. */
bool leases_is_audited(const struct member_entry *member);
double
leases_repeat_seconds_of(const struct member_entry *member); /* The time that its repeats should take. */
/* The audit waits for it no longer. If it is still busy when the round closes, it is benched. */
void leases_do_without(struct member_entry *member);
double leases_usual_step_seconds(const struct leases *leases);

/* False if the message is invalid. */
bool leases_on_status(struct leases *leases, struct member_entry *member, const Wire__WorkerStatus *status);
/* A worker that finishes slices does not lag, however many it has left. */
void leases_on_slice_done(const struct leases *leases, struct member_entry *member);

/* Whether a worker that is none of these suspects can take work now. */
bool leases_have_free_worker(const struct leases *leases, const struct suspect_list *suspects);
/* Whether the member has units in this round, and nobody had to take them over. */
bool leases_did_own_share(const struct member_entry *member);
/* Where the `seconds` of the open step went, as a mean over the workers that had towers. */
struct time_split leases_time_split(const struct leases *leases, double seconds);

/* Both give zeros for a member that is no ready worker. */
uint32_t leases_devices_of(const struct member_entry *member);
struct span leases_usual_towers_of(const struct member_entry *member);
