/* loader.h: the threads that turn a data set into batches. */
#pragma once
#include "common/buffer.h"
#include "feeder/dataset.h"
#include "vision/plan.h"

struct loader;

/* Called once for each request, on any thread. Hands over `batch`, laid out as vision/batch.h states;
 * or NULL and an error that must end the job. */
typedef void loader_callback(void *request, struct buffer *batch, const struct error *err);

/* Borrows the data set and the plan, which needs no model or layout. Reads the thread count and the feeder's
 * own settings from `settings`. */
struct loader *loader_create(struct dataset *dataset, const struct plan *plan,
                             const struct settings *settings, loader_callback *done, struct error *err);

/* Never blocks. Requests are started in order. The key must lie within the plan. The batch is made in `into`,
 * to which the loader takes its own reference, or with NULL in a buffer of the loader's. */
bool loader_request(struct loader *loader, struct batch_key key, struct buffer *into, void *request,
                    struct error *err);

/* Waits for the threads. Requests that are still queued get their callback, with an error. */
void loader_destroy(struct loader *loader);
