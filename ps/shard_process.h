/* shard_process.h: a further parameter server as a process. */
#pragma once
#include "common/settings/settings.h"

/* Serves the chief at --join until the job ends. Returns the exit status. */
int shard_main(const struct settings *settings);
