/* team.h: the calling thread and some helpers, which share the pieces of one job at a time. */
#pragma once
#include <stddef.h>

#include "common/error.h"

struct team;

/* `member` is below the team's size, and no two running pieces have the same. Which member gets which
 * piece depends on timing, so it may choose scratch memory and nothing else. */
typedef void piece_function(const void *job, size_t piece, int member);

/* `size` counts the caller. */
struct team *team_create(int size, struct error *err);
void team_destroy(struct team *team); /* Accepts NULL. */

/* Between jobs: only the first `count` members work from now on, and the others sleep. At first all work. */
void team_use(struct team *team, int count);
int team_working(const struct team *team);

/* Returns when all pieces are done. */
void team_run(struct team *team, size_t pieces, piece_function *function, const void *job);
