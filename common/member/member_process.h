/* member_process.h: a process that is one member and nothing else, as a shard's or a feeder's is. */
#pragma once
#include "common/member/member.h"

/* Joins the chief on the default loop, which the caller then runs. The member leaves on SIGINT or SIGTERM,
 * and the process exits when it has gone. Borrows the settings. */
struct member *member_process_start(const struct settings *settings, const struct member_role *role,
                                    struct error *err);
