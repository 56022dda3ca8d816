/* shard.h: one server's chunks, as a pure state machine: events go in, messages and updates come out. */
#pragma once
#include "common/net/link.h"
#include "ps/shard/update.h"

struct shard;

struct shard_io {
    const struct outbox *out;
    void *context;
    /* Run update_run, on any thread, and then hand the update to shard_on_updated. */
    void (*start_update)(void *context, struct update *update);
    void (*fail)(void *context, const struct error *err);
};

/* Borrows the plan and the description of this build and processor. NULL when memory is short. */
struct shard *shard_create(const struct plan *plan, const char *description, struct shard_io io);
void shard_destroy(struct shard *shard);

void shard_on_chief(struct shard *shard, const struct link_event *event);
void shard_on_worker(struct shard *shard, const struct link_event *event);
void shard_on_updated(struct shard *shard, struct update *update); /* Destroys the update. */
