/* task.h: the built-in task, which trains networks on images, as the chief sees it. A settled job's state is
 * its struct plan. */
#pragma once
#include "ps/run/task.h"

extern const struct task vision_task;
