/* member.h: runs member_protocol.h on a real network, with a thread for its slow steps.
 * It owns nothing of its process; member_process.h adds signals and the exit. Use it on the loop's thread. */
#pragma once
#include <stdio.h>

#include "common/member/member_protocol.h"
#include "common/net/net.h"
#include "common/settings/settings.h"
#include "common/thread_pool.h"

struct member;

/* What a worker, a shard or a feeder does with the job. */
struct member_role {
    Wire__Role role;
    bool brings_job; /* A worker with a model of its own. */
    enum fetched_file fetch;
    void *context;
    /* These two run off the loop, and may be slow or NULL. The first runs once, and its result must last as
     * long as the member. The second runs each time that the member has reached a chief with a settled job.
     */
    const Wire__Dataset *(*describe_data)(void *context, const struct joined_job *job, struct error *err);
    bool (*prepare)(void *context, const struct joined_job *job, struct error *err);
    /* On the loop, after each prepare. */
    bool (*start)(void *context, const struct joined_job *job, struct error *err);
    /* The link to the chief. It comes up only after start. */
    void (*on_chief)(void *context, const struct link_event *event);
    void (*on_tick)(void *context); /* After the first start; may be NULL. */
};

/* Who hears how the member ends: of a failure at once, and then that it has gone. Neither is logged. */
struct member_owner {
    void *context;
    void (*on_failure)(void *context, const struct error *failure);
    void (*on_gone)(void *context, enum member_end how); /* May be NULL. */
    /* For --http, as in common/net/http.h. Both may be NULL. */
    bool (*is_ready)(void *context);
    void (*write_metrics)(void *context, FILE *out);
};

/* Begins to join the chief at --join, and listens for workers unless it is one. Borrows the settings. */
struct member *member_create(uv_loop_t *loop, const struct settings *settings, const struct member_role *role,
                             struct member_owner owner, struct error *err);
/* The shard of a server that starts as the chief. It listens where a chief does. */
struct member *member_create_inside(uv_loop_t *loop, const struct settings *settings,
                                    const struct member_role *role, struct member_owner owner,
                                    struct error *err);

/* Waits for a describe_data or prepare that is under way. Only member_destroy may follow. */
void member_finish_preparing(struct member *member);
/* Does the same, and destroys the net. The loop's next turns free the rest. Accepts NULL. */
void member_destroy(struct member *member);

struct net *member_net(struct member *member);
const struct address *member_chief(const struct member *member); /* The present or last one. */
bool member_is_at_work(const struct member *member);
bool member_is_preparing(const struct member *member);

/* The fetched file, which lasts as long as the member. NULL unless it is whole. */
struct buffer *member_final_file(const struct member *member);

/* As the functions of member_protocol.h. */
void member_leave(struct member *member);
void member_fail(struct member *member, const struct error *err);
void member_fail_job(struct member *member, const struct error *err);

/* For a server, which may become the chief or cease to be. */

/* From now on it joins the chief in its own process, or else the one at this address. */
void member_enter_chief(struct member *member);
void member_leave_chief(struct member *member, const struct address *chief);
/* Takes the text for Join.folder, which may be NULL. */
void member_report_folder(struct member *member, char *report);
bool member_is_alone(const struct member *member); /* It has no chief, and is neither busy nor leaving. */
/* The last chief and heir that it knows, for a Referral. */
void member_refer(const struct member *member, struct address *chief, struct address *heir);
const struct address *member_listening(const struct member *member);
/* Where the peer on a dialled link can reach it. An empty host is the peer's own. */
struct address member_address_on(const struct member *member, link_id link);
const struct joined_job *member_job(const struct member *member);
const char *member_bequest(const struct member *member); /* Job.bequest from the last chief; or empty. */
