/* exchange.h: a worker's dealings with the shards: weights come in, sums go out. Pure. */
#pragma once
#include "client/protocol/callee.h"
#include "common/layout/encoding.h"
#include "common/net/link.h"
#include "common/vector.h"
#include "common/weight_set.h"

struct sum {
    struct span node;
    uint32_t chunk;
    struct buffer *values;
};

struct exchange {
    const struct layout *layout;
    const struct outbox *out;
    uint64_t identity; /* The worker's. */
    void (*on_weights)(void *context, uint64_t set_id, uint32_t chunk, struct buffer *values);
    void *context;

    uint64_t generation;
    struct server {
        struct callee callee;
        link_id link;
        struct version accepting;
        VECTOR(struct sum) sums; /* Kept until the round closes, since a link may break. */
        size_t sent;
    } * servers;
    size_t server_count;
    uint32_t *owners;
    struct weight_set
        *frozen;       /* The constant chunks alone. They are kept even while the worker is a spare. */
    uint32_t *missing; /* Room to list every chunk in a subscription. */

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
/* Drops the last round's sums, and all weights but these. Either may be zeros. */
bool exchange_begin_round(struct exchange *exchange, struct version input, struct version result);
/* Takes over the reference to the values. */
bool exchange_push(struct exchange *exchange, struct sum sum);

/* For a shard's link; returns false for any other. */
bool exchange_on_link(struct exchange *exchange, const struct link_event *event, double now);
/* For a further roster of the same generation: dials the shards that have another address now. */
void exchange_follow_moves(struct exchange *exchange, const Wire__Roster *roster);
void exchange_on_tick(struct exchange *exchange, double now);

/* NULL until every chunk is here. */
struct weight_set *exchange_input(const struct exchange *exchange);
bool exchange_all_sent(const struct exchange *exchange);
