/* dialer.c: keeps a link to one peer up, by calling it again whenever the link breaks.
 *
 * A try finds the peer (this same net, a local socket, or a name to look up on a thread), opens a socket for
 * each connection, and sends Hello on each. The link opens with the listener's first Ping. ZeroMQ's own
 * reconnection is turned off, because it would lose messages unnoticed: each try has new sockets, and makes
 * a new link. At any time a dialer has a link, or a lookup under way, or waits for its next try. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/net/internal.h"
#include "common/util.h"

enum {
    LOOKUP_THREADS = 4,
    NEVER_MS = 24 * 60 * 60 * 1000,
    FAILED_CHECKS_TO_GIVE_UP = 4, /* A check also fails if the peer dies in the middle of it. */
};

#define COMPLAIN_AFTER_SECONDS 3.0

/* The caller's end of one of the link's connections. */
struct line {
    struct link *link;
    struct socket *socket;
    struct connection *connection;
    bool admitted; /* The listener has passed the check of its user, or needs none. */
};

struct dialer {
    struct work lookup;
    struct net *net;
    struct dialer *next;
    Wire__Service service;
    struct address address;
    char shown[ADDRESS_TEXT_BYTES]; /* The address, for messages. */
    struct link_handler handler;
    uint32_t connection_count;
    struct link_load load;
    bool hung_up, complained, logged;
    bool lacked_descriptors; /* In the last try. */

    struct link *link;
    struct line lines[MAX_CONNECTIONS];
    double next_try_at, failing_since;
    unsigned failures, failed_handshakes, unknown_peers;
    bool connected, shook_hands; /* In this try. */

    /* The lookup's thread has these to itself while `looking_up`. */
    bool looking_up, found;
    struct endpoint endpoint;
    struct endpoint preferred; /* The name's first address, which is IPv4 if it has any. */
    enum greeting greeting;
    struct error lookup_error;
};

static void hang_up(struct dialer *dialer)
{
    dialer->hung_up = true;
    if (!dialer->link) return;
    dialer->link->announced = false;
    link_close(dialer->link, "hung up");
}

void dialer_refused(struct dialer *dialer, const char *refusal)
{
    char reason[1024];
    snprintf(reason, sizeof reason, "refused by %s: %s", dialer->shown, refusal);
    if (dialer->net->destroyed) return;
    dialer->hung_up = true;
    struct link_event event = {.kind = LINK_REFUSED, .callee = dialer->address.identity, .reason = reason};
    dialer->handler.on_event(dialer->handler.context, &event);
}

/* Anyone at the address can claim trouble with keys. So that ends only a member whose key has never worked.
 */
static void on_key_trouble(struct dialer *dialer, const char *trouble)
{
    struct net *net = dialer->net;
    if (!net->keyed || !net->has_reached_chief || dialer->address.identity) {
        dialer_refused(dialer, trouble);
    } else if (!net->warned_of_impostor) {
        net->warned_of_impostor = true;
        log_warning("still waiting for the chief, since another process answers at %s: %s", dialer->shown,
                    trouble);
    }
}

bool dialer_route_host(const struct dialer *dialer, char host[MAX_HOST_BYTES])
{
    const struct endpoint *reached = &dialer->endpoint, *preferred = &dialer->preferred;
    if (!reached->length || endpoint_is_loopback(reached)) return false;
    /* Prefer IPv4 even if IPv6 happened to connect first, since the peers that will be given this address may
     * lack IPv6. */
    if (preferred->socket.ss_family != reached->socket.ss_family && !endpoint_is_loopback(preferred) &&
        endpoint_route_source(preferred, host))
        return true;
    return endpoint_route_source(reached, host);
}

static void try_later(struct dialer *dialer)
{
    double now = monotonic_seconds();
    if (dialer->failures++ == 0) dialer->failing_since = now;
    dialer->next_try_at = now + (dialer->failures < 20 ? 0 : 0.25);

    /* Only the chief is dialled without an identity. Its callers report that wait themselves, so we speak of
     * it only if its name does not resolve. */
    bool unresolved = dialer->lookup_error.code != ERROR_NONE;
    if (dialer->complained || dialer->lacked_descriptors || dialer->hung_up ||
        dialer->service == WIRE__SERVICE__SERVICE_COMMANDS || (!dialer->address.identity && !unresolved) ||
        now - dialer->failing_since < COMPLAIN_AFTER_SECONDS)
        return;
    dialer->complained = true;
    if (unresolved && !dialer->net->lookup_threads)
        log_warning("%s", dialer->lookup_error.message);
    else if (unresolved)
        log_warning("%s; still trying, in case that host is yet to start", dialer->lookup_error.message);
    else
        log_warning("waiting for the %s at %s; if it is running, open that port or give it --advertise",
                    dialer->service == WIRE__SERVICE__SERVICE_FEEDER ? "feeder" : "server", dialer->shown);
}

void dialer_release(struct dialer *dialer, struct link *link)
{
    for (uint32_t i = 0; i < link->connection_count; i++) {
        connection_destroy(dialer->lines[i].connection);
        socket_close(dialer->lines[i].socket);
        dialer->lines[i] = (struct line){0};
    }
    assert(dialer->link == link);
    dialer->link = NULL;
    if (link->announced) {
        dialer->net->has_reached_chief |= !dialer->address.identity;
        dialer->failures = dialer->unknown_peers = 0;
        dialer->complained = false;
    }
    dialer->failed_handshakes =
        dialer->connected && !dialer->shook_hands && !link->announced ? dialer->failed_handshakes + 1 : 0;
    try_later(dialer);
}

/* Without a key, any user could be listening on the port. So its owner is checked before the first message
 * from it is acted on, when we have sent it nothing but Hello. */
static void check_user(struct line *line, int descriptor)
{
    struct dialer *dialer = line->link->dialer;
    struct peer peer = peer_identify(descriptor, endpoint_port(&dialer->endpoint));
    /* A net that does not listen (a worker or a command) may call another host: it serves no data, and the
     * user has named that host. */
    line->admitted = peer.kind == PEER_SAME_USER || (peer.kind == PEER_OTHER_HOST && !dialer->net->listener);
    if (line->admitted) return;
    link_close(line->link, "it is not this user's");
    if (peer.kind == PEER_OTHER_USER)
        dialer_refused(dialer, "it belongs to another user; if you mean to work with it, " HOW_TO_ADMIT);
    else if (peer.kind == PEER_OTHER_HOST)
        dialer_refused(dialer, "it is on another host; " HOW_TO_ADMIT);
    else if (++dialer->unknown_peers >= FAILED_CHECKS_TO_GIVE_UP)
        dialer_refused(dialer, "this system does not tell which user it belongs to; " HOW_TO_ADMIT);
}

static void read_message(void *context, struct socket *socket)
{
    struct line *line = context;
    struct received received = socket_receive(socket, false);
    if (!line->admitted && line->link->state != LINK_CLOSING) check_user(line, received.descriptor);
    if (line->link->state != LINK_CLOSING) connection_receive(line->connection, &received.frames);
    frames_clear(&received.frames);
}

static void on_message(void *context, const Wire__Envelope *message, struct buffer *payload)
{
    const struct line *line = context;
    if (line->link->state == LINK_OPENING && message->body_case == WIRE__ENVELOPE__BODY_CHALLENGE)
        connection_send(line->connection, ENVELOPE(CHALLENGE, challenge, message->challenge));
    else
        link_receive(line->link, message, payload);
}

static void on_fault(void *context, enum connection_fault fault)
{
    struct link *link = ((struct line *)context)->link;
    link_fault(link, fault, link->dialer->shown);
}

static void on_socket_event(void *context, int event, int value)
{
    (void)value;
    struct link *link = ((struct line *)context)->link;
    struct dialer *dialer = link->dialer;
    if (event != ZMQ_EVENT_HANDSHAKE_SUCCEEDED) link_close(link, "its connection closed");
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH && !dialer->hung_up)
        on_key_trouble(dialer, "it holds another key; give every process the same --key FILE");
    /* DISCONNECTED implies that the connection had been made. */
    dialer->connected |= event == ZMQ_EVENT_DISCONNECTED;
    dialer->shook_hands |= event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
}

static bool give_password(struct socket *socket, const struct keyring *keyring)
{
    void *dealer = socket_handle(socket);
    return zmq_setsockopt(dealer, ZMQ_PLAIN_USERNAME, "belfry", strlen("belfry")) == 0 &&
           zmq_setsockopt(dealer, ZMQ_PLAIN_PASSWORD, keyring->password, PASSWORD_BYTES) == 0;
}

static bool open_line(struct link *link, Wire__Hello hello, const char *endpoint)
{
    struct net *net = link->net;
    bool is_tcp = has_prefix(endpoint, "tcp:"); /* A local socket lies in this user's private folder. */
    bool is_sealed = is_tcp && net->keyed;
    struct line *line = &link->dialer->lines[hello.connection];
    struct socket *socket = socket_open(net->zmq, net->loop, ZMQ_DEALER, read_message, line);
    *line = (struct line){.socket = socket, .link = link, .admitted = !is_tcp || net_may_leave_host(net)};
    int events = ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                 ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    if (!socket || !socket_watch(socket, net->zmq, events, on_socket_event)) return false;
    net_tune_socket(net, socket, is_sealed ? SEALED_FRAME_BYTES : MAX_FRAME_TO_DIALER);
    socket_set(socket, ZMQ_RECONNECT_IVL, NEVER_MS);
    socket_set(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (is_sealed && !give_password(socket, net->connections.keyring)) return false;
    line->connection = link->connections[hello.connection] =
        connection_create(&(struct connection_config){.context = &net->connections,
                                                      .socket = socket,
                                                      .is_tcp = is_tcp,
                                                      .owner = {on_message, on_fault, line}});
    if (!line->connection || zmq_connect(socket_handle(socket), endpoint) != 0) return false;
    connection_call(line->connection, ENVELOPE(HELLO, hello, &hello));
    return true;
}

static bool has_descriptors(struct dialer *dialer)
{
    dialer->lacked_descriptors = descriptors_are_short();
    if (dialer->lacked_descriptors) net_warn_of_descriptors(dialer->net);
    return !dialer->lacked_descriptors;
}

/* Only a server's answer will tell whether it is the chief. */
static const char *purpose_of(const struct dialer *dialer)
{
    if (!dialer->address.identity) return "looking for a chief";
    return dialer->service == WIRE__SERVICE__SERVICE_FEEDER ? "dialling the feeder" : "dialling the server";
}

/* Once for each dialer. Within one host it is only a detail. */
static void log_call(struct dialer *dialer, const char *endpoint)
{
    if (dialer->logged || dialer->service == WIRE__SERVICE__SERVICE_COMMANDS ||
        strcmp(endpoint, OWN_ENDPOINT) == 0)
        return;
    dialer->logged = true;
    bool is_tcp = has_prefix(endpoint, "tcp:");
    const char *way = dialer->net->keyed ? "by TCP, encrypted" : "by TCP, not encrypted";
    log_line(is_tcp && !endpoint_is_loopback(&dialer->endpoint) ? LOG_INFO : LOG_DETAIL, "%s at %s, %s",
             purpose_of(dialer), dialer->shown, is_tcp ? way : "by a local socket");
}

static void connect_link(struct dialer *dialer, const char *endpoint)
{
    assert(!dialer->link && !dialer->looking_up);
    log_call(dialer, endpoint);
    struct link *link = link_create(dialer->net, dialer->handler, dialer->connection_count);
    if (!link) {
        try_later(dialer);
        return;
    }
    dialer->link = link;
    dialer->connected = dialer->shook_hands = false;
    link->dialer = dialer;
    link->callee = dialer->address.identity == dialer->net->identity ? 0 : dialer->address.identity;
    link->token = net_random();
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.token = link->token;
    hello.connections = link->connection_count;
    hello.service = dialer->service;
    hello.callee = dialer->address.identity;
    bool has_load = dialer->load.to_callee || dialer->load.to_caller;
    if (has_load && has_prefix(endpoint, "ipc:")) link->pools = pools_offer(&hello, dialer->load);
    for (; hello.connection < link->connection_count && link->state == LINK_OPENING; hello.connection++)
        if (!has_descriptors(dialer) || !open_line(link, hello, endpoint))
            link_close(link, "no socket could be opened");
}

static void look_up(struct work *work)
{
    struct dialer *dialer = (struct dialer *)work;
    if (dialer->net->destroyed) return;
    dialer->lookup_error.code = ERROR_NONE;
    /* Each failure moves on to the name's next address, except a failed handshake: that one is examined. */
    unsigned choice = dialer->failures - MIN_OF(dialer->failed_handshakes, dialer->failures);
    dialer->found = endpoint_resolve(&dialer->endpoint, &dialer->address, choice, &dialer->lookup_error);
    dialer->preferred = dialer->endpoint;
    struct error ignored;
    if (dialer->found && dialer->endpoint.socket.ss_family == AF_INET6)
        endpoint_resolve(&dialer->preferred, &dialer->address, 0, &ignored);
    dialer->greeting = dialer->found && dialer->failed_handshakes
                           ? endpoint_greeting(&dialer->endpoint, &dialer->net->destroyed)
                           : GREETING_NONE;
}

/* Why the handshakes fail, if keys are the cause; else NULL. A port forwarder with nobody behind it also
 * breaks off the handshake, but it sends no ZeroMQ greeting. */
static const char *key_trouble(struct dialer *dialer)
{
    bool keyed = dialer->net->keyed;
    if (dialer->greeting == GREETING_NONE) dialer->failed_handshakes = 0;
    if (dialer->greeting == GREETING_WITH_KEY && !keyed)
        return "it admits only holders of its key; add --key FILE";
    if (dialer->greeting == GREETING_WITHOUT_KEY && keyed)
        return "it runs without a key; give every process the same --key FILE";
    if (dialer->greeting == GREETING_OTHER)
        return "it uses its key in another way; run the same release of Belfry everywhere";
    return NULL;
}

static void after_lookup(struct work *work)
{
    struct dialer *dialer = (struct dialer *)work;
    dialer->looking_up = false;
    if (dialer->hung_up) return;
    const char *trouble = key_trouble(dialer);
    if (trouble) on_key_trouble(dialer, trouble);
    if (dialer->hung_up) return;
    if (dialer->found) {
        char endpoint[ENDPOINT_BYTES];
        endpoint_format(&dialer->endpoint, endpoint);
        connect_link(dialer, endpoint);
    } else {
        try_later(dialer);
    }
}

static void start_lookup(struct dialer *dialer)
{
    struct net *net = dialer->net;
    if (!net->lookup_threads)
        net->lookup_threads = thread_pool_create(net->loop, LOOKUP_THREADS, &dialer->lookup_error);
    if (!net->lookup_threads) {
        try_later(dialer);
        return;
    }
    dialer->looking_up = true;
    dialer->lookup = (struct work){.run = look_up, .done = after_lookup};
    thread_pool_submit(net->lookup_threads, &dialer->lookup);
}

static void try_now(struct dialer *dialer)
{
    const struct address *address = &dialer->address;
    char local[ENDPOINT_BYTES];
    if (!has_descriptors(dialer)) {
        try_later(dialer);
    } else if (address->identity == dialer->net->identity) {
        connect_link(dialer, OWN_ENDPOINT);
    } else if (net_finds_local_socket(dialer->net, address, local)) {
        connect_link(dialer, local);
    } else {
        start_lookup(dialer);
    }
}

bool dialer_start(struct net *net, Wire__Service service, const struct address *address,
                  uint32_t connection_count, struct link_load load, struct link_handler handler,
                  struct error *err)
{
    assert(!net->destroyed);
    struct dialer *dialer = malloc(sizeof *dialer);
    if (!dialer) return error_fail(err, "no memory for a connection; free some memory");
    *dialer = (struct dialer){.net = net,
                              .next = net->dialers,
                              .service = service,
                              .address = *address,
                              .handler = handler,
                              .connection_count = connection_count,
                              .load = load};
    address_format(address, dialer->shown, sizeof dialer->shown);
    net->dialers = dialer;
    net_wake(net);
    try_now(dialer);
    return true;
}

/* No shared memory: it keeps every page once used, and the only payloads here are rare checkpoints. */
bool net_dial(struct net *net, Wire__Service service, const struct address *address, bool bulk,
              struct link_handler handler, struct error *err)
{
    return dialer_start(net, service, address, bulk ? 1 + net->bulk_connections : 1, (struct link_load){0},
                        handler, err);
}

void dialers_tick(struct net *net, double now)
{
    for (struct dialer **place = &net->dialers; *place;) {
        struct dialer *dialer = *place;
        bool idle = !dialer->link && !dialer->looking_up;
        if (idle && dialer->hung_up) {
            *place = dialer->next;
            free(dialer);
            continue;
        }
        if (idle && now >= dialer->next_try_at) try_now(dialer);
        place = &dialer->next;
    }
}

bool dialers_are_linked(const struct net *net)
{
    for (const struct dialer *dialer = net->dialers; dialer; dialer = dialer->next)
        if (!dialer->link) return false;
    return net->dialers != NULL;
}

void dialers_hang_up(struct net *net, uint64_t callee)
{
    for (struct dialer *dialer = net->dialers; dialer; dialer = dialer->next)
        if (dialer->address.identity == callee) hang_up(dialer);
}

void net_hang_up(struct net *net, const void *context)
{
    for (struct dialer *dialer = net->dialers; dialer; dialer = dialer->next)
        if (dialer->handler.context == context) hang_up(dialer);
}

void dialers_hang_up_all(struct net *net)
{
    for (struct dialer *dialer = net->dialers; dialer; dialer = dialer->next) hang_up(dialer);
}

void dialers_destroy(struct net *net)
{
    thread_pool_destroy(net->lookup_threads);
    while (net->dialers) {
        struct dialer *dialer = net->dialers;
        assert(dialer->hung_up && !dialer->link && !dialer->looking_up);
        net->dialers = dialer->next;
        free(dialer);
    }
}
