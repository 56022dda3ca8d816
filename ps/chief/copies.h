/* copies.h: the chief's dealings with the shards that keep copies of its checkpoints and live changes. */
#pragma once
#include "common/vector.h"
#include "ps/chief/disk.h"
#include "ps/run/checkpoint.h"
#include "ps/run/transfer.h"

struct known_keeper {
    link_id link;
    struct checkpoint_id newest;
    struct run_history history; /* Of its copies. */
    bool finished;              /* Whether the newest ends its job. */
    char *changes;
    char *differences; /* Of their job from this one; NULL if there are none. */
    char *defaults;    /* Those that their run began with. NULL too without differences. */
    bool overwrites;
    uint64_t offered, answered; /* The numbers of the chief's offers. */
    double heard_at;
};

/* A look at the run folder, on the disk thread, and who waits for what follows from it. */
struct errand {
    struct work work;
    struct copies *copies;
    void (*then)(void *context);
    struct checkpoint_id file;
    char *changes;
    bool discards;
    /* In a recovery: what the job would make of the folder's own checkpoint or model, if it has one. */
    struct run_history history;
    struct checkpoint_header copy; /* The history and step of the copy to fetch, if any. */
    bool failed;
    struct error error;
    uint64_t awaited; /* The offer that all keepers must answer; 0 if none. */
};

struct copies {
    struct disk *disk;
    void *context;
    const struct settled_job *settled; /* From the first recovery on. */
    struct transfer transfer;
    VECTOR(struct known_keeper) keepers;
    uint64_t offers;
    struct run_history history; /* The run's, which the chief keeps up to date; zeros until it is loaded. */
    bool discarded;             /* Whether it began by overwriting another. */
    /* Whether the recovery has ended with its keeper gone, or in an error. */
    bool interrupted;
    struct error failure;
    struct error restart; /* Set while a copy is fetched that this chief cannot go on from. */
    struct errand recovery, checkpoint, change; /* Of each, one at a time. */
};

/* Borrows the disk and the folder's path. */
void copies_init(struct copies *copies, struct disk *disk, const char *folder, const struct outbox *out,
                 void *context);

/* Each calls `then` at its end, perhaps at once. The first fetches what a shard has beyond the run folder.
 * The others end when every keeper has its copy or has failed to get it. */
void copies_recover(struct copies *copies, const struct settled_job *settled, void (*then)(void *context));
void copies_spread(struct copies *copies, uint64_t step, void (*then)(void *context));
void copies_spread_changes(struct copies *copies, void (*then)(void *context));

/* Tells the keepers, now and as they join, which run they serve. After `discarded` they set their copies
 * aside. */
void copies_begin_run(struct copies *copies, bool discarded);

/* Returns whether the event concerns nobody else. */
bool copies_on_link(struct copies *copies, const struct link_event *event);
void copies_on_tick(struct copies *copies);
