/* first_weights.h: fetches the first weights of a program's job from one of its workers. Pure.
 *
 * The chief asks the first worker that is ready, and the next if that one is lost. It keeps the weights for
 * as long as it runs, since a rollback before the first checkpoint returns to them. */
#pragma once
#include "common/net/link.h"
#include "common/vector.h"
#include "ps/run/task.h"

/* Starts as zeros. */
struct first_weights {
    VECTOR(link_id) workers; /* Those that are ready for this job. */
    link_id asked;           /* 0 if none is. */
    struct buffer *flat;
    uint32_t received; /* Chunks, from that worker. */
};

/* For every event of the coordinator's links, once the job is settled. In the end it sets the job's
 * `sent_weights`. Fails only when memory is short. */
bool first_weights_on_link(struct first_weights *fetch, struct settled_job *settled, const struct outbox *out,
                           const struct link_event *event, struct error *err);
/* Drops a fetch that is under way, and leaves zeros. */
void first_weights_free(struct first_weights *fetch);
