/* service.h: a shard wired to sockets and threads, in the chief's process or in one of its own. */
#pragma once
#include "common/net/member.h"

/* Joins the chief at --join. NULL on failure. */
struct member *shard_service_join(const struct settings *settings, struct error *err);

/* The chief's own shard, on the chief's port. */
bool shard_service_start_inside(const struct settings *settings, struct net *net, const struct address *own,
                                struct error *err);
