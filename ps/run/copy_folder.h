/* copy_folder.h: the folder in which a server keeps its copies. It may be the chief's own, on a shared disk;
 * a server writes and deletes nothing in a chief's run folder. Every call blocks. */
#pragma once
#include "ps/run/checkpoint.h"
#include "ps/run/transfer.h"

struct copy_folder {
    const struct run_settings *run; /* Names the folder. */
    struct checkpoint_id newest;
    struct run_history history; /* Of the run that it holds. */
    bool finished;              /* Whether the newest copy ends its job. */
    bool of_chief;              /* Whether it was a chief's run folder at the last offer. */
    bool
        follows; /* The present chief's run was admitted, and so are its later turns. The caller clears it. */
    char differences[CHANGE_LIST_BYTES]; /* Of that run's job from the chief's. */
    char *defaults;                      /* Those that that run began with; NULL if it has none. */
    char *changes;                       /* Its changes.jsonl; NULL if it has none. */
};

/* Makes the folder and finds what it holds. Borrows `run`. */
bool copy_folder_open(struct copy_folder *folder, const struct run_settings *run,
                      const struct settled_job *settled, struct error *err);

/* Comes before anything is written for an offer. If the folder holds another run, this sets that aside where
 * --overwrite allows it, and otherwise fails with ERROR_USAGE. It may set `changes` to NULL, and the caller
 * frees the old text. */
bool copy_folder_admit(struct copy_folder *folder, const struct offer *offer, struct error *err);

/* Once the offered checkpoint is in the folder: notes it as the newest, sets later ones aside, and prunes
 * earlier ones. */
void copy_folder_tidy(struct copy_folder *folder, struct checkpoint_id file);
