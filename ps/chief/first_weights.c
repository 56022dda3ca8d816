#include "ps/chief/first_weights.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

void first_weights_free(struct first_weights *fetch)
{
    buffer_unref(fetch->flat);
    free(fetch->workers.items);
    *fetch = (struct first_weights){0};
}

static void forget_worker(struct first_weights *fetch, link_id link)
{
    for (size_t i = fetch->workers.count; i-- > 0;)
        if (fetch->workers.items[i] == link) VECTOR_REMOVE(&fetch->workers, i);
    if (fetch->asked == link) fetch->asked = 0;
}

/* Returns false for a piece that was not asked for, or that completes other weights than the proposed ones.
 */
static bool take_piece(struct first_weights *fetch, struct settled_job *settled,
                       const struct link_event *event)
{
    const struct layout *layout = settled->layout;
    uint32_t index = event->message->first_weights->chunk;
    if (event->link != fetch->asked || index >= layout->chunk_count ||
        !payload_is(event, layout->chunks[index].count * sizeof(float)))
        return false;
    memcpy((float *)fetch->flat->data + layout->chunks[index].offset, event->payload->data,
           event->payload->bytes);
    if (++fetch->received < layout->chunk_count) return true;
    if (XXH3_64bits(fetch->flat->data, fetch->flat->bytes) != settled->data.proposal->first_weights)
        return false;
    settled->sent_weights = buffer_ref(fetch->flat);
    first_weights_free(fetch);
    return true;
}

static bool is_ready_worker(const struct link_event *event, const struct layout *layout)
{
    return event_is(event, WIRE__ENVELOPE__BODY_READY) && event->message->ready->devices > 0 &&
           event->message->ready->layout_digest == layout->digest;
}

bool first_weights_on_link(struct first_weights *fetch, struct settled_job *settled, const struct outbox *out,
                           const struct link_event *event, struct error *err)
{
    if (event_is(event, WIRE__ENVELOPE__BODY_FIRST_WEIGHTS) && !take_piece(fetch, settled, event)) {
        out->reject(out->context, event->link, "first weights that do not fit the job");
        forget_worker(fetch, event->link);
    }
    if (settled->sent_weights) return true;
    if (event->kind == LINK_DOWN) forget_worker(fetch, event->link);
    if (!fetch->flat) fetch->flat = buffer_create(settled->layout->floats * sizeof(float));
    if (!fetch->flat ||
        (is_ready_worker(event, settled->layout) && !VECTOR_PUSH(&fetch->workers, event->link)))
        return error_fail(err, "no memory for the first weights; give the chief more");
    if (!fetch->asked && fetch->workers.count > 0) {
        fetch->asked = fetch->workers.items[0];
        fetch->received = 0;
        outbox_send(out, fetch->asked, ENVELOPE(FIRST_WEIGHTS_REQUEST, first_weights_request, true), NULL);
    }
    return true;
}
