/* idle.h: a worker that computes nothing and pushes a constant at once, to measure the exchange alone. */
#pragma once
#include "common/settings/settings.h"

/* Works for the chief at --join, whose job must be on synthetic data. Returns the exit status. */
int idle_worker_main(const struct settings *settings);
