/* train.h: `belfry train`'s supervised cluster, for other commands. */
#pragma once
#include "common/settings/settings.h"

/* Starts each worker as `belfry WORKER_SUBCOMMAND`, with the given options that all of `takers` take. */
int train_with(const struct settings *settings, const char *worker_subcommand, enum command takers);
