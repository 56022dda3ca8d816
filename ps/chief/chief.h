/* chief.h: the first parameter server as a process: the coordinator, a shard and the run folder. */
#pragma once
#include "ps/run/task.h"

/* Runs the job until it ends, fails or is stopped by a signal. Returns the exit status. `builtin` is
 * the task, unless the settings say that a program will bring the job. */
int chief_main(const struct settings *given, const struct task *builtin);
