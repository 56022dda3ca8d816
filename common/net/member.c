#include "common/net/member.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/net/endpoint.h"
#include "common/net/http.h"
#include "common/net/trace.h"
#include "common/process.h"
#include "common/util.h"

#define SAY_WAITING_AFTER_SECONDS 1.5
#define FAREWELL_SECONDS 0.5

struct member {
    struct work setup; /* Opens the data, then prepares. While it runs, it has the next three to itself. */
    const struct data_facts *facts;
    bool setup_succeeded;
    struct error setup_error;
    bool setting_up, started;

    const struct cluster_settings *settings; /* NULL inside the chief. */
    const struct data_settings *own_data;    /* Likewise. */
    struct member_role role;
    struct net *net;
    struct thread_pool *pool;
    char name[MAX_NAME_BYTES];
    struct address own, chief;
    char chief_text[ADDRESS_TEXT_BYTES];
    bool advertises_route; /* Its host is whichever address leads to the chief. */
    bool takes_ipv6;
    uv_timer_t tick;
    uv_signal_t signals[2];

    struct joined_job job;

    /* Of the present link. */
    link_id link;
    bool asked_for_facts, sent_facts, plan_confirmed, role_linked;
    double alone_since;
    bool said_waiting;

    bool leaving;
    int exit_status;
    double leave_by; /* 0 until the chief has been given notice. */
};

static void send_to_chief(struct member *member, const Wire__Envelope *message)
{
    outbox_send(net_outbox(member->net), member->link, message, NULL);
}

/* The chief answers Leave by closing the link; waiting for that lets the message get out. */
static void leave(struct member *member, int status, const char *failure)
{
    if (member->leaving) return;
    member->leaving = true;
    trace_flush(net_trace(member->net), net_outbox(member->net), member->link, member->name);
    member->exit_status = status;
    member->leave_by = monotonic_seconds() + FAREWELL_SECONDS;
    Wire__Leave farewell = WIRE__LEAVE__INIT;
    farewell.failure = (char *)failure;
    send_to_chief(member, ENVELOPE(LEAVE, leave, &farewell));
    if (member->settings ? !member->link : status != 0) process_exit(member->net, status);
}

void member_fail(struct member *member, const struct error *err)
{
    if (!member->leaving) leave(member, log_failure(err), err->message);
}

static void open_data(struct work *work)
{
    struct member *member = (struct member *)work;
    member->facts = member->role.open_data(member->role.context, &member->job, &member->setup_error);
    member->setup_succeeded = member->facts != NULL;
}

static void prepare(struct work *work)
{
    struct member *member = (struct member *)work;
    member->setup_succeeded =
        !member->role.prepare ||
        member->role.prepare(member->role.context, member->job.plan, &member->setup_error);
}

static void begin_setup(struct member *member, void (*run)(struct work *))
{
    member->setting_up = true;
    member->setup.run = run;
    thread_pool_submit(member->pool, &member->setup);
}

static void advance(struct member *member)
{
    if (member->setting_up || member->leaving) return;
    if (member->role.open_data && member->asked_for_facts && !member->sent_facts) {
        if (!member->facts) {
            begin_setup(member, open_data);
            return;
        }
        Wire__Facts facts = facts_to_wire(member->facts);
        facts.image_record = member->facts->image_record;
        send_to_chief(member, ENVELOPE(FACTS, facts, &facts));
        member->sent_facts = true;
    }
    /* The chief refuses a feeder whose data differ, and says how. */
    if (!member->plan_confirmed || member->role_linked ||
        (member->facts && !data_facts_equal(member->facts, &member->job.plan->facts)))
        return;
    const struct member_role *role = &member->role;
    if (role->needs_preparing ? role->needs_preparing(role->context, &member->job) : !member->started) {
        begin_setup(member, prepare);
        return;
    }
    member->role_linked = true;
    member->role.on_chief(member->role.context, &(struct link_event){.kind = LINK_UP, .link = member->link});
}

static void after_setup(struct work *work)
{
    struct member *member = (struct member *)work;
    member->setting_up = false;
    if (member->setup_succeeded && work->run == prepare)
        member->setup_succeeded = member->started =
            member->role.start(member->role.context, member->job.plan, &member->setup_error);
    if (!member->setup_succeeded) member_fail(member, &member->setup_error);
    advance(member);
}

static void on_job(struct member *member, const Wire__Job *job)
{
    struct error err;
    if (joined_job_take(&member->job, job, member->chief_text, &err)) {
        trace_choose_steps(net_trace(member->net), job->first_traced_step, job->last_traced_step);
        member->asked_for_facts = true;
        member->plan_confirmed |= *job->settled != '\0';
    } else {
        member_fail(member, &err);
    }
    advance(member);
}

static void on_message(struct member *member, const struct link_event *event)
{
    const Wire__Envelope *message = event->message;
    struct error err;
    if (message->body_case == WIRE__ENVELOPE__BODY_JOB) {
        on_job(member, message->job);
    } else if (message->body_case != WIRE__ENVELOPE__BODY_END) {
        if (member->role_linked) member->role.on_chief(member->role.context, event);
    } else if (*message->end->failure && member->settings) {
        error_fail(&err, "the chief has ended the job: %s", message->end->failure);
        leave(member, log_failure(&err), "");
    } else {
        leave(member, 0, "");
    }
}

static void send_join(struct member *member)
{
    /* Empty means the chief's own host. */
    if (member->advertises_route && !net_route_host(member->net, member->link, member->own.host))
        *member->own.host = '\0';
    if (member->advertises_route && !member->takes_ipv6 && strchr(member->own.host, ':')) {
        struct error err;
        error_usage(&err, "the chief is reached by IPv6, but --listen takes only IPv4; give --listen [::]:%u",
                    member->own.port);
        member_fail(member, &err);
        return;
    }
    Wire__Address address = address_to_wire(&member->own);
    Wire__Join join = WIRE__JOIN__INIT;
    join.role = member->role.role;
    join.name = member->name;
    join.address = &address;
    char host_name[MAX_HOST_BYTES] = "";
    gethostname(host_name, sizeof host_name - 1);
    join.host_name = host_name;
    if (member->own_data) {
        join.data = (char *)member->own_data->path;
        join.val = (char *)member->own_data->val;
    }
    if (member->job.plan) join.fingerprint = member->job.plan->facts.fingerprint;
    send_to_chief(member, ENVELOPE(JOIN, join, &join));
}

static void on_link(void *context, const struct link_event *event)
{
    struct member *member = context;
    struct error err;
    if (event->kind == LINK_DOWN && member->leave_by > 0 && member->settings)
        process_exit(member->net, member->exit_status);
    if (member->leaving) return;
    switch (event->kind) {
    case LINK_UP:
        if (member->said_waiting) log_info("reached the chief at %s", member->chief_text);
        member->link = event->link;
        member->said_waiting = false;
        send_join(member);
        break;
    case LINK_MESSAGE: on_message(member, event); break;
    case LINK_ROOM:
        if (member->role_linked) member->role.on_chief(member->role.context, event);
        break;
    case LINK_DOWN:
        if (member->role_linked) member->role.on_chief(member->role.context, event);
        member->link = 0;
        member->asked_for_facts = member->sent_facts = member->plan_confirmed = member->role_linked = false;
        member->alone_since = monotonic_seconds();
        break;
    case LINK_REFUSED:
        member->link = 0;
        error_fail(&err, "%s", event->reason);
        member_fail(member, &err);
        break;
    }
}

static void on_tick(uv_timer_t *timer)
{
    struct member *member = timer->data;
    double now = monotonic_seconds();
    if (!member->leaving)
        trace_flush(net_trace(member->net), net_outbox(member->net), member->link, member->name);
    if (!member->settings) return;
    if (member->leave_by > 0 && now >= member->leave_by) process_exit(member->net, member->exit_status);
    if (member->leaving) return;
    if (member->started && member->role.on_tick) member->role.on_tick(member->role.context);
    if (member->link) return;
    double limit = member->settings->give_up_seconds;
    if (limit > 0 && now - member->alone_since > limit) {
        struct error err;
        error_fail(
            &err, "no chief has answered at %s for %g s; start it, correct --join or raise --give-up-seconds",
            member->chief_text, limit);
        member_fail(member, &err);
    } else if (!member->said_waiting && now - member->alone_since > SAY_WAITING_AFTER_SECONDS) {
        member->said_waiting = true;
        if (limit > 0)
            log_info("waiting for the chief at %s, for up to %g s", member->chief_text, limit);
        else
            log_info("waiting for the chief at %s", member->chief_text);
    }
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct member *member = handle->data;
    /* Schedulers may send SIGTERM twice; a second Ctrl-C means now. */
    if (member->exit_status && number == SIGTERM) return;
    if (member->role.role != WIRE__ROLE__ROLE_SHARD || !member->role_linked || member->exit_status) {
        leave(member, 128 + number, "");
        return;
    }
    /* A shard's state would be lost with it, so it serves on until the chief has it and closes the link. */
    member->exit_status = 128 + number;
    member->leave_by = INFINITY;
    Wire__Leave notice = WIRE__LEAVE__INIT;
    notice.after_checkpoint = true;
    send_to_chief(member, ENVELOPE(LEAVE, leave, &notice));
}

static void process_name(const struct cluster_settings *settings, const char *role, char name[MAX_NAME_BYTES])
{
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    snprintf(name, MAX_NAME_BYTES, "%s@%s/%d", role, host, (int)getpid());
    if (*settings->name) copy_text(name, MAX_NAME_BYTES, settings->name);
}

static bool listen_for_workers(struct member *member, struct error *err)
{
    const struct cluster_settings *settings = member->settings;
    struct address *own = &member->own;
    struct endpoint endpoint;
    struct error unresolved;
    bool chief_is_here =
        endpoint_resolve(&endpoint, &member->chief, 0, &unresolved) && endpoint_is_loopback(&endpoint);
    bool stays_here = chief_is_here && !net_may_leave_host(member->net);
    copy_text(own->host, sizeof own->host, stays_here ? "127.0.0.1" : address_wildcard());
    if (!address_parse(own, settings->listen, "listen", err) || !net_listen(member->net, own, err))
        return false;

    member->advertises_route =
        endpoint_resolve(&endpoint, own, 0, &unresolved) && endpoint_is_wildcard(&endpoint);
    member->takes_ipv6 = endpoint.socket.ss_family == AF_INET6;
    struct address advertised = {.port = own->port};
    if (!address_parse(&advertised, settings->advertise, "advertise", err)) return false;
    own->port = advertised.port;
    if (*advertised.host) {
        copy_text(own->host, sizeof own->host, advertised.host);
        member->advertises_route = false;
    }
    return true;
}

static bool is_at_work(void *member)
{
    return ((struct member *)member)->role_linked;
}

static struct member *allocate(const struct member_role *role, struct error *err)
{
    struct thread_pool *pool = thread_pool_create(uv_default_loop(), 1, err);
    struct member *member = pool ? calloc(1, sizeof *member) : NULL;
    if (pool && !member) error_fail(err, "no memory to start; free some memory");
    if (!member) return NULL;
    member->setup.done = after_setup;
    member->role = *role;
    member->pool = pool;
    return member;
}

static bool dial_chief(struct member *member, struct error *err)
{
    address_format(&member->chief, member->chief_text, sizeof member->chief_text);
    member->alone_since = monotonic_seconds();
    uv_timer_init(uv_default_loop(), &member->tick);
    member->tick.data = member;
    uv_timer_start(&member->tick, on_tick, 0, (uint64_t)(NET_TICK_SECONDS * 1000));
    return net_dial(member->net, WIRE__SERVICE__SERVICE_COORDINATOR, &member->chief,
                    member->role.role == WIRE__ROLE__ROLE_SHARD, (struct link_handler){on_link, member}, err);
}

struct member *member_create(const struct settings *all_settings, const struct member_role *role,
                             struct error *err)
{
    const struct cluster_settings *settings = &all_settings->cluster;
    static const char *const role_names[] = {"worker", "server", "feeder"};
    struct address chief = {.host = "127.0.0.1", .port = DEFAULT_CHIEF_PORT};
    if (!*settings->join) {
        error_usage(err, "a %s needs a chief; add --join HOST:PORT, the address of `belfry ps JOB`",
                    role_names[role->role]);
        return NULL;
    }
    if (!address_parse(&chief, settings->join, "join", err)) return NULL;
    process_prepare();
    struct net *net = net_create(uv_default_loop(), settings, err);
    struct member *member = net ? allocate(role, err) : NULL;
    if (!member) return NULL;
    member->settings = settings;
    member->own_data = &all_settings->job.data;
    member->net = net;
    member->chief = chief;
    member->own.identity = net_identity(net);
    process_name(settings, role_names[role->role], member->name);
    watch_stop_signals(member->signals, on_signal, member);
    if ((role->role != WIRE__ROLE__ROLE_WORKER && !listen_for_workers(member, err)) ||
        !http_serve(net, all_settings->watch.http, (struct http_pages){member, is_at_work, NULL}, err) ||
        !dial_chief(member, err))
        process_exit(net, log_failure(err));
    return member;
}

struct member *member_create_inside(struct net *net, const struct address *own,
                                    const struct member_role *role, struct error *err)
{
    struct member *member = allocate(role, err);
    if (!member) return NULL;
    member->net = net;
    member->chief = *own;
    member->own = (struct address){.identity = own->identity, .local_socket = own->local_socket};
    strcpy(member->name, "chief");
    if (!dial_chief(member, err)) process_exit(net, log_failure(err));
    return member;
}

struct net *member_net(struct member *member)
{
    return member->net;
}

const struct address *member_chief(const struct member *member)
{
    return &member->chief;
}
