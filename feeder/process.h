/* process.h: a feeder as a process: a loader that answers workers' requests. */
#pragma once
#include "vision/options/options.h"

/* Feeds the job of the chief at --join until it ends. Returns the exit status. */
int feeder_main(const struct settings *settings);
