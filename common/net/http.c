#include "common/net/http.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "common/net/internal.h"
#include "common/util.h"

enum { MAX_CALLERS = 32, MAX_REQUEST_BYTES = 8192, RETRY_MS = 20 };

struct caller {
    uv_tcp_t socket;
    struct http_server *server;
    size_t slot, received;
    char request[MAX_REQUEST_BYTES];
    char *response;
    size_t response_bytes, sent;
};

struct http_server {
    uv_tcp_t socket;
    uv_timer_t retry; /* For responses that did not fit into their socket's buffer. */
    int open_handles;
    struct net *net;
    struct http_pages pages;
    /* A ring: a new caller displaces the oldest, so idle connections cannot shut a probe out. */
    struct caller *callers[MAX_CALLERS];
    size_t accepted;
};

void http_metric(FILE *out, const char *name, const char *help, double value)
{
    const char *suffix = strrchr(name, '_');
    fprintf(out, "# HELP belfry_%s %s\n# TYPE belfry_%s %s\n", name, help, name,
            suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
    if (isfinite(value))
        fprintf(out, "belfry_%s %.15g\n", name, value);
    else
        fprintf(out, "belfry_%s NaN\n", name);
}

static void free_caller(uv_handle_t *handle)
{
    struct caller *caller = handle->data;
    free(caller->response);
    free(caller);
}

static void hang_up(struct caller *caller)
{
    if (!caller || uv_is_closing((uv_handle_t *)&caller->socket)) return;
    caller->server->callers[caller->slot] = NULL;
    uv_close((uv_handle_t *)&caller->socket, free_caller);
}

static void send_rest_to_all(uv_timer_t *retry);

/* Not with uv_write, which raises SIGPIPE if the caller has gone. */
static void send_rest(struct caller *caller)
{
    uv_os_fd_t descriptor = -1;
    uv_fileno((const uv_handle_t *)&caller->socket, &descriptor);
    ssize_t bytes = send(descriptor, caller->response + caller->sent, caller->response_bytes - caller->sent,
                         MSG_NOSIGNAL);
    if (bytes > 0) caller->sent += (size_t)bytes;
    if (caller->sent == caller->response_bytes || (bytes < 0 && errno != EAGAIN))
        hang_up(caller);
    else
        uv_timer_start(&caller->server->retry, send_rest_to_all, RETRY_MS, 0);
}

static void send_rest_to_all(uv_timer_t *retry)
{
    struct http_server *server = retry->data;
    for (size_t i = 0; i < MAX_CALLERS; i++)
        if (server->callers[i] && server->callers[i]->response) send_rest(server->callers[i]);
}

static bool asks_for(const char *request, const char *path)
{
    size_t length = strlen(path);
    return strncmp(request, "GET ", 4) == 0 && strncmp(request + 4, path, length) == 0 &&
           (request[4 + length] == ' ' || request[4 + length] == '?');
}

static bool is_admitted(const struct caller *caller)
{
    uv_os_fd_t connection = -1;
    uv_fileno((const uv_handle_t *)&caller->socket, &connection);
    return net_may_leave_host(caller->server->net) || peer_identify(connection, 0).kind == PEER_SAME_USER;
}

static void write_response(const struct caller *caller, FILE *out)
{
    const struct http_server *server = caller->server;
    const char *request = caller->request;
    static const char head[] =
        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: close\r\n\r\n";
    const struct http_pages *pages = &server->pages;
    bool ready = pages->is_ready(pages->context);
    if (!is_admitted(caller)) {
        fprintf(
            out,
            "HTTP/1.1 403 Forbidden\r\n%sonly for this process's user, unless it has --key or --insecure\n",
            head);
    } else if (asks_for(request, "/metrics")) {
        struct traffic traffic = net_traffic(server->net);
        fprintf(out, "HTTP/1.1 200 OK\r\n%s", head);
        http_metric(out, "ready", "Whether this process is at work on a job.", ready);
        http_metric(out, "sent_bytes_total", "Tensors and batches sent.", (double)traffic.sent_bytes);
        http_metric(out, "received_bytes_total", "Tensors and batches received.",
                    (double)traffic.received_bytes);
        http_metric(out, "buffer_bytes", "Memory in tensors and batches that are held or on their way.",
                    (double)buffer_live_bytes());
        pages->write_metrics(pages->context, out);
    } else if (asks_for(request, "/healthz") || (asks_for(request, "/readyz") && ready)) {
        fprintf(out, "HTTP/1.1 200 OK\r\n%sok\n", head);
    } else if (asks_for(request, "/readyz")) {
        fprintf(out, "HTTP/1.1 503 Service Unavailable\r\n%snot at work yet\n", head);
    } else {
        fprintf(out, "HTTP/1.1 404 Not Found\r\n%sGET /metrics, /healthz or /readyz\n", head);
    }
}

static bool respond(struct caller *caller)
{
    FILE *out = open_memstream(&caller->response, &caller->response_bytes);
    if (!out) return false;
    write_response(caller, out);
    if (fclose(out) != 0) return false;
    uv_read_stop((uv_stream_t *)&caller->socket);
    send_rest(caller);
    return true;
}

static void offer_room(uv_handle_t *handle, size_t suggested, uv_buf_t *room)
{
    (void)suggested;
    struct caller *caller = handle->data;
    *room =
        uv_buf_init(caller->request + caller->received, (unsigned)(MAX_REQUEST_BYTES - 1 - caller->received));
}

static void on_read(uv_stream_t *socket, ssize_t bytes, const uv_buf_t *room)
{
    (void)room;
    struct caller *caller = socket->data;
    if (bytes > 0) caller->received += (size_t)bytes;
    bool whole = strstr(caller->request, "\r\n\r\n") || strstr(caller->request, "\n\n");
    if (bytes < 0 || (whole && !respond(caller))) hang_up(caller);
}

static void on_call(uv_stream_t *socket, int status)
{
    struct http_server *server = socket->data;
    struct caller *caller = status == 0 ? calloc(1, sizeof *caller) : NULL;
    if (!caller) return;
    caller->server = server;
    caller->slot = server->accepted++ % MAX_CALLERS;
    hang_up(server->callers[caller->slot]);
    server->callers[caller->slot] = caller;
    uv_tcp_init(socket->loop, &caller->socket);
    caller->socket.data = caller;
    if (uv_accept(socket, (uv_stream_t *)&caller->socket) != 0 ||
        uv_read_start((uv_stream_t *)&caller->socket, offer_room, on_read) != 0)
        hang_up(caller);
}

static bool locate(struct endpoint *endpoint, const char *where, const char *option, struct error *err)
{
    struct address address = {.host = "127.0.0.1"};
    if (!address_parse(&address, where, option, err)) return false;
    if (!address.port)
        return error_usage(err, "--%s %s names no port; write HOST:PORT, such as 127.0.0.1:9464", option,
                           where);
    return endpoint_resolve(endpoint, &address, 0, err) ||
           error_fail(err, "%s; correct --%s", err->message, option);
}

bool http_serve(struct net *net, const char *where, struct http_pages pages, struct error *err)
{
    struct endpoint endpoint;
    if (!*where) return true;
    if (!locate(&endpoint, where, "http", err)) return false;
    if (!endpoint_is_loopback(&endpoint) && !net_may_leave_host(net))
        return error_usage(
            err, "--http %s listens beyond loopback; add --key FILE or --insecure, or give 127.0.0.1", where);
    struct http_server *server = malloc(sizeof *server);
    if (!server) return error_fail(err, "no memory for --http; free some memory");
    *server = (struct http_server){.net = net, .pages = pages, .open_handles = 2};
    net->http = server;
    uv_tcp_init(net->loop, &server->socket);
    uv_timer_init(net->loop, &server->retry);
    server->socket.data = server->retry.data = server;
    int status = uv_tcp_bind(&server->socket, (struct sockaddr *)&endpoint.socket, 0);
    if (status == 0) status = uv_listen((uv_stream_t *)&server->socket, MAX_CALLERS, on_call);
    return status == 0 ||
           error_fail(err, "cannot serve on %s: %s; give --http another address", where, uv_strerror(status));
}

static void on_server_closed(uv_handle_t *handle)
{
    struct http_server *server = handle->data;
    if (--server->open_handles == 0) free(server);
}

void http_destroy(struct http_server *server)
{
    if (!server) return;
    for (size_t i = 0; i < MAX_CALLERS; i++) hang_up(server->callers[i]);
    uv_close((uv_handle_t *)&server->socket, on_server_closed);
    uv_close((uv_handle_t *)&server->retry, on_server_closed);
}

bool http_probe(const char *where, struct error *err)
{
    static const char request[] = "GET /healthz HTTP/1.0\r\n\r\n";
    static const char healthy[] = "HTTP/1.1 200";
    struct endpoint endpoint;
    if (!locate(&endpoint, where, "probe", err)) return false;
    char reply[sizeof healthy - 1];
    return (endpoint_ask(&endpoint, request, sizeof request - 1, reply, sizeof reply, NULL) &&
            memcmp(reply, healthy, sizeof reply) == 0) ||
           error_fail(
               err, "nothing healthy answers at %s; check that the process runs, with --http on that address",
               where);
}
