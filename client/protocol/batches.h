/* batches.h: a worker's feeders, and the batches that it has asked them for. Pure. */
#pragma once
#include "client/protocol/callee.h"
#include "common/layout/encoding.h"
#include "common/net/link.h"

enum { MAX_FEEDERS = 16 }; /* The most that one worker uses. */

struct batches {
    const struct layout *layout;
    const struct outbox *out;
    uint64_t identity;                                  /* The worker's: spreads workers over the feeders. */
    uint32_t capacity;                                  /* Batches that may be asked for or held at once. */
    void (*on_hung)(void *context, uint64_t feeder);    /* May be NULL. */
    bool (*check)(void *context, struct buffer *batch); /* Whether its content is valid. May be NULL. */
    void *context;

    struct feeder {
        struct callee callee;
        bool near;
        link_id link;
        uint32_t unanswered;
        /* A hung feeder is a last resort, until it has answered every request and its time is up. */
        bool hung;
        double avoided_until, avoid_seconds;
        double waited_since; /* Its last answer, or the request that ended its idleness. */
        /* The oldest request that it still owes and the worker has dropped, as when others took its towers.
         */
        struct batch_key dropped;
        double dropped_asked_at; /* 0 if there is none. */
    } feeders[MAX_FEEDERS];
    uint32_t feeder_count;

    struct request {
        struct batch_key key;
        link_id asked; /* The feeder that was asked last; 0 if none. */
        link_id late;  /* The one that was asked first, if another has been since; else 0. */
        double asked_at;
        struct buffer *batch;
    } requests[MAX_BATCH_REQUESTS];
    uint32_t request_count;
};

void batches_init(struct batches *batches, const struct layout *layout, const struct outbox *out,
                  uint64_t identity, uint32_t devices);
void batches_free(struct batches *batches);

/* False if the roster is malformed. */
bool batches_on_roster(struct batches *batches, const Wire__Roster *roster);

/* For a feeder's link; ignores others. Returns a batch that has just arrived, borrowed, or NULL. */
struct buffer *batches_on_link(struct batches *batches, const struct link_event *event, double now);
void batches_on_tick(struct batches *batches, double now);

/* Asks for these, at most `capacity`, most urgent first, and forgets all others. */
void batches_want(struct batches *batches, const struct batch_key *keys, uint32_t count, double now);

/* Hands over a batch, or returns NULL if it is not here yet. */
struct buffer *batches_take(struct batches *batches, struct batch_key key);
