/* exchange.h: a worker's dealings with the shards, as a pure state machine: weights come in, sums go out.
 *
 * For each round, the worker subscribes at every shard to two versions of the weights: the input, which it
 * computes with, and the result, which will be the next step's input. The result's version also names the
 * round. Sums wait in a list for each shard until that shard says that it is accepting the round. */
#pragma once
#include "client/protocol/callee.h"
#include "common/layout/encoding.h"
#include "common/net/link.h"
#include "common/vector.h"
#include "common/weight_set.h"

/* One chunk of the gradient, added up over the towers of a tree node (common/tree.h). */
struct sum {
    struct span node;
    uint32_t chunk;
    struct buffer *values;
    bool audited; /* If so, the push carries the next two; see Audited in wire.proto. */
    uint64_t batches, first_step;
};

struct exchange {
    const struct layout *layout;
    const struct outbox *out;
    uint64_t identity; /* The worker's. */
    /* Tells the driver of a chunk that it may want to load early. May be NULL. */
    void (*on_weights)(void *context, uint32_t chunk, struct buffer *values);
    void *context;

    uint64_t generation;
    struct shard_peer {
        struct callee callee;
        link_id link;
        struct version accepting; /* The round whose pushes it takes. */
        VECTOR(struct sum) sums;  /* Kept until the round closes, since a link may break. */
        size_t sent;              /* How many of those have left on this link. */
    } * shards;
    size_t shard_count;
    uint32_t *owners;          /* For each chunk, an index into `shards`. */
    struct weight_set *frozen; /* Only the constant chunks. Even a spare keeps them. */
    uint32_t *missing;         /* Room to list every chunk in a subscription. */

    /* The round's input, and its result, which streams in before it is committed. */
    struct held_weights {
        struct version version;
        struct weight_set *set;
    } input, result;
};

/* Drops everything of the generation. Also frees all memory. */
void exchange_reset(struct exchange *exchange);

bool exchange_roster_is_valid(const struct exchange *exchange, const Wire__Roster *roster);

/* These three return false when memory is short. */
bool exchange_begin_generation(struct exchange *exchange, const Wire__Roster *roster);
/* Subscribes to these versions, and drops all others and the last round's sums. Either may be zeros. */
bool exchange_begin_round(struct exchange *exchange, struct version input, struct version result);
/* Takes over the reference to the values. */
bool exchange_push(struct exchange *exchange, struct sum sum);

/* For a shard's link; returns false for any other. */
bool exchange_on_link(struct exchange *exchange, const struct link_event *event, double now);
/* For a further roster of the same generation: dials the shards that have another address now. */
void exchange_follow_moves(struct exchange *exchange, const Wire__Roster *roster);
void exchange_on_tick(struct exchange *exchange, double now);

/* For a driver that has copied the set with this id, and will keep that copy while the set is the input. Its
 * trained chunks become empty, so that their memory can take the result's. */
void exchange_release_input(struct exchange *exchange, uint64_t set_id);

/* NULL until every chunk is here. */
struct weight_set *exchange_input(const struct exchange *exchange);
bool exchange_all_sent(const struct exchange *exchange);
