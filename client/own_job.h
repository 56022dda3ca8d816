/* own_job.h: the job that a program brings to the chief, made from its model and its options. */
#pragma once
#include "client/belfry.h"
#include "common/buffer.h"
#include "common/layout/layout.h"
#include "common/settings/settings.h"
#include "proto/wire.pb-c.h"

/* Immutable once made. */
struct own_job {
    struct layout *layout;        /* The model's tensors in their order, and then the report. */
    uint32_t metric_count;        /* Besides the loss. */
    struct buffer *first_weights; /* The flat vector. A new chief may ask for it at any time. */
    Wire__Dataset dataset;        /* What the chief is sent. */
    Wire__Proposal proposal;
};

struct own_job *own_job_create(const struct belfry_model *model, const struct settings *settings,
                               struct error *err);
void own_job_destroy(struct own_job *job); /* Accepts NULL. */
