/* sums.h: where the devices of a worker meet to add their towers along the tree, a stretch at a time.
 *
 * Whoever reaches a node before its sibling leaves its sum here and goes on; whoever comes second adds the
 * two. Addition commutes, so the bits do not depend on who that is. Safe from any thread. */
#pragma once
#include "common/tree.h"
#include "worker/engine/slabs.h"
#include "worker/engine/stretches.h"

struct sums;

/* One tower's part in the sums. */
struct climber {
    struct device *device;
    uint64_t round;
    uint32_t tower;
    struct span goal;
    float *gradient;  /* Where the tower's own gradient lies. Sums are formed in it. */
    struct slab *own; /* Where it leaves a sum. With host_memory, that is the gradient itself. */
    /* Others' slabs that queued work reads, at most one for each stretch and level. The caller releases
     * them when QUEUE_OUT has drained. */
    struct slab **borrowed;
    size_t borrowed_count;
};

/* Levels of the tree above the towers. */
uint32_t sums_levels(uint32_t towers);

/* Borrows the stretches. NULL when memory is short. */
struct sums *sums_create(const struct backend *backend, uint32_t towers, const struct stretch *stretches,
                         uint32_t stretch_count);
void sums_destroy(struct sums *sums); /* Accepts NULL. It must be empty. */

/* Drops every sum that waits, and from now on those that climbers of earlier rounds would leave. */
void sums_next_round(struct sums *sums);
uint64_t sums_round(const struct sums *sums);

/* Queues the additions on QUEUE_OUT. True if the climber's gradient then holds this stretch of its goal. */
bool sums_climb(struct sums *sums, struct climber *climber, uint32_t stretch);
