/* wording.h: what the chief prints about a vision job. These are members of struct task. */
#pragma once
#include "ps/run/task.h"

void vision_introduce(const struct settled_job *settled);
void vision_describe_eval(const struct settled_job *settled, const struct metric_sums *sums,
                          char text[TASK_LINE_BYTES]);
void vision_describe_tensors(const struct job *job, char text[TASK_LINE_BYTES]);
