/* learning_rate.h: the rate of each step. Only the chief computes it, so that all shards use the same bits.
 * Pure. Steps count from 1. */
#pragma once
#include "common/layout/layout.h"

double rate_at_step(const struct schedule_settings *schedule, const struct layout *layout, uint64_t step);

/* The steps that the rate climbs for, and those that a cosine, poly or linear curve spans. */
double rate_warmup_steps(const struct schedule_settings *schedule, const struct layout *layout);
double rate_decay_steps(const struct schedule_settings *schedule, const struct layout *layout);

/* Whether a longer job would have other rates at the same steps. */
bool rate_depends_on_length(const struct schedule_settings *schedule);
