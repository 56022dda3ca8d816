/* shards.h: files that each hold many encoded images: TFRecord files and WebDataset tars.
 * A shard is scanned once; its index is then kept in the user's cache folder. */
#pragma once
#include "feeder/data/samples.h"

bool shards_index(struct sample_set *set, enum source_kind kind, const struct names *paths,
                  struct error *err);
