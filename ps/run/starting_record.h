/* starting_record.h: the image_record of the weights that a job starts from, for its feeders. */
#pragma once
#include "ps/run/checkpoint.h"

/* Its text, which the caller frees. `run` is the checkpoint to go on from, or NULL. */
char *starting_record(const struct settings *settings, const struct checkpoint *run, struct error *err);

/* Fails if the feeders have split the data without knowing what the checkpoint was trained on. */
bool starting_record_check(const struct checkpoint *checkpoint, const struct plan *plan, struct error *err);
