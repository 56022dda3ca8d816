/* state_writer.h: writes a job's state as a safetensors file, a window of chunks at a time.
 *
 * The layout tells in advance where every tensor lies in the file, so each piece of a chunk is written
 * straight to its place. Chunks come in order, so each tensor is hashed as it passes. The header, which holds
 * the checksum, is written last, into room that was left for it. The file's bytes do not depend on the
 * windows. */
#pragma once
#include "common/durable_file.h"
#include "ps/run/snapshot.h"

/* AVERAGES_ONLY has the averaged weights, under the tensors' own names. */
enum checkpoint_content { WITH_OPTIMIZER_STATE, WEIGHTS_ONLY, AVERAGES_ONLY };

struct state_writer;

/* Takes `metadata`, which may be NULL for a lack of memory. Borrows the file, which is empty. After a failure
 * of any of these, only destroy the writer. */
struct state_writer *state_writer_create(const struct durable_file *file, const struct settled_job *settled,
                                         uint64_t updates, enum checkpoint_content content, json_t *metadata,
                                         struct error *err);
/* Writes the chunks that the snapshot holds, which are the next ones. */
bool state_writer_add(struct state_writer *writer, const struct snapshot *snapshot, struct error *err);
/* After the last chunk. */
bool state_writer_finish(struct state_writer *writer, struct error *err);
void state_writer_destroy(struct state_writer *writer); /* Accepts NULL. */
