#include "feeder/server.h"

#include <stdlib.h>

#include "common/net/trace.h"
#include "common/thread_pool.h"
#include "common/util.h"
#include "common/vector.h"

struct request {
    struct work work;
    struct feeder_server *server;
    link_id link;
    struct batch_key key;
    struct buffer *batch;
    struct error error;
    double asked_at;
    struct request *next;
};

struct client {
    link_id link;
    uint32_t unanswered;
    struct request *first, *last; /* Made, and waiting until the link has room. */
};

struct feeder_server {
    struct feeder_server_config config;
    const struct outbox *out;
    struct thread_pool *mailbox;
    struct loader *loader;
    VECTOR(struct client) clients;
};

static struct client *find_client(struct feeder_server *server, link_id link)
{
    for (size_t i = 0; i < server->clients.count; i++)
        if (server->clients.items[i].link == link) return &server->clients.items[i];
    return NULL;
}

static void free_request(struct request *request)
{
    buffer_unref(request->batch);
    free(request);
}

static void drop_first(struct client *client)
{
    struct request *request = client->first;
    client->first = request->next;
    client->unanswered--;
    free_request(request);
}

static void answer(struct feeder_server *server, struct client *client)
{
    for (; client->first && outbox_has_room(server->out, client->link); drop_first(client)) {
        Wire__BatchKey key = batch_key_to_wire(client->first->key);
        outbox_send(server->out, client->link, ENVELOPE(BATCH, batch, &key), client->first->batch);
    }
}

static void queue_answer(struct work *work)
{
    struct request *request = (struct request *)work;
    struct feeder_server *server = request->server;
    struct client *client = find_client(server, request->link);
    trace_mark(net_trace(server->config.net), request->key.step, "batches", "images for tower",
               request->key.unit, request->asked_at, monotonic_seconds());
    if (!request->batch) server->config.fail(server->config.context, &request->error);
    if (!request->batch || !client) {
        free_request(request);
        return;
    }
    *(client->first ? &client->last->next : &client->first) = request;
    client->last = request;
    answer(server, client);
}

/* On a thread of the loader. queue_answer goes on from here, on the event loop. */
static void on_loaded(void *context, struct buffer *batch, const struct error *err)
{
    struct request *request = context;
    request->batch = batch;
    if (!batch) request->error = *err;
    thread_pool_post(request->server->mailbox, &request->work);
}

static bool lies_within_plan(const struct plan *plan, struct batch_key key)
{
    if (key.split == SPLIT_VAL) return key.step == 0 && key.unit < plan->eval_slices;
    return key.step >= 1 && key.step <= plan->total_steps && key.unit < plan->towers;
}

static bool on_request(struct feeder_server *server, struct client *client, const Wire__Envelope *message)
{
    if (message->body_case != WIRE__ENVELOPE__BODY_BATCH_REQUEST || client->unanswered == MAX_BATCH_REQUESTS)
        return false;
    struct batch_key key = batch_key_from_wire(message->batch_request);
    if (!lies_within_plan(server->config.plan, key)) return false;
    struct error err;
    struct request *request = malloc(sizeof *request);
    if (request)
        *request = (struct request){.work.done = queue_answer,
                                    .server = server,
                                    .link = client->link,
                                    .key = key,
                                    .asked_at = monotonic_seconds()};
    else
        error_fail(&err, "this feeder has run out of memory; free some, or lower --cache");
    client->unanswered++;
    /* For a worker on this host, the batch is made right where that worker will read it. */
    struct buffer *room = net_reserve(server->config.net, client->link,
                                      plan_batch_bytes(plan_for(server->config.plan, key.split)));
    if (!request || !loader_request(server->loader, key, room, request, &err)) {
        free(request);
        server->config.fail(server->config.context, &err);
    }
    buffer_unref(room);
    return true;
}

static void on_link(void *context, const struct link_event *event)
{
    struct feeder_server *server = context;
    if (event->kind == LINK_UP && !VECTOR_PUSH(&server->clients, (struct client){.link = event->link}))
        server->out->close(server->out->context, event->link, NULL);
    struct client *client = find_client(server, event->link);
    if (!client) return;
    if (event->kind == LINK_ROOM) {
        answer(server, client);
    } else if (event->kind == LINK_DOWN) {
        while (client->first) drop_first(client);
        VECTOR_REMOVE(&server->clients, client - server->clients.items);
    } else if (event->kind == LINK_MESSAGE && !on_request(server, client, event->message)) {
        server->out->reject(server->out->context, event->link,
                            "a request for a batch that the job does not have");
    }
}

struct feeder_server *feeder_server_create(const struct feeder_server_config *config, struct error *err)
{
    struct feeder_server *server = malloc(sizeof *server);
    if (!server) {
        error_fail(err, "no memory to start; free some memory");
        return NULL;
    }
    *server = (struct feeder_server){.config = *config,
                                     .out = net_outbox(config->net),
                                     .mailbox = thread_pool_create(uv_default_loop(), 0, err)};
    if (server->mailbox)
        server->loader = loader_create(config->dataset, config->plan, config->settings, on_loaded, err);
    if (!server->loader) {
        free(server);
        return NULL;
    }
    net_serve(config->net, WIRE__SERVICE__SERVICE_FEEDER, (struct link_handler){on_link, server});
    return server;
}
