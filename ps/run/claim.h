/* claim.h: which chief may write to a run's folder.
 * The holder locks RUN/.claim and touches it from a thread. The lock falls when it dies, so a successor
 * starts at once. If it only stops touching, a successor puts a new file in that place, and so takes the
 * claim. */
#pragma once
#include "common/error.h"

#define CLAIM_FILE ".claim"
/* Some file systems keep times in steps of a second. */
#define CLAIM_LEAST_PATIENCE_SECONDS 1.5

struct claim;

/* Waits up to `patience_seconds` for a silent holder, and refuses a live one as soon as it shows itself. */
struct claim *claim_acquire(const char *folder, double patience_seconds, struct error *err);
void claim_release(struct claim *claim); /* Accepts NULL. */

/* Whether it was taken from a holder that may yet wake up. */
bool claim_was_seized(const struct claim *claim);
bool claim_lost(const struct claim *claim);

/* For onlookers: whether a live chief holds this very folder, and not one that it was copied from. Blocks
 * until the holder shows itself, or for the least patience. */
bool claim_is_held(const char *folder);
