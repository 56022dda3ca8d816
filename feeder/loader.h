/* loader.h: a data set, opened, and the threads that turn it into batches. */
#pragma once
#include "common/buffer.h"
#include "common/plan.h"

struct dataset;
struct loader;

/* Indexes the data that `job` names; its defaults need not be settled. Blocks, and may be slow. */
struct dataset *dataset_open(const struct job *job, struct error *err);

/* Opens job->data.path as a validation split alone: its own if it has one, else all of it. Labels are matched
 * by name to --classes, or else to `class_names`. Where the weights carry no names that is NULL, and the data
 * must then number its classes or have all `class_count` of them. */
struct dataset *dataset_open_for_eval(const struct job *job, char *const *class_names, uint32_t class_count,
                                      struct error *err);

const struct data_facts *dataset_facts(const struct dataset *dataset);
void dataset_close(struct dataset *dataset);

/* Called once for each request, on any thread. Hands over `batch`, laid out as facts.h states;
 * or NULL and an error that must end the job. */
typedef void loader_callback(void *request, struct buffer *batch, const struct error *err);

/* Borrows the data set and the plan, of which it reads job (resolved), image_size, towers and
 * tower_images. Reads the thread count and the feeder's own settings from `settings`. */
struct loader *loader_create(struct dataset *dataset, const struct plan *plan,
                             const struct settings *settings, loader_callback *done, struct error *err);

/* Never blocks. Requests are started in order. The key must lie within the plan. */
bool loader_request(struct loader *loader, struct batch_key key, void *request, struct error *err);

/* Waits for the threads. Requests that are still queued get their callback, with an error. */
void loader_destroy(struct loader *loader);
