/* protocol.h: a worker's part in the job, as a pure state machine. An event and the time go in; messages, and
 * work for the driver, come out.
 *
 * How it works
 *   The chief sends a roster of shards and feeders, and then a lease for each round. For the lease's
 *   towers the worker fetches weights (exchange.h) and batches (batches.h), and starts each tower once it
 *   has both. Sums go to the shards as the driver hands them over. When all are sent, the worker tells the
 *   chief that it is idle.
 *
 * What always holds
 *   - A tower starts only with a complete set of the weights that its lease names.
 *   - Towers start in the order of the lease, so those of one tree node follow one another.
 *   - Work carries a ticket, a number that rises whenever a lease is dropped. Whatever the driver hands
 *     back with an older ticket is ignored. */
#pragma once
#include "common/layout/layout.h"
#include "common/net/link.h"
#include "common/weight_set.h"

struct protocol;

/* One tower to train on, or one slice to evaluate. Everything in it is borrowed. */
struct tower_work {
    uint64_t ticket;
    struct batch_key key;
    struct span node; /* Training: the leased node that the tower is summed into. */
    uint64_t steps_done;
    uint32_t following; /* The units after this one in its span. */
    struct span ahead;  /* The likely towers of the coming steps. */
    struct weight_set *weights;
    struct buffer *batch; /* NULL if the job has no feeders. */
    float loss_scale;
};

struct tower_result {
    uint64_t ticket;
    uint32_t unit;
    double seconds;
    struct metric_sums metrics; /* Evaluation only. */
    const uint32_t *tallies;    /* Likewise. Borrowed. */
    size_t tally_count;
};

/* worker_role.c passes these on to struct belfry_driver, which explains them; `run` is its `start`. `fail`
 * ends the worker. All but `run` and `fail` may be NULL. */
struct protocol_io {
    const struct outbox *out;
    void *context;
    void (*run)(void *context, const struct tower_work *work);
    void (*cancel)(void *context);
    bool (*check_batch)(void *context, struct buffer *batch);
    void (*on_weights)(void *context, uint32_t chunk, struct buffer *values);
    void (*on_batch)(void *context, struct buffer *batch);
    void (*fail)(void *context, const struct error *err);
};

/* Its pointers are borrowed. */
struct protocol_config {
    const struct layout *layout;
    uint64_t identity;
    uint32_t devices;
    struct buffer *first_weights; /* The flat vector, if the worker has brought the job; else NULL. */
    struct protocol_io io;
    bool impure; /* See --impure. */
};

/* What the worker tells each chief that it reaches. The texts are borrowed, and may be NULL. */
struct readiness {
    uint64_t layout_digest;
    const char *description, *engines;
};

extern const struct error worker_out_of_memory;

/* NULL when memory is short. */
struct protocol *protocol_create(const struct protocol_config *config);
void protocol_destroy(struct protocol *protocol); /* Accepts NULL. */

/* Call it before each link to a chief comes up. */
void protocol_set_readiness(struct protocol *protocol, struct readiness readiness);

void protocol_on_chief(struct protocol *protocol, const struct link_event *event, double now);
/* For the links that it has dialled: to shards and feeders. */
void protocol_on_peer(struct protocol *protocol, const struct link_event *event, double now);
void protocol_on_tick(struct protocol *protocol, double now);

/* The driver's answers: one chunk of a node's gradient, and a finished tower or slice. Both return false for
 * an answer that does not fit the lease. protocol_on_sum takes over `values`. */
bool protocol_on_sum(struct protocol *protocol, uint64_t ticket, struct span node, uint32_t chunk,
                     struct buffer *values);
bool protocol_on_result(struct protocol *protocol, const struct tower_result *result, double now);

/* See exchange_release_input. */
void protocol_release_weights(struct protocol *protocol, uint64_t weights_id);
