/* socket.h: a ZeroMQ socket on the event loop, and envelopes over it. */
#pragma once
#include <uv.h>
#include <zmq.h>

#include "common/buffer.h"
#include "common/net/wire.h"

struct socket;

/* Reads one message, without blocking; may close the socket. */
typedef void socket_reader(void *context, struct socket *socket);

/* The socket's send queue has no limit, since the link's credit bounds it. Closing drops what is unsent.
 * NULL with errno set on failure. */
struct socket *socket_open(void *zmq, uv_loop_t *loop, int type, socket_reader *reader, void *context);
void socket_close(struct socket *socket); /* Accepts NULL. */
void *socket_handle(struct socket *socket);
void socket_set(struct socket *socket, int option, int value);

/* Calls `watcher` for each of the ZMQ_EVENT_* in `events`, after the messages that came before it. */
typedef void socket_watcher(void *context, int event);
bool socket_watch(struct socket *socket, void *zmq, int events, socket_watcher *watcher);

/* A ROUTER's name for one connection. */
struct route {
    uint8_t bytes[5];
};

struct received {
    struct route route;
    Wire__Envelope *message; /* NULL if the frames make no envelope. */
    struct buffer *payload;
    /* The descriptor that it came through; -1 within the process. ZeroMQ may have closed it since, and the
     * number may be another connection's by now. */
    int descriptor;
};

/* `route` is NULL except on a ROUTER. False if the connection is gone. */
bool socket_send(struct socket *socket, const struct route *route, const Wire__Envelope *message,
                 struct buffer *payload);
/* The same in two steps, for a message that must outlive its envelope. Packing fails when memory is short.
 * Sending closes `header`. */
bool socket_pack(zmq_msg_t *header, const Wire__Envelope *message);
bool socket_send_packed(struct socket *socket, const struct route *route, zmq_msg_t *header,
                        struct buffer *payload);

struct received socket_receive(struct socket *socket, bool routed);
void received_free(struct received *received);

/* Reads a whole message. Keeps its first `capacity` frames, all of which it initialises; returns how many it
 * had. */
size_t socket_receive_frames(struct socket *socket, zmq_msg_t *frames, size_t capacity);
