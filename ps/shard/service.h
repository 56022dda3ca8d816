/* service.h: a shard wired to sockets and threads, in the chief's process or in one of its own. */
#pragma once
#include "common/member/member.h"
#include "ps/run/task.h"

/* A further server: serves the chief at --join until the job ends. Returns the exit status. */
int shard_main(const struct settings *settings, const struct task *builtin);

/* The chief's own shard, on the chief's port. */
bool shard_service_start_inside(const struct settings *settings, struct net *net, const struct address *own,
                                struct error *err);
