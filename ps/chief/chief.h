/* chief.h: the first parameter server as a process: the coordinator, a shard and the run folder. */
#pragma once
#include "common/settings/settings.h"

/* Runs the job until it ends, fails or is stopped by a signal. Returns the exit status. */
int chief_main(const struct settings *given);
