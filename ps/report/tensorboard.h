/* tensorboard.h: event files that hold each step of the run's one surviving history once. Calls block. */
#pragma once
#include <limits.h>
#include <sys/types.h>

#include "ps/run/run_folder.h"

struct tensorboard {
    char path[PATH_MAX];
    int file; /* -1 while closed. */
    off_t bytes;
};

/* Cuts the folder's event files back to `progress`. A new file has the run's `origin` in its name. */
bool tensorboard_rewind(struct tensorboard *board, const char *folder, uint64_t origin,
                        const struct progress *progress, struct error *err);

/* If the open file has been deleted, the next record begins it again. */
void tensorboard_notice_deletion(struct tensorboard *board);

/* The first of these after a rewind begins a new file. A failure leaves no partial record. */
bool tensorboard_log_step(struct tensorboard *board, const struct settled_job *settled,
                          const struct step_record *record, struct error *err);
bool tensorboard_log_eval(struct tensorboard *board, const struct layout *layout,
                          const struct eval_record *record, struct error *err);
