/* net.c: a net as its owner sees it: its creation and end, its tick, and its outbox. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/host.h"
#include "common/log.h"
#include "common/net/internal.h"
#include "common/util.h"

static void report_undialled(struct net *net)
{
    /* Counted first, since a handler may dial and fail again. */
    for (size_t left = net->undialled_count; left > 0 && net->undialled_count > 0 && !net->destroyed;
         left--) {
        struct link_event event = {.kind = LINK_REFUSED,
                                   .callee = net->undialled[--net->undialled_count],
                                   .reason = "no memory for a connection; free some memory"};
        net->dialled.on_event(net->dialled.context, &event);
    }
}

static void on_tick(uv_timer_t *timer)
{
    struct net *net = timer->data;
    double now = monotonic_seconds();
    /* If this process was suspended, it could not hear its peers. That time does not count as their silence.
     */
    double absent = MAX_OF(now - net->ticked_at - net->tick_seconds - NET_TICK_SECONDS, 0);
    double elapsed = now - net->ticked_at - absent;
    net->ticked_at = now;
    links_tick(net, now, elapsed, absent);
    listener_tick(net->listener);
    dialers_tick(net, now);
    report_undialled(net);
    net->quiet_seconds += elapsed;
    net_doze_if_quiet(net, now);
}

static void outbox_on_send(void *net, link_id id, const Wire__Envelope *message, struct buffer *payload)
{
    struct link *link = link_find_open(net, id);
    net_wake(net);
    if (link) link_send(link, message, payload);
}

static bool outbox_on_has_room(void *net, link_id id)
{
    struct link *link = link_find_open(net, id);
    if (!link) return false;
    bool has_room = link_has_room(link);
    link->was_full |= !has_room;
    return has_room;
}

static void outbox_on_close(void *net, link_id id, const char *refusal)
{
    struct link *link = link_find_open(net, id);
    if (link) link_refuse(link, refusal ? refusal : "", "it was sent away");
}

static void outbox_on_reject(void *net, link_id id, const char *fault)
{
    struct link *link = link_find_open(net, id);
    if (link) link_reject(link, fault);
}

static void remember_undialled(struct net *net, uint64_t callee)
{
    if (net->undialled_count < MAX_MEMBERS) net->undialled[net->undialled_count++] = callee;
}

static void outbox_on_dial(void *context, Wire__Service service, const struct address *address,
                           struct link_load load)
{
    struct net *net = context;
    assert(net->dialled.on_event);
    struct address whole = *address;
    if (!*whole.host) copy_text(whole.host, sizeof whole.host, net->chief.host);
    if (!whole.port) whole.port = net->chief.port;
    struct error err;
    if (!dialer_start(net, service, &whole, 1 + net->bulk_connections, load, net->dialled, &err))
        remember_undialled(net, whole.identity);
}

static void outbox_on_hang_up(void *context, uint64_t callee)
{
    struct net *net = context;
    for (size_t i = net->undialled_count; i-- > 0;)
        if (net->undialled[i] == callee) net->undialled[i] = net->undialled[--net->undialled_count];
    dialers_hang_up(net, callee);
}

static bool outbox_on_is_near(void *net, const struct address *address)
{
    char name[ENDPOINT_BYTES];
    return net_finds_local_socket(net, address, name);
}

static struct keyring *load_keyring(const char *path, struct error *err)
{
    struct key key;
    struct keyring *keyring = key_load(&key, path, err) ? keyring_create(&key, err) : NULL;
    explicit_bzero(&key, sizeof key);
    return keyring;
}

struct net *net_create(uv_loop_t *loop, const struct cluster_settings *settings, struct error *err)
{
    struct keyring *keyring = *settings->key_file ? load_keyring(settings->key_file, err) : NULL;
    if (*settings->key_file && !keyring) return NULL;
    struct net *net = malloc(sizeof *net);
    struct link **links = calloc(MAX_LINKS, sizeof(struct link *));
    uint64_t *undialled = calloc(MAX_MEMBERS, sizeof *undialled);
    void *zmq = net && links && undialled ? zmq_ctx_new() : NULL;
    if (!zmq) {
        error_fail(err, "cannot start ZeroMQ: %s; raise the limits on memory and open files",
                   strerror(errno));
        keyring_destroy(keyring);
        free(undialled);
        free(links);
        free(net);
        return NULL;
    }
    int connections =
        settings->connections ? (int)settings->connections : MIN_OF((host_cpu_count() + 7) / 8, 4);
    assert(connections >= 1 && connections < MAX_CONNECTIONS);
    zmq_ctx_set(zmq, ZMQ_IO_THREADS, connections);
    zmq_ctx_set(zmq, ZMQ_MAX_SOCKETS, 16384);
    *net = (struct net){
        .loop = loop,
        .settings = settings,
        .zmq = zmq,
        .identity = net_random(),
        .keyed = *settings->key_file != 0,
        .connections = {.loop = loop, .keyring = keyring, .thread_count = (uint32_t)connections},
        .bulk_connections = (uint32_t)connections,
        .links = links,
        .undialled = undialled,
        .tick_seconds = NET_TICK_SECONDS,
        .ticked_at = monotonic_seconds(),
        .outbox = {net, outbox_on_send, outbox_on_has_room, outbox_on_close, outbox_on_reject, outbox_on_dial,
                   outbox_on_hang_up, outbox_on_is_near},
    };
    uv_idle_init(loop, &net->reaper);
    uv_timer_init(loop, &net->tick);
    net->reaper.data = net->tick.data = net;
    uv_timer_start(&net->tick, on_tick, 0, (uint64_t)(NET_TICK_SECONDS * 1000));
    return net;
}

static void free_net(uv_handle_t *reaper)
{
    struct net *net = reaper->data;
    trace_free(&net->trace);
    free(net->undialled);
    free(net->links);
    free(net);
}

/* Runs straight from the loop, so none of the net's functions is further up the stack. */
static void tear_down(uv_handle_t *tick)
{
    struct net *net = tick->data;
    for (size_t slot = 0; slot < net->link_slots; slot++)
        if (net->links[slot]) link_close(net->links[slot], "this end has closed");
    thread_pool_destroy(net->copy_threads);
    links_reap(&net->reaper);
    dialers_destroy(net);
    listener_destroy(net->listener);
    connection_context_finish(&net->connections);
    keyring_destroy(net->connections.keyring);
    net_remove_local_socket(net);
    /* No socket lingers, so this waits only for ZeroMQ's own threads. They release the unsent payloads. */
    while (zmq_ctx_term(net->zmq) != 0 && errno == EINTR) {
    }
    uv_close((uv_handle_t *)&net->reaper, free_net);
}

void net_destroy(struct net *net)
{
    if (!net) return;
    assert(!net->destroyed);
    net->destroyed = true;
    dialers_hang_up_all(net);
    http_destroy(net->http);
    uv_close((uv_handle_t *)&net->tick, tear_down);
}

void net_remove_local_socket(const struct net *net)
{
    if (*net->local_socket) unlink(local_socket_path(net->local_socket));
}

void net_pace_timer(struct net *net, uv_timer_t *timer)
{
    net->owners_tick = timer;
}

struct trace *net_trace(struct net *net)
{
    return &net->trace;
}

uint64_t net_identity(const struct net *net)
{
    return net->identity;
}

void net_host_name(const struct net *net, char name[MAX_HOST_BYTES])
{
    memset(name, 0, MAX_HOST_BYTES);
    if (*net->settings->host_name)
        copy_text(name, MAX_HOST_BYTES, net->settings->host_name);
    else
        gethostname(name, MAX_HOST_BYTES - 1);
}

bool net_route_host(struct net *net, link_id id, char host[MAX_HOST_BYTES])
{
    const struct link *link = link_find_open(net, id);
    return link && link->dialer && dialer_route_host(link->dialer, host);
}

struct traffic net_traffic(const struct net *net)
{
    return net->traffic;
}

void net_serve(struct net *net, Wire__Service service, struct link_handler handler)
{
    assert((unsigned)service < SERVICE_COUNT);
    net->services[service] = handler;
}

const struct outbox *net_outbox(struct net *net)
{
    return &net->outbox;
}

void net_route_dialled(struct net *net, const struct address *chief, struct link_handler handler)
{
    net->chief = *chief;
    net->dialled = handler;
}
