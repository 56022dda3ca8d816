/* member.h: what workers, shards and feeders have in common: joining the chief, learning the job, leaving. */
#pragma once
#include "common/net/joined_job.h"
#include "common/net/net.h"
#include "common/plan.h"
#include "common/thread_pool.h"

struct member;

struct member_role {
    Wire__Role role;

    void *context;
    /* These two run off the loop, and may be slow. Only feeders have the first, which runs once. */
    const struct data_facts *(*open_data)(void *context, const struct joined_job *job, struct error *err);
    bool (*prepare)(void *context, const struct plan *plan, struct error *err);
    /* On the loop, before the role is linked to a chief. True asks for prepare, for the first time or again.
     * May be NULL, and then prepare runs once. */
    bool (*needs_preparing)(void *context, const struct joined_job *job);
    /* On the loop, after each prepare. */
    bool (*start)(void *context, const struct plan *plan, struct error *err);
    /* The link to the chief. It comes up only after start, and once the chief has named the same job. */
    void (*on_chief)(void *context, const struct link_event *event);
    void (*on_tick)(void *context); /* After start; may be NULL. */
};

/* Makes the process a member of the chief at --join: listens unless it is a worker, handles signals, and
 * exits when the job ends. Borrows the settings, and lives as long as the process. */
struct member *member_create(const struct settings *settings, const struct member_role *role,
                             struct error *err);

/* The shard inside the chief, which listens at `own`. */
struct member *member_create_inside(struct net *net, const struct address *own,
                                    const struct member_role *role, struct error *err);

struct net *member_net(struct member *member);
const struct address *member_chief(const struct member *member);

/* Prints the error, tells the chief, and exits soon after it returns. */
void member_fail(struct member *member, const struct error *err);
