/* subscriber.h: which weights one worker wants of a shard, and which it has been sent. */
#pragma once
#include "common/model/chunks.h"
#include "common/net/link.h"

enum wish { WISH_INPUT, WISH_RESULT, WISH_COUNT };

struct subscriber {
    link_id link;
    struct version wishes[WISH_COUNT];
    struct version told_open;
    uint8_t *marks; /* For each chunk. */
};

/* False if the wish names a chunk that does not exist. */
bool subscriber_on_want(struct subscriber *subscriber, const struct chunk_table *chunks,
                        const Wire__Want *want);

bool subscriber_awaits(const struct subscriber *subscriber, enum wish wish, uint32_t chunk);
void subscriber_note_sent(struct subscriber *subscriber, enum wish wish, uint32_t chunk);
void subscriber_forget_sent(struct subscriber *subscriber, const struct chunk_table *chunks);
