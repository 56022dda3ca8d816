/* keeper.h: a shard with --dir, which keeps a copy of each checkpoint and offers the newest to the chief. */
#pragma once
#include "ps/run/copy_folder.h"

struct keeper {
    struct work chore; /* One at a time, on the disk thread. */
    struct transfer transfer;
    link_id chief;
    struct copy_folder folder;
    struct copy_folder working; /* The disk thread's copy of that, during a chore. */
    /* The offer that it works on, and those that have come since, merged. */
    struct offer offer, next;
    link_id offered_on;
    bool busy, has_offered_file, changes_written, warned;
    struct error failure; /* Of the chore. */
    void (*refuse)(void *context, const struct error *why);
    void *context;
};

/* Blocks. Borrows `run`. */
bool keeper_open(struct keeper *keeper, const struct run_settings *run, const struct settled_job *settled,
                 struct error *err);
/* It calls `refuse` if its folder turns out to hold another run. */
bool keeper_start(struct keeper *keeper, const struct outbox *out,
                  void (*refuse)(void *context, const struct error *why), void *context, struct error *err);

/* Returns whether the event concerns nobody else. */
bool keeper_on_chief(struct keeper *keeper, const struct link_event *event);
