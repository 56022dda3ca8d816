/* process.h: a worker as a process: the devices, driven by libbelfry. */
#pragma once
#include "common/settings/settings.h"

/* Works for the chief at --join until the job ends. Returns the exit status. */
int worker_main(const struct settings *settings);
