/* inputs.h: keeps --out, even with --overwrite, from replacing a part of the data that a command reads. */
#pragma once
#include "common/settings/settings.h"
#include "feeder/dataset.h"

/* The files of class names and labels that flags name. */
bool output_spare_named_files(const struct settings *settings, struct error *err);

/* Those, and the data set's tables, shards and images. */
bool output_spare_dataset(const struct settings *settings, const struct dataset *dataset, struct error *err);

/* Any table that goes with --data or with the images among the arguments, although the command may do without
 * it: one in such a folder, or one that names images. */
bool output_spare_tables(const struct settings *settings, struct error *err);
