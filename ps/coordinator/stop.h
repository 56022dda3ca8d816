/* stop.h: halts training without losing a step, when the job is stopped or a shard wants to leave.
 *
 * Both first drain the shards: no further round closes, and the committed step is gathered as a checkpoint.
 * A shard may leave as soon as the chief has that in memory; a stop also waits until it is on disk. The open
 * round stays open, so that the job can go on if the stop is called off.
 *
 * If a shard is gone or the disk fails, `belfry stop` is called off. A stop by a signal cannot be: it does
 * without the shard, and retries the disk until --give-up-seconds. */
#pragma once
#include "ps/coordinator/membership.h"

struct stop {
    const struct context *context;
    struct lifecycle *lifecycle;
    const struct shard_slots *slots;
    struct checkpoints *checkpoints;
    struct round *round;
    struct training *training;
    struct membership *membership;

    bool warned_of_disk;
};

/* While a shard wants to leave. */
void stop_advance_leaving(struct stop *stop);
/* These two are for while the coordinator is stopping. */
void stop_advance(struct stop *stop);
void stop_on_failed_save(struct stop *stop, const struct error *failure);
