/* arrays.h: files of plain pixels, which are held in memory: MNIST's IDX and CIFAR's binary version. */
#pragma once
#include "feeder/bytes.h"
#include "feeder/data/samples.h"
#include "feeder/image/pixels.h"

bool idx_is_recognised(struct bytes start);
bool cifar_is_recognised(const char *path);

/* `path` is that of the images; the labels are found by its name. */
bool idx_index(struct sample_set *set, const char *path, struct error *err);
bool cifar_index(struct sample_set *set, const char *path, struct error *err);

/* One sample's bytes as RGB. */
bool array_pixels(const struct data_source *source, struct bytes bytes, struct scratch *scratch,
                  struct pixels *pixels, struct error *err);
