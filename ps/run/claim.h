/* claim.h: which chief may write to a run's folder.
 * The holder locks RUN/.claim and touches it from a thread. The lock falls when it dies, so a successor
 * starts at once. If it only stops touching, a successor puts a new file in that place, and so takes the
 * claim. The silent holder may only be suspended, so the successor does that as late as it can. */
#pragma once
#include "common/error.h"

#define CLAIM_FILE ".claim"
/* Some file systems keep times in steps of a second. */
#define CLAIM_LEAST_PATIENCE_SECONDS 1.5

struct claim;

/* Refuses a live holder as soon as it shows itself. If the holder is silent for `patience_seconds`, the
 * result is pending: it allows no write, and is lost if that holder wakes up before claim_seize. */
struct claim *claim_acquire(const char *folder, double patience_seconds, struct error *err);
void claim_release(struct claim *claim); /* Accepts NULL. */

bool claim_is_pending(const struct claim *claim);
bool claim_seize(struct claim *claim, struct error *err);

/* Whether it was taken from a holder that may yet wake up. */
bool claim_was_seized(const struct claim *claim);
bool claim_lost(const struct claim *claim);
/* Whether another's claim file lies in `folder`, which is where the claimed folder is now. */
bool claim_has_successor(const struct claim *claim, const char *folder);

/* For onlookers: whether a live chief holds this very folder, and not one that it was copied from. Blocks
 * until the holder shows itself, or for the least patience. */
bool claim_is_held(const char *folder);
