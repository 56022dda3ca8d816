#include "common/member/member.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/member/chief_link.h"
#include "common/net/endpoint.h"
#include "common/net/http.h"
#include "common/net/trace.h"
#include "common/status_channel.h"
#include "common/util.h"

/* The one slow step that may be under way. While it runs, its thread has this struct to itself. */
struct slow_step {
    struct work work;
    struct member *member;
    struct joined_job job; /* A copy, since the next chief may name other engines meanwhile. */
    const Wire__Dataset *data;
    bool succeeded;
    struct error error;
};

struct member {
    struct member_protocol protocol;
    struct member_role role;
    struct member_owner owner;
    const struct cluster_settings *settings;
    struct net *net;
    struct chief_link chief_link;
    struct thread_pool *pool; /* NULL once the member is being destroyed. */
    struct slow_step slow;
    bool started;
    uv_timer_t tick;

    char name[MAX_NAME_BYTES], host_name[MAX_HOST_BYTES];
    char *own_paths;                      /* JSON; see Join in wire.proto. */
    char *folder_report;                  /* Likewise. May be NULL. */
    char *bequest;                        /* The last chief's; see Job there. May be NULL. */
    struct address listening, own, chief; /* `own` is as others are told it. */
    bool chief_is_here;                   /* It was last reached by loopback. */
    Wire__Address own_message;
    char chief_text[OPTION_TEXT_BYTES];
    bool advertises_route; /* Its host is whichever address leads to the chief. */
    bool takes_ipv6;
};

static void flush_trace(struct member *member)
{
    if (member->protocol.phase < MEMBER_LEAVING)
        trace_flush(net_trace(member->net), net_outbox(member->net), member->protocol.link.id, member->name);
}

void member_fail(struct member *member, const struct error *err)
{
    flush_trace(member);
    member_protocol_fail(&member->protocol, err, monotonic_seconds());
}

void member_fail_job(struct member *member, const struct error *err)
{
    flush_trace(member);
    member_protocol_fail_job(&member->protocol, err, monotonic_seconds());
}

struct buffer *member_final_file(const struct member *member)
{
    const struct final_file *file = &member->protocol.final_file;
    return final_file_is_whole(file) ? file->content : NULL;
}

void member_leave(struct member *member)
{
    flush_trace(member);
    member_protocol_leave(&member->protocol, monotonic_seconds());
}

static void run_describe_data(struct work *work)
{
    struct slow_step *slow = (struct slow_step *)work;
    const struct member_role *role = &slow->member->role;
    slow->data = role->describe_data(role->context, &slow->job, &slow->error);
    slow->succeeded = slow->data != NULL;
}

static void run_prepare(struct work *work)
{
    struct slow_step *slow = (struct slow_step *)work;
    const struct member_role *role = &slow->member->role;
    slow->succeeded = !role->prepare || role->prepare(role->context, &slow->job, &slow->error);
}

static void after_slow_step(struct work *work)
{
    struct slow_step *slow = (struct slow_step *)work;
    struct member *member = slow->member;
    if (!member->pool || member->protocol.phase >= MEMBER_LEAVING) return;
    if (slow->succeeded && !slow->data) {
        slow->succeeded = member->role.start(member->role.context, &slow->job, &slow->error);
        member->started |= slow->succeeded;
    }
    if (!slow->succeeded)
        member_fail(member, &slow->error);
    else if (slow->data)
        member_protocol_on_data(&member->protocol, slow->data);
    else
        member_protocol_on_prepared(&member->protocol);
}

static void begin_slow_step(struct member *member, void (*run)(struct work *), const struct joined_job *job)
{
    member->slow =
        (struct slow_step){.work = {.run = run, .done = after_slow_step}, .member = member, .job = *job};
    thread_pool_submit(member->pool, &member->slow.work);
}

static void describe_data(void *context, const struct joined_job *job)
{
    begin_slow_step(context, run_describe_data, job);
}

static void prepare(void *context, const struct joined_job *job)
{
    begin_slow_step(context, run_prepare, job);
}

struct address member_address_on(const struct member *member, link_id link)
{
    struct address address = member->own;
    if (member->advertises_route && !net_route_host(member->net, link, address.host)) *address.host = '\0';
    return address;
}

static bool introduce(void *context, link_id link, Wire__Join *join, struct error *err)
{
    struct member *member = context;
    member->own = member_address_on(member, link);
    if (member->advertises_route && !member->takes_ipv6 && strchr(member->own.host, ':'))
        return error_usage(
            err, "the chief is reached by IPv6, but --listen takes only IPv4; give --listen [::]:%u",
            member->own.port);
    net_host_name(member->net, member->host_name);
    member->own_message = address_to_wire(&member->own);
    if (member->protocol.config.inside_chief) { /* Each member knows the chief by an address of its own. */
        member->own_message.host = "";
        member->own_message.port = 0;
    }
    join->name = member->name;
    join->address = &member->own_message;
    join->host_name = member->host_name;
    if (member->own_paths) join->paths = member->own_paths;
    if (member->folder_report && !member->protocol.config.inside_chief) join->folder = member->folder_report;
    return true;
}

static void tell_role(void *context, const struct link_event *event)
{
    const struct member *member = context;
    member->role.on_chief(member->role.context, event);
}

static void tell_of_failure(void *context, const struct error *failure)
{
    const struct member *member = context;
    member->owner.on_failure(member->owner.context, failure);
}

static void tell_of_end(void *context, enum member_end how)
{
    const struct member *member = context;
    if (member->owner.on_gone) member->owner.on_gone(member->owner.context, how);
}

static void note_chief(struct member *member, link_id link)
{
    char route[MAX_HOST_BYTES];
    member->chief = member->chief_link.finder.chief->address;
    member->chief_is_here = !net_route_host(member->net, link, route);
    address_format(&member->chief, member->chief_text, sizeof member->chief_text);
}

static void note_job(struct member *member, const Wire__Job *job)
{
    trace_choose_steps(net_trace(member->net), job->first_traced_step, job->last_traced_step);
    if (member->protocol.config.inside_chief) return;
    free(member->bequest);
    member->bequest = strdup(job->bequest);
}

static void on_link(void *context, const struct link_event *event)
{
    struct member *member = context;
    if (event_is(event, WIRE__ENVELOPE__BODY_JOB)) note_job(member, event->message->job);
    if (event->kind == LINK_UP) note_chief(member, event->link);
    if (event_is(event, WIRE__ENVELOPE__BODY_END)) flush_trace(member);
    member_protocol_on_link(&member->protocol, event, monotonic_seconds());
}

static void on_tick(uv_timer_t *timer)
{
    struct member *member = timer->data;
    flush_trace(member);
    if (member->started && member->role.on_tick && member->protocol.phase < MEMBER_LEAVING)
        member->role.on_tick(member->role.context);
    if (member->role.brings_job && member->protocol.said_waiting)
        status_channel_send(STATUS_AWAITS_CHIEF, "");
    member_protocol_on_tick(&member->protocol, monotonic_seconds());
}

static void process_name(const struct cluster_settings *settings, const char *role, char name[MAX_NAME_BYTES])
{
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    snprintf(name, MAX_NAME_BYTES, "%s@%s/%d", role, host, (int)getpid());
    if (*settings->name) copy_text(name, MAX_NAME_BYTES, settings->name);
}

static bool choose_advertised(struct member *member, struct error *err)
{
    struct address *own = &member->own;
    struct endpoint endpoint = {0};
    *own = member->listening;
    member->advertises_route =
        endpoint_resolve(&endpoint, own, 0, &(struct error){0}) && endpoint_is_wildcard(&endpoint);
    member->takes_ipv6 = endpoint.socket.ss_family == AF_INET6;
    struct address advertised = {.port = own->port};
    if (!address_parse(&advertised, member->settings->advertise, "advertise", err)) return false;
    own->port = advertised.port;
    if (*advertised.host) {
        copy_text(own->host, sizeof own->host, advertised.host);
        member->advertises_route = false;
    }
    return true;
}

static bool listen_for_callers(struct member *member, bool is_chief, struct error *err)
{
    struct address *listening = &member->listening;
    struct endpoint endpoint;
    bool chief_is_here = is_chief || (endpoint_resolve(&endpoint, &member->chief, 0, &(struct error){0}) &&
                                      endpoint_is_loopback(&endpoint));
    bool stays_here = chief_is_here && !net_may_leave_host(member->net);
    copy_text(listening->host, sizeof listening->host, stays_here ? "127.0.0.1" : address_wildcard());
    listening->port = is_chief ? DEFAULT_CHIEF_PORT : 0;
    if (!address_parse(listening, member->settings->listen, "listen", err) ||
        !net_listen(member->net, listening, err))
        return false;

    char shown[ADDRESS_TEXT_BYTES];
    address_format(listening, shown, sizeof shown);
    if (!is_chief) /* The chief logs its address itself, once it has its folder. */
        log_line(net_may_leave_host(member->net) && !chief_is_here ? LOG_INFO : LOG_DETAIL, "listening on %s",
                 shown);
    return choose_advertised(member, err);
}

/* Where the chief's own shard finds the chief, and other servers on its host. */
static struct address own_chief(const struct member *member)
{
    struct address address = member->listening;
    if (strcmp(address.host, "::") == 0 || strcmp(address.host, "0.0.0.0") == 0)
        strcpy(address.host, "127.0.0.1");
    return address;
}

void member_enter_chief(struct member *member)
{
    member->protocol.config.inside_chief = true;
    member->chief = own_chief(member);
    finder_redirect(&member->chief_link.finder, &member->chief, true);
}

void member_leave_chief(struct member *member, const struct address *chief)
{
    if (!*member->settings->join) process_name(member->settings, "server", member->name);
    member->chief = *chief;
    member->chief_is_here = false;
    address_format(chief, member->chief_text, sizeof member->chief_text);
    member->protocol.config.inside_chief = false;
    member->protocol.alone_since = monotonic_seconds();
    finder_redirect(&member->chief_link.finder, chief, false);
}

void member_report_folder(struct member *member, char *report)
{
    free(member->folder_report);
    member->folder_report = report;
}

void member_refer(const struct member *member, struct address *chief, struct address *heir)
{
    const struct chief_finder *finder = &member->chief_link.finder;
    *chief = finder->chief ? finder->chief->address : (struct address){0};
    *heir = finder->heir ? finder->heir->address : (struct address){0};
    if (!member->chief_is_here) return;
    if (strcmp(heir->host, chief->host) == 0) *heir->host = '\0';
    *chief->host = '\0';
}

bool member_is_alone(const struct member *member)
{
    return member->protocol.phase == MEMBER_ALONE && !member->protocol.busy;
}

bool member_is_at_work(const struct member *member)
{
    return member_protocol_is_at_work(&member->protocol);
}

bool member_is_preparing(const struct member *member)
{
    return member->protocol.busy;
}

static bool is_ready(void *context)
{
    const struct member *member = context;
    return member->owner.is_ready ? member->owner.is_ready(member->owner.context) : member_is_at_work(member);
}

static void write_metrics(void *context, FILE *out)
{
    const struct member *member = context;
    if (member->owner.write_metrics) member->owner.write_metrics(member->owner.context, out);
}

static struct member *allocate(uv_loop_t *loop, const struct member_role *role, struct member_owner owner,
                               struct error *err)
{
    struct thread_pool *pool = thread_pool_create(loop, 1, err);
    struct member *member = pool ? calloc(1, sizeof *member) : NULL;
    if (!member) {
        if (pool) error_fail(err, "no memory to start; free some memory");
        thread_pool_destroy(pool);
        return NULL;
    }
    member->role = *role;
    member->owner = owner;
    member->pool = pool;
    uv_timer_init(loop, &member->tick);
    member->tick.data = member;
    return member;
}

static bool dial_chief(struct member *member, struct error *err)
{
    address_format(&member->chief, member->chief_text, sizeof member->chief_text);
    if (member->chief_link.finder.given > 1)
        copy_text(member->chief_text, sizeof member->chief_text, member->settings->join);
    const struct member_protocol_config config = {
        .role = member->role.role,
        .brings_job = member->role.brings_job,
        .fetch = member->role.fetch,
        .chief = member->chief_text,
        .give_up_seconds = member->settings->give_up_seconds,
        .io = {.out = net_outbox(member->net),
               .context = member,
               .introduce = introduce,
               .describe_data = member->role.describe_data ? describe_data : NULL,
               .prepare = prepare,
               .on_chief = tell_role,
               .on_failure = tell_of_failure,
               .gone = tell_of_end}};
    member_protocol_init(&member->protocol, &config, monotonic_seconds());
    uv_timer_start(&member->tick, on_tick, 0, (uint64_t)(NET_TICK_SECONDS * 1000));
    if (member->role.role == WIRE__ROLE__ROLE_WORKER) net_pace_timer(member->net, &member->tick);
    return chief_link_open(&member->chief_link, member->net, WIRE__SERVICE__SERVICE_COORDINATOR,
                           member->role.role, (struct link_handler){on_link, member}, err);
}

static bool open_net(struct member *member, uv_loop_t *loop, const struct settings *settings, bool is_chief,
                     struct error *err)
{
    member->own_paths = settings_data_paths(settings);
    if (!member->own_paths) return error_fail(err, "no memory to start; free some memory");
    member->net = net_create(loop, &settings->cluster, err);
    if (!member->net) return false;
    member->own.identity = net_identity(member->net);
    return (member->role.role == WIRE__ROLE__ROLE_WORKER || listen_for_callers(member, is_chief, err)) &&
           http_serve(member->net, settings->watch.http, (struct http_pages){member, is_ready, write_metrics},
                      err) &&
           dial_chief(member, err);
}

static struct member *give_up(struct member *member)
{
    if (member->net)
        net_remove_local_socket(member->net); /* The caller may exit before the loop's next turn. */
    member_destroy(member);
    return NULL;
}

struct member *member_create(uv_loop_t *loop, const struct settings *settings, const struct member_role *role,
                             struct member_owner owner, struct error *err)
{
    static const char *const role_names[] = {"worker", "server", "feeder"};
    if (!*settings->cluster.join) {
        error_usage(err, "a %s needs a chief; add --join HOST:PORT, the address of `belfry ps %s`",
                    role_names[role->role], role->brings_job ? "--dir FOLDER" : "JOB");
        return NULL;
    }
    struct member *member = allocate(loop, role, owner, err);
    if (!member) return NULL;
    member->settings = &settings->cluster;
    if (!chief_link_parse(&member->chief_link, settings->cluster.join, err)) return give_up(member);
    member->chief = member->chief_link.finder.candidates[0].address;
    process_name(member->settings, role_names[role->role], member->name);
    return open_net(member, loop, settings, false, err) ? member : give_up(member);
}

struct member *member_create_inside(uv_loop_t *loop, const struct settings *settings,
                                    const struct member_role *role, struct member_owner owner,
                                    struct error *err)
{
    struct member *member = allocate(loop, role, owner, err);
    if (!member) return NULL;
    member->settings = &settings->cluster;
    strcpy(member->name, "chief");
    if (!open_net(member, loop, settings, true, err)) return give_up(member);
    member_enter_chief(member);
    return member;
}

void member_finish_preparing(struct member *member)
{
    struct thread_pool *pool = member->pool;
    member->pool = NULL;
    thread_pool_destroy(pool);
}

static void free_member(uv_handle_t *tick)
{
    struct member *member = tick->data;
    member_protocol_free(&member->protocol);
    free(member->own_paths);
    free(member->folder_report);
    free(member->bequest);
    free(member);
}

void member_destroy(struct member *member)
{
    if (!member) return;
    member_finish_preparing(member);
    net_destroy(member->net);
    uv_close((uv_handle_t *)&member->tick, free_member);
}

struct net *member_net(struct member *member)
{
    return member->net;
}

const struct address *member_chief(const struct member *member)
{
    return &member->chief;
}

const struct address *member_listening(const struct member *member)
{
    return &member->listening;
}

const struct joined_job *member_job(const struct member *member)
{
    return &member->protocol.job;
}

const char *member_bequest(const struct member *member)
{
    return member->bequest ? member->bequest : "";
}
