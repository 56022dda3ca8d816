/* state_tensors.h: a snapshot's chunks as named tensors. Private to this folder. */
#pragma once
#include "ps/run/checkpoint.h"

/* Borrows the snapshot until the writer is done. */
void state_tensors_add(struct safetensors_writer *writer, const struct settled_job *settled,
                       const struct snapshot *snapshot, enum checkpoint_content content);

/* The state before the first step. */
struct snapshot *initial_snapshot(const struct settled_job *settled, struct error *err);
