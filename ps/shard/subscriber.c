#include "ps/shard/subscriber.h"

#include <assert.h>
#include <stdlib.h>

enum { WANTED = 1, QUEUED = 2, SENT = 4 };

bool subscriber_init(struct subscriber *subscriber, link_id link, const struct layout *layout)
{
    *subscriber = (struct subscriber){.link = link, .chunk_count = layout->chunk_count};
    for (struct subscription *subscription = subscriber->subscriptions;
         subscription < subscriber->subscriptions + SUBSCRIPTION_KINDS; subscription++) {
        subscription->marks = calloc(layout->chunk_count, sizeof *subscription->marks);
        subscription->queue = calloc(layout->chunk_count, sizeof *subscription->queue);
        if (!subscription->marks || !subscription->queue) return false;
    }
    return true;
}

void subscriber_free(struct subscriber *subscriber)
{
    for (struct subscription *subscription = subscriber->subscriptions;
         subscription < subscriber->subscriptions + SUBSCRIPTION_KINDS; subscription++) {
        free(subscription->marks);
        free(subscription->queue);
    }
}

/* SENT if the chunk was sent for that version under either subscription. Both are asked, since the last
 * round's result becomes this round's input. */
static uint8_t sent_mark(const struct subscriber *subscriber, struct version version, uint32_t chunk)
{
    uint8_t mark = 0;
    for (const struct subscription *subscription = subscriber->subscriptions;
         subscription < subscriber->subscriptions + SUBSCRIPTION_KINDS; subscription++)
        if (version_equal(subscription->version, version)) mark |= subscription->marks[chunk] & SENT;
    return mark;
}

bool subscriber_on_subscription(struct subscriber *subscriber, const struct layout *layout,
                                const Wire__Subscription *message)
{
    struct subscription *input = &subscriber->subscriptions[TO_INPUT];
    struct subscription *result = &subscriber->subscriptions[TO_RESULT];
    struct version next_input = version_from_wire(message->input);
    struct version next_result = version_from_wire(message->result);
    for (uint32_t chunk = 0; chunk < layout->chunk_count; chunk++) {
        uint8_t of_input = sent_mark(subscriber, next_input, chunk);
        uint8_t of_result = sent_mark(subscriber, next_result, chunk);
        input->marks[chunk] = of_input;
        result->marks[chunk] =
            of_result | (chunk_changes(&layout->chunks[chunk], next_result.step) ? WANTED : 0);
    }
    input->version = next_input;
    result->version = next_result;
    input->queued = result->queued = 0;
    for (size_t i = 0; i < message->n_missing; i++) {
        if (message->missing[i] >= layout->chunk_count) return false;
        input->marks[message->missing[i]] |= WANTED;
    }
    return true;
}

void subscriber_forget_sent(struct subscriber *subscriber)
{
    for (struct subscription *subscription = subscriber->subscriptions;
         subscription < subscriber->subscriptions + SUBSCRIPTION_KINDS; subscription++) {
        subscription->queued = 0;
        for (uint32_t chunk = 0; chunk < subscriber->chunk_count; chunk++)
            subscription->marks[chunk] &= WANTED;
    }
}

void subscription_offer(struct subscription *subscription, uint32_t chunk)
{
    if (subscription->marks[chunk] != WANTED) return;
    subscription->marks[chunk] |= QUEUED;
    uint32_t at = subscription->queued++;
    for (; at > 0 && subscription->queue[(at - 1) / 2] > chunk; at = (at - 1) / 2)
        subscription->queue[at] = subscription->queue[(at - 1) / 2];
    subscription->queue[at] = chunk;
}

uint32_t subscription_take(struct subscription *subscription)
{
    assert(subscription->queued > 0);
    uint32_t *heap = subscription->queue;
    uint32_t lowest = heap[0];
    uint32_t last = heap[--subscription->queued];
    uint32_t at = 0;
    for (uint32_t child = 1; child < subscription->queued; at = child, child = 2 * at + 1) {
        child += child + 1 < subscription->queued && heap[child + 1] < heap[child];
        if (last < heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    assert(subscription->marks[lowest] == (WANTED | QUEUED));
    subscription->marks[lowest] = WANTED | SENT;
    return lowest;
}

void subscription_clear_queue(struct subscription *subscription)
{
    while (subscription->queued > 0)
        subscription->marks[subscription->queue[--subscription->queued]] = WANTED;
}
