/* balance.h: balanced sampling. Immutable, so any thread may read it.
 *
 * The training images are put into groups: one for each class, and one for those without a label. An image
 * with several labels joins its rarest class. A pass has as many places as there are images, and each group
 * gets a fixed share of them. A group fills its places from a shuffled order of its own, which goes on from
 * pass to pass and is shuffled anew at its end. So none of its images comes again until all have come. */
#pragma once
#include "feeder/dataset.h"

struct balance;

/* An image is drawn in proportion to the size of its class to the power of -`power`. The split is not empty,
 * and not synthetic. `class_counts` are its images in each class. */
struct balance *balance_create(const struct split_index *train, const uint64_t *class_counts,
                               uint32_t class_count, double power, uint64_t seed, struct error *err);
void balance_destroy(struct balance *balance); /* Accepts NULL. */

/* The index in the split of the image at a place in a pass. Places are sorted by group, so shuffle them. */
uint64_t balance_index(const struct balance *balance, uint64_t pass, uint64_t place);
