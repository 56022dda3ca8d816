/* benchmarks.h: the parts that `belfry bench` measures. Each returns the exit status. */
#pragma once
#include "common/settings/settings.h"

int bench_feeder(const struct settings *settings);
int bench_exchange(const struct settings *given);
