/* state_source.h: the states that a job can start from, read a window of chunks at a time.
 *
 * A snapshot from here holds no chunks at first, only its source: an open checkpoint, the task's first
 * weights, or for a program's job the hash of the first weights that a worker will send. */
#pragma once
#include "ps/run/snapshot.h"

/* The state before the first step. */
struct snapshot *initial_snapshot(const struct settled_job *settled, struct error *err);

/* Whether the file has the tensor's weights, with its type and shape. */
bool file_has_weights(const struct tensor_file *file, const struct layout_tensor *tensor);
/* The state in a file that safetensors_scan has read. What the file lacks starts at zero, and `progress` is
 * adjusted to that. The file may then be closed. */
struct snapshot *snapshot_of_file(const struct tensor_file *file, const struct settled_job *settled,
                                  struct progress progress, struct error *err);

/* Fills a window that snapshot_window has made. It blocks; use a source from one thread at a time.
 *
 * If the snapshot is `from_worker`, its chunks must hold the weights as they were sent, and no window may
 * begin beyond those read so far. The last one fails with ERROR_USAGE if they were not the proposed weights.
 */
bool snapshot_read(struct snapshot *window, struct error *err);
