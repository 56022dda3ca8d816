/* supervisor.h: starts a cluster's processes, restarts those that crash, and ends them in the right order. */
#pragma once
#include "cli/supervisor/child.h"

struct launch {
    char name[CHILD_NAME_BYTES];
    char **argv;
    char **restart_argv; /* Once --overwrite has been applied. NULL: as at first. */
    bool quiet;          /* Show only its warnings and errors. */
};

/* Runs until no child is left, and returns the exit status. The first launch is the chief.
 * Call from the main thread, while every other thread blocks all signals. */
int supervise(const struct launch *launches, size_t count, bool verbose);
