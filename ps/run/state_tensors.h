/* state_tensors.h: a snapshot's chunks as named tensors. Private to this folder. */
#pragma once
#include "ps/run/checkpoint.h"

/* Borrows the snapshot until the writer is done. */
void state_tensors_add(struct safetensors_writer *writer, const struct plan *plan,
                       const struct snapshot *snapshot, enum checkpoint_content content);

/* With weights and optimizer state for every chunk of the plan. */
struct snapshot *zeroed_snapshot(const struct plan *plan, struct error *err);
