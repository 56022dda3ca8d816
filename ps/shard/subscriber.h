/* subscriber.h: which weights one worker wants of a shard, and which of them can be sent next.
 *
 * A worker's Subscription names two versions of the weights. Of its round's input, it wants the chunks that
 * it lacks. Of the round's result, it wants the chunks that the round changes. The shard offers each chunk as
 * it becomes available. Those that are wanted and not yet sent wait in a queue until the link has room.
 *
 * What always holds: a chunk is in a queue at most once, and is not sent twice for a version that the worker
 * goes on wanting. */
#pragma once
#include "common/layout/layout.h"
#include "common/net/link.h"

enum subscription_kind { TO_INPUT, TO_RESULT, SUBSCRIPTION_KINDS };

/* To one version. */
struct subscription {
    struct version version;
    uint8_t *marks;  /* For each chunk: whether it is wanted, queued or sent. */
    uint32_t *queue; /* A heap with the lowest chunk on top, since a forward pass needs that first. */
    uint32_t queued;
};

struct subscriber {
    link_id link;
    uint32_t chunk_count;
    struct subscription subscriptions[SUBSCRIPTION_KINDS];
    struct version accepted_step; /* The last step for which the worker was sent Accepting. */
};

/* False when memory is short; free it either way. */
bool subscriber_init(struct subscriber *subscriber, link_id link, const struct layout *layout);
void subscriber_free(struct subscriber *subscriber);

/* Replaces both subscriptions, with empty queues. False if the message names a chunk that does not exist. */
bool subscriber_on_subscription(struct subscriber *subscriber, const struct layout *layout,
                                const Wire__Subscription *message);
/* For a new generation: empties the queues, and counts no chunk as sent. */
void subscriber_forget_sent(struct subscriber *subscriber);

/* Queues the chunk if it is wanted, and neither queued nor sent. */
void subscription_offer(struct subscription *subscription, uint32_t chunk);
/* Takes the lowest chunk from the queue, which is not empty, and notes it as sent. */
uint32_t subscription_take(struct subscription *subscription);
void subscription_clear_queue(struct subscription *subscription);
