/* pipeline.h: from a sample's number to its label and pixels, with caching, retries and
 * the replacement of damaged images.
 * Any thread may use it, each with a workspace of its own. */
#pragma once
#include "feeder/dataset.h"
#include "feeder/render.h"

struct pipeline;

/* Borrows the data set and the job, whose data settings are resolved. */
struct pipeline *pipeline_create(const struct dataset *dataset, const struct job *job,
                                 const struct feeder_settings *settings, struct error *err);
void pipeline_destroy(struct pipeline *pipeline);

/* Makes reads that are being tried again fail now. */
void pipeline_stop(struct pipeline *pipeline);

/* The augmented image at a position in a pass over the training split. A damaged one is replaced.
 * `second_view` may be NULL; it gets the same image, with another random augmentation. */
bool pipeline_train(struct pipeline *pipeline, struct workspace *workspace, uint64_t pass, uint64_t position,
                    int32_t *label, uint8_t *pixels, uint8_t *second_view, struct error *err);

/* An image as evaluation sees it, at its size. A damaged one is black, with LABEL_DAMAGED. */
bool pipeline_evaluate(struct pipeline *pipeline, struct workspace *workspace, enum split split, size_t index,
                       int32_t *label, uint8_t *pixels, struct error *err);

/* The classes that a label from pipeline_train or pipeline_evaluate stands for. With several labels for each
 * image, that label is no class, but the sample's place in its set. */
struct class_list pipeline_classes(const struct dataset *dataset, enum split split, const int32_t *label);

/* Starts fetching what pipeline_train or pipeline_evaluate will read. `position` is an index in the
 * validation split. */
void pipeline_read_ahead(const struct pipeline *pipeline, enum split split, uint64_t pass, uint64_t position);
