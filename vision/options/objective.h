/* objective.h: the part of a job that says what the network learns. */
#pragma once
#include <stdint.h>

#include "common/error.h"
#include "common/settings/option.h"

enum objective_kind { OBJECTIVE_CLASSIFY, OBJECTIVE_MOCO };
enum projection { PROJECTION_LINEAR, PROJECTION_MLP };

/* All but `kind` concern MoCo alone. */
struct objective_settings {
    enum objective_kind kind;
    enum projection projection;
    int64_t queue_size;  /* Whole batches once resolved. */
    int64_t sub_batches; /* 0 until resolved. */
    double temperature, key_momentum;
};

extern const struct option_group objective_options;

/* How many differently augmented copies of each image a batch holds. */
static inline uint32_t objective_views(const struct objective_settings *objective)
{
    return objective->kind == OBJECTIVE_MOCO ? 2 : 1;
}

/* Fits the queue to the batch, and the sub-batches to a tower. */
bool objective_resolve(struct objective_settings *objective, int64_t batch, int64_t tower_images,
                       struct error *err);
