/* keeper.h: a shard with --dir, which keeps a copy of each checkpoint and offers the newest to the chief. */
#pragma once
#include "common/settings/run.h"
#include "ps/copies/transfer.h"

struct keeper {
    struct task chore; /* One at a time, on the disk thread. */
    const struct run_settings *run;
    struct transfer transfer;
    link_id chief;
    struct shelved newest;
    char *changes; /* What its folder holds. */
    /* The offer that it works on, and those that have come since, merged. */
    struct offer offer, next;
    link_id offered_on;
    bool busy, has_offered_file, changes_unwritten;
};

/* Makes the folder and finds its newest checkpoint. Blocks. Borrows `run`. */
bool keeper_open(struct keeper *keeper, const struct run_settings *run, struct error *err);
bool keeper_start(struct keeper *keeper, const struct outbox *out, struct error *err);

/* Returns whether the event concerns nobody else. */
bool keeper_on_chief(struct keeper *keeper, const struct link_event *event);
