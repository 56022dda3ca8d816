/* shard_subsets.h: files that hold many images each, sorted by format and split. */
#pragma once
#include "feeder/data/layout/subset.h"

/* By content, or by name where a shard is too broken to tell. FORMAT_NONE for any other file. */
enum format shard_format(const char *path);

/* Adds a subset for each folder, format and split. Without `tars`, those are passed over. */
bool shard_subsets_find(struct subsets *subsets, const struct stock *stock, bool tars, struct error *err);

/* Adds one subset for the files that match. */
bool shard_subsets_match(struct subsets *subsets, const char *pattern, struct error *err);
