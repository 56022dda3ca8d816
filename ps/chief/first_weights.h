/* first_weights.h: fetches the first weights of a program's job from its workers, a window at a time. Pure.
 *
 * The chief asks the first worker that is ready, and the next if that one is lost or sends nothing for 10 s.
 * It keeps nothing, so a rollback before the first checkpoint fetches them again, and a run that resumes
 * never does. */
#pragma once
#include "common/net/link.h"
#include "common/vector.h"
#include "ps/run/snapshot.h"

/* Set the first group; the rest starts as zeros. */
struct first_weights {
    const struct layout *layout;
    const struct outbox *out;

    VECTOR(link_id) workers; /* Those that are ready for this job. The first is the one to ask. */
    struct snapshot *window; /* NULL unless a fetch is under way. */
    uint32_t missing_chunks;
    link_id last_sender;
    double deadline; /* For the next piece; 0 until the next tick sets it. */
};

/* Takes an empty window, and drops any that is still being fetched. */
void first_weights_fetch(struct first_weights *fetch, struct snapshot *window);
/* For every event of the coordinator's links. Returns the window, for snapshot_read, once it is full. */
struct snapshot *first_weights_on_link(struct first_weights *fetch, const struct link_event *event);
void first_weights_on_tick(struct first_weights *fetch, double now);
/* For weights that have turned out not to be the proposed ones. */
void first_weights_reject(struct first_weights *fetch);
void first_weights_free(struct first_weights *fetch);
