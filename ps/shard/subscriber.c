#include "ps/shard/subscriber.h"

/* Each is shifted by the wish. */
enum { WANTED = 1, SENT = 1 << WISH_COUNT };

bool subscriber_on_want(struct subscriber *subscriber, const struct chunk_table *chunks,
                        const Wire__Want *want)
{
    const struct version wishes[WISH_COUNT] = {version_from_wire(want->input),
                                               version_from_wire(want->result)};
    uint8_t sent_before[WISH_COUNT] = {0};
    for (int wish = 0; wish < WISH_COUNT; wish++)
        for (int former = 0; former < WISH_COUNT; former++)
            if (version_equal(wishes[wish], subscriber->wishes[former])) sent_before[wish] |= SENT << former;
    memcpy(subscriber->wishes, wishes, sizeof wishes);

    for (uint32_t chunk = 0; chunk < chunks->count; chunk++) {
        uint8_t marks = chunk_changes(chunks, chunk, wishes[WISH_RESULT].step) ? WANTED << WISH_RESULT : 0;
        for (int wish = 0; wish < WISH_COUNT; wish++)
            if (subscriber->marks[chunk] & sent_before[wish]) marks |= SENT << wish;
        subscriber->marks[chunk] = marks;
    }
    for (size_t i = 0; i < want->n_missing; i++) {
        if (want->missing[i] >= chunks->count) return false;
        subscriber->marks[want->missing[i]] |= WANTED << WISH_INPUT;
    }
    return true;
}

bool subscriber_awaits(const struct subscriber *subscriber, enum wish wish, uint32_t chunk)
{
    return (subscriber->marks[chunk] >> wish & (WANTED | SENT)) == WANTED;
}

void subscriber_note_sent(struct subscriber *subscriber, enum wish wish, uint32_t chunk)
{
    subscriber->marks[chunk] |= SENT << wish;
}

void subscriber_forget_sent(struct subscriber *subscriber, const struct chunk_table *chunks)
{
    for (uint32_t chunk = 0; chunk < chunks->count; chunk++) subscriber->marks[chunk] &= SENT - 1;
}
