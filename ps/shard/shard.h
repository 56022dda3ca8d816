/* shard.h: one server's share of the chunks, as a pure state machine: events go in, and messages and updates
 * come out.
 *
 * The chief's Assignment begins a generation. The shard keeps what it has of the state that is named there,
 * and gets its other chunks from the shards that have them (holdings.h), or from the chief.
 *
 * Each Order then names the input, which is the committed weights, and may open a step. Workers push their
 * sums for that step. As soon as a chunk has all towers, it is updated on another thread, and the result goes
 * to the workers that want it.
 *
 * An Order that names this result as its input commits it; any other drops it. In a job that clips or
 * weights its gradient, a further Order may bring the step's true divisor (ps/coordinator/divisor.h).
 *
 * Of some chunks it only keeps a replica. For those it deals with no worker: it asks the owner for the sum of
 * each step, and repeats the update. Updates are deterministic, so the two stay equal.
 *
 * What always holds:
 * - The input stays untouched until the commit, so a step can be tried again or taken over by anyone.
 * - A worker pushes only after Accepting, so no push arrives before the Order that opens its step.
 * - A step is committed only when every chunk that it holds has its result, and all of them are finite.
 * - Nothing here reads or writes a chunk's values. All such work goes to other threads.
 * - A follower, a chunk that is computed from another, lives on the same shard as that source. */
#pragma once
#include "common/net/link.h"
#include "ps/optimizer/update.h"

struct shard;

struct shard_io {
    const struct outbox *out;
    void *context;
    /* Run update_run, on any thread, and then hand the update to shard_on_updated. */
    void (*start_update)(void *context, struct update *update);
    void (*fail)(void *context, const struct error *err);
};

/* Borrows the layout, and the description of this processor for Ready. NULL when memory is short. */
struct shard *shard_create(const struct layout *layout, const char *description, struct shard_io io);
void shard_destroy(struct shard *shard);

/* Events of three kinds of link: to the chief, from workers and other shards, and to the shards that this
 * one fetches from. */
void shard_on_chief(struct shard *shard, const struct link_event *event);
void shard_on_caller(struct shard *shard, const struct link_event *event);
void shard_on_source(struct shard *shard, const struct link_event *event, double now);
void shard_on_tick(struct shard *shard, double now);
void shard_on_updated(struct shard *shard, struct update *update); /* Destroys the update. */

/* The last that a chief has sent; it may be empty. Valid until the next event. */
ProtobufCBinaryData shard_memo(const struct shard *shard);
