/* checkpoint.h: a snapshot as one safetensors file, and back. The final model is one without optimizer state.
 */
#pragma once
#include "common/weights/weights.h"
#include "ps/progress.h"

enum { CHECKPOINT_FORMAT = 1 };

struct checkpoint {
    struct tensor_file *file;
    struct job job;
    struct data_facts facts;
    struct progress progress;
    uint64_t total_steps;
};

enum checkpoint_content { WITH_OPTIMIZER_STATE, WEIGHTS_ONLY };

/* `defaults` is from defaults_keep. The stream keeps its own errors. */
bool checkpoint_write(FILE *stream, const struct plan *plan, const char *defaults,
                      const struct snapshot *snapshot, enum checkpoint_content content, struct error *err);

/* On NULL, `damaged` tells a file that will never do from one that this build or host cannot read. */
struct checkpoint *checkpoint_open(const char *path, bool *damaged, struct error *err);
/* The same, taking over `file`. */
struct checkpoint *checkpoint_from_file(struct tensor_file *file, bool *damaged, struct error *err);
void checkpoint_close(struct checkpoint *checkpoint); /* Accepts NULL. */

/* Lists, old against new, where the plan would not continue the checkpoint's job. Empty if nowhere. */
void checkpoint_list_changes(const struct checkpoint *checkpoint, const struct plan *plan, char *list,
                             size_t capacity);

/* Fails if the plan's model has other tensors. Optimizer state that the file lacks starts at zero. */
struct snapshot *checkpoint_restore(const struct checkpoint *checkpoint, const struct plan *plan,
                                    struct error *err);

/* The state before the first step, from the seed and --weights. */
struct snapshot *initial_snapshot(const struct plan *plan, struct error *err);

/* From the header alone, unchecked; 0 if there is none. */
uint64_t checkpoint_peek_best_step(const char *path);
