/* Spoils the messages of a simulated job on their way, so that every state machine meets bad ones in every
 * state. Input: a seed byte, then records of (messages to let pass, form, length, bytes). */
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "tests/sim/world.h"

enum { REPLACES = 1, RESIZES_PAYLOAD = 2, EDITS = 4, RECORD_HEADER = 3, MESSAGES_AFTER_LAST = 60 };

static const uint8_t *input;
static size_t input_left;
static size_t passed;

static struct buffer *resized(const struct buffer *buffer, size_t kept, size_t bytes)
{
    struct buffer *copy = need(buffer_create(bytes));
    memset(copy->data, 0, bytes);
    if (buffer) memcpy(copy->data, buffer->data, MIN_OF(kept, MIN_OF(buffer->bytes, bytes)));
    return copy;
}

static void swap_in(struct buffer **slot, struct buffer *buffer)
{
    buffer_unref(*slot);
    *slot = buffer;
}

static void tamper(struct world *world, struct buffer **header, struct buffer **payload)
{
    if (input_left < RECORD_HEADER) world->over |= ++passed > MESSAGES_AFTER_LAST;
    if (input_left < RECORD_HEADER || passed++ < input[0]) return;
    uint8_t form = input[1];
    size_t length = MIN_OF(input[2], input_left - RECORD_HEADER);
    const uint8_t *bytes = input + RECORD_HEADER;
    input = bytes + length;
    input_left -= RECORD_HEADER + length;
    passed = 0;

    if (form & EDITS) {
        for (size_t i = 0; i + 1 < length && (*header)->bytes; i += 2)
            ((uint8_t *)(*header)->data)[bytes[i] % (*header)->bytes] = bytes[i + 1];
    } else {
        /* Protobuf merges what is appended into the fields that came before. */
        size_t kept = form & REPLACES ? 0 : (*header)->bytes;
        swap_in(header, resized(*header, kept, kept + length));
        memcpy((uint8_t *)(*header)->data + kept, bytes, length);
    }
    if (form & RESIZES_PAYLOAD)
        swap_in(payload, form >> 3 ? resized(*payload, SIZE_MAX, (size_t)(form >> 3) * 16) : NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0) return 0;
    log_set_level(LOG_NOTHING);
    input = data + 1;
    input_left = size - 1;
    passed = 0;
    struct scenario scenario = {.seed = data[0],
                                .workers = 2,
                                .towers = 3,
                                .steps = 3,
                                .calm = true,
                                .max_seconds = 30,
                                .tamper = tamper};
    if (*simulate(&scenario).violation) abort();
    return 0;
}
