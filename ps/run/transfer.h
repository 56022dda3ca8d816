/* transfer.h: copies checkpoint files over a link, block by block, between the chief and a shard. */
#pragma once
#include "common/durable_file.h"
#include "common/net/link.h"
#include "common/thread_pool.h"
#include "ps/run/history.h"

/* A checkpoint file. Zeros mean none. */
struct checkpoint_id {
    uint64_t step, bytes;
    uint64_t digest; /* Of its header, which holds the checksum of the rest. */
};

/* What a folder holds; see FileBlock in wire.proto. */
struct offer {
    uint64_t number;
    struct checkpoint_id file;
    char *changes;
    bool discards, finished;
    struct run_history history;
    const char *differences, *defaults;
};

struct transfer {
    const struct outbox *out;
    struct thread_pool *disk; /* Of one thread. */
    const char *folder;
    void *context;
    bool (*may_write)(void *context); /* On the disk thread; may be NULL. */
    /* On the loop, once for each fetch. `failure` is NULL if the file is in the folder. */
    void (*fetched)(void *context, const struct error *failure);

    /* The fetch under way. */
    link_id source;
    struct checkpoint_id wanted;
    uint64_t offset;
    bool fetching, writing;
    struct durable_file file;
    unsigned reads_under_way;
};

/* Blocks. Gives zeros if the file cannot be read. */
struct checkpoint_id checkpoint_id_at(const char *folder, uint64_t step);

void transfer_offer(const struct transfer *transfer, link_id link, struct offer offer);
struct checkpoint_id checkpoint_id_from_wire(const Wire__FileBlock *offer);
struct run_history history_from_wire(const Wire__FileBlock *offer);

/* One at a time. */
void transfer_fetch(struct transfer *transfer, link_id link, struct checkpoint_id file);

/* Returns whether the event was a request or a block, which concern nobody else. */
bool transfer_on_link(struct transfer *transfer, const struct link_event *event);
