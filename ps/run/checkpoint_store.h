/* checkpoint_store.h: which checkpoint to load, which to set aside and which to delete.
 *
 * The storage is behind a table of functions, so that the simulator runs these decisions on its own disk.
 * They keep one rule: a file that could not be read is never renamed, deleted or passed over. */
#pragma once
#include "common/vector.h"
#include "ps/run/checkpoint.h"

/* Oldest first. */
struct step_list {
    uint64_t *steps;
    size_t count;
};

/* Checkpoints go by their steps. Each function fills `err` when it fails, or finds no valid file. */
struct checkpoint_store {
    const void *context;
    bool (*list)(const void *context, struct step_list *list, struct error *err); /* The caller frees it. */
    enum file_state (*peek)(const void *context, uint64_t step, struct checkpoint_header *header,
                            struct error *err);
    /* Reads and checks the whole file. The caller owns `content`, whose type is the store's choice. */
    enum file_state (*load)(const void *context, uint64_t step, void **content, struct error *err);
    bool (*set_aside)(const void *context, uint64_t step, struct error *err);
    bool (*remove)(const void *context, uint64_t step, struct error *err);
};

struct damaged_checkpoint {
    uint64_t step;
    struct error why;
};

struct checkpoint_search {
    void *newest;                              /* What `load` gave; NULL if no checkpoint is valid. */
    VECTOR(struct damaged_checkpoint) damaged; /* Those passed over, newest first. The caller frees them. */
};

/* Changes nothing. Fails if the newest valid checkpoint may be one that cannot be read. */
bool store_find_newest(const struct checkpoint_store *store, struct checkpoint_search *search,
                       struct error *err);
/* A quicker look, at the headers alone. Stops at the newest checkpoint that is valid or cannot be read.
 * Without one, it returns the state of the oldest, or FILE_ABSENT if there are none. */
enum file_state store_peek_newest(const struct checkpoint_store *store, struct checkpoint_header *header,
                                  struct error *err);
/* Fails if the run had checkpoints and all are damaged, so that it does not start again unasked. */
bool store_check_search(const struct checkpoint_search *search, struct error *err);
/* For when the run goes on. Out of the way, damaged files are not overwritten as their steps are repeated. */
bool store_set_damaged_aside(const struct checkpoint_store *store, const struct checkpoint_search *search,
                             struct error *err);

/* Once the checkpoint of step `newest` is written: of its run's earlier ones, deletes all but the last N, one
 * for every H hours, and the best. */
void store_prune(const struct checkpoint_store *store, uint64_t newest, const struct run_settings *run);
