#include "ps/shard/subscriber.h"

#include <assert.h>
#include <stdlib.h>

enum { WANTED = 1, QUEUED = 2, SENT = 4 };

bool subscriber_init(struct subscriber *subscriber, link_id link, const struct layout *layout)
{
    *subscriber = (struct subscriber){.link = link, .chunk_count = layout->chunk_count};
    for (struct want *want = subscriber->wants; want < subscriber->wants + WANT_KINDS; want++) {
        want->marks = calloc(layout->chunk_count, sizeof *want->marks);
        want->queue = calloc(layout->chunk_count, sizeof *want->queue);
        if (!want->marks || !want->queue) return false;
    }
    return true;
}

void subscriber_free(struct subscriber *subscriber)
{
    for (struct want *want = subscriber->wants; want < subscriber->wants + WANT_KINDS; want++) {
        free(want->marks);
        free(want->queue);
    }
}

/* SENT if the chunk was sent for that version under either want. Both are asked, since the last round's
 * result becomes this round's input. */
static uint8_t sent_mark(const struct subscriber *subscriber, struct version version, uint32_t chunk)
{
    uint8_t mark = 0;
    for (const struct want *want = subscriber->wants; want < subscriber->wants + WANT_KINDS; want++)
        if (version_equal(want->version, version)) mark |= want->marks[chunk] & SENT;
    return mark;
}

bool subscriber_on_want(struct subscriber *subscriber, const struct layout *layout, const Wire__Want *message)
{
    struct want *input = &subscriber->wants[WANT_INPUT];
    struct want *result = &subscriber->wants[WANT_RESULT];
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
    for (struct want *want = subscriber->wants; want < subscriber->wants + WANT_KINDS; want++) {
        want->queued = 0;
        for (uint32_t chunk = 0; chunk < subscriber->chunk_count; chunk++) want->marks[chunk] &= WANTED;
    }
}

void want_offer(struct want *want, uint32_t chunk)
{
    if (want->marks[chunk] != WANTED) return;
    want->marks[chunk] |= QUEUED;
    uint32_t at = want->queued++;
    for (; at > 0 && want->queue[(at - 1) / 2] > chunk; at = (at - 1) / 2)
        want->queue[at] = want->queue[(at - 1) / 2];
    want->queue[at] = chunk;
}

uint32_t want_take(struct want *want)
{
    assert(want->queued > 0);
    uint32_t *heap = want->queue;
    uint32_t lowest = heap[0];
    uint32_t last = heap[--want->queued];
    uint32_t at = 0;
    for (uint32_t child = 1; child < want->queued; at = child, child = 2 * at + 1) {
        child += child + 1 < want->queued && heap[child + 1] < heap[child];
        if (last < heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    assert(want->marks[lowest] == (WANTED | QUEUED));
    want->marks[lowest] = WANTED | SENT;
    return lowest;
}

void want_clear_queue(struct want *want)
{
    while (want->queued > 0) want->marks[want->queue[--want->queued]] = WANTED;
}
