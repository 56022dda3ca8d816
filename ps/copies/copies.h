/* copies.h: the chief's dealings with the shards that keep copies of its checkpoints. */
#pragma once
#include "common/vector.h"
#include "ps/copies/transfer.h"
#include "ps/disk.h"

struct known_keeper {
    link_id link;
    struct shelved newest;
    double awaited_until; /* 0 unless it owes an answer. */
};

/* A recovery and a spreading never overlap: the first comes before any checkpoint is saved. */
struct copies {
    struct task chore; /* On the disk thread; it has `own` to itself meanwhile. */
    struct shelved own;
    struct disk *disk;
    struct transfer transfer;
    VECTOR(struct known_keeper) keepers;
    void (*recovered)(void *context);
    void (*spread)(void *context);
    void *context;
    bool spreading;
};

/* Borrows the disk and the folder's path. */
void copies_init(struct copies *copies, struct disk *disk, const char *folder, const struct outbox *out,
                 void *context);

/* If a shard has a newer checkpoint than the run folder, fetches it. Then calls `recovered`, perhaps at once.
 */
void copies_recover(struct copies *copies, void (*recovered)(void *context));

/* Calls `spread`, perhaps at once, when every keeper has its copy of this checkpoint or has failed to get it.
 */
void copies_spread(struct copies *copies, uint64_t step, void (*spread)(void *context));

/* Returns whether the event concerns nobody else. */
bool copies_on_link(struct copies *copies, const struct link_event *event);
void copies_on_tick(struct copies *copies);
