/* team.h: a parallel loop for one device: the calling thread and some helpers share the pieces of a job.
 *
 * One job runs at a time. Each thread takes the next piece until none is left, and the caller returns once
 * all are done. Callers cut a job into pieces by its shapes alone wherever the cut could change a sum, so
 * results never depend on the number of threads. */
#pragma once
#include <stddef.h>

#include "common/error.h"

struct team;

/* `thread` is below the team's size, and differs between pieces that run at once. Which thread gets which
 * piece depends on timing, so use it only to choose scratch memory. */
typedef void piece_function(const void *job, size_t piece, int thread);

/* `size` counts the caller. */
struct team *team_create(int size, struct error *err);
void team_destroy(struct team *team); /* Accepts NULL. */

/* Between jobs: only the first `count` threads work from now on, and the others sleep. At first all work. */
void team_use(struct team *team, int count);
int team_working(const struct team *team);

/* Returns when all pieces are done. */
void team_run(struct team *team, size_t pieces, piece_function *function, const void *job);
