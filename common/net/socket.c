#include "common/net/socket.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/signals.h"
#include "common/util.h"

/* So that one busy peer cannot keep timers and other sockets waiting. */
enum { MESSAGES_PER_TURN = 64 };
enum { MAX_FRAMES = MAX_MESSAGE_BYTES / SEALED_FRAME_BYTES + 1 };

struct socket {
    void *handle; /* NULL once closed. */
    uv_poll_t poll;
    uv_idle_t again; /* Checks for input after a send, which may consume the one wake-up that ZMQ_FD gives. */
    int open_handles;
    socket_reader *reader;
    void *context;
    struct socket *monitor;
    socket_watcher *watcher;
};

static bool has_message(const struct socket *socket)
{
    int events = 0;
    size_t size = sizeof events;
    while (socket->handle && zmq_getsockopt(socket->handle, ZMQ_EVENTS, &events, &size) != 0 &&
           errno == EINTR) {
    }
    return events & ZMQ_POLLIN;
}

static void on_idle(uv_idle_t *idle);

static void drain(struct socket *socket)
{
    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        if (!has_message(socket)) {
            uv_idle_stop(&socket->again);
            return;
        }
        socket->reader(socket->context, socket);
    }
    if (socket->handle) uv_idle_start(&socket->again, on_idle);
}

static void on_idle(uv_idle_t *idle)
{
    drain(idle->data);
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    drain(poll->data);
}

static void on_closed(uv_handle_t *handle)
{
    struct socket *socket = handle->data;
    if (--socket->open_handles == 0) free(socket);
}

struct socket *socket_open(void *zmq, uv_loop_t *loop, int type, socket_reader *reader, void *context)
{
    struct socket *socket = calloc(1, sizeof *socket);
    if (!socket) return NULL;
    /* A context starts its threads with its first socket. */
    sigset_t mask = signals_block();
    *socket = (struct socket){
        .handle = zmq_socket(zmq, type), .open_handles = 2, .reader = reader, .context = context};
    signals_restore(&mask);
    int fd = -1;
    size_t size = sizeof fd;
    if (!socket->handle || zmq_getsockopt(socket->handle, ZMQ_FD, &fd, &size) != 0 ||
        uv_poll_init(loop, &socket->poll, fd) != 0) {
        if (socket->handle) zmq_close(socket->handle);
        free(socket);
        return NULL;
    }
    uv_idle_init(loop, &socket->again);
    socket->poll.data = socket->again.data = socket;
    uv_poll_start(&socket->poll, UV_READABLE, on_poll);
    uv_idle_start(&socket->again, on_idle);
    socket_set(socket, ZMQ_LINGER, 0);
    socket_set(socket, ZMQ_SNDHWM, 0);
    return socket;
}

static void close_alone(struct socket *socket)
{
    assert(socket->handle);
    uv_close((uv_handle_t *)&socket->poll, on_closed);
    uv_close((uv_handle_t *)&socket->again, on_closed);
    zmq_close(socket->handle);
    socket->handle = NULL;
}

void socket_close(struct socket *socket)
{
    if (!socket) return;
    if (socket->monitor) {
        /* Stopped first: an event with no reader would block ZeroMQ's I/O thread. */
        zmq_socket_monitor(socket->handle, NULL, 0);
        close_alone(socket->monitor);
    }
    close_alone(socket);
}

void *socket_handle(struct socket *socket)
{
    return socket->handle;
}

void socket_set(struct socket *socket, int option, int value)
{
    zmq_setsockopt(socket->handle, option, &value, sizeof value);
}

static void read_event(void *context, struct socket *monitor)
{
    struct socket *socket = context;
    zmq_msg_t frame;
    uint16_t event = 0;
    int32_t value = 0;
    socket_receive_frames(monitor, &frame, 1);
    if (zmq_msg_size(&frame) >= sizeof event + sizeof value) {
        memcpy(&event, zmq_msg_data(&frame), sizeof event);
        memcpy(&value, (char *)zmq_msg_data(&frame) + sizeof event, sizeof value);
    }
    zmq_msg_close(&frame);
    drain(socket);
    if (socket->handle) socket->watcher(socket->context, event, value);
}

bool socket_watch(struct socket *socket, void *zmq, int events, socket_watcher *watcher)
{
    static _Atomic uint64_t monitors; /* Only for unique names. */
    char name[48];
    snprintf(name, sizeof name, "inproc://monitor-%" PRIu64, ++monitors);
    socket->watcher = watcher;
    socket->monitor = socket_open(zmq, socket->poll.loop, ZMQ_PAIR, read_event, socket);
    if (!socket->monitor) return false;
    socket_set(socket->monitor, ZMQ_RCVHWM, 0);
    return zmq_socket_monitor(socket->handle, name, events) == 0 &&
           zmq_connect(socket->monitor->handle, name) == 0;
}

/* ZeroMQ calls this on its own thread. tests/harness/tsan.supp names it. */
static void release_lent(void *data, void *buffer)
{
    (void)data;
    buffer_unref(buffer);
}

static bool lend(zmq_msg_t *frame, struct buffer *buffer)
{
    if (zmq_msg_init_data(frame, buffer->data, buffer->bytes, release_lent, buffer) != 0) return false;
    buffer_ref(buffer);
    return true;
}

bool socket_send(struct socket *socket, const struct route *route, const struct frames *frames)
{
    /* All frames are made before any is sent: ZeroMQ would join an unfinished message to the next one. */
    zmq_msg_t *made = malloc((1 + frames->list.count) * sizeof *made);
    if (!made) return false;
    size_t count = 0;
    if (route) {
        zmq_msg_init_size(&made[count], sizeof *route);
        memcpy(zmq_msg_data(&made[count++]), route, sizeof *route);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < frames->list.count; i++) {
        ok = lend(&made[count], frames->list.items[i]);
        count += ok;
    }
    for (size_t i = 0; i < count; i++) {
        int flags = ZMQ_DONTWAIT | (i + 1 < count ? ZMQ_SNDMORE : 0);
        while (ok && zmq_msg_send(&made[i], socket->handle, flags) < 0) ok = errno == EINTR;
        zmq_msg_close(&made[i]);
    }
    free(made);
    uv_idle_start(&socket->again, on_idle);
    return ok;
}

size_t socket_receive_frames(struct socket *socket, zmq_msg_t *frames, size_t capacity)
{
    zmq_msg_t surplus;
    zmq_msg_init(&surplus);
    for (size_t i = 0; i < capacity; i++) zmq_msg_init(&frames[i]);
    size_t count = 0;
    for (bool more = true; more;) {
        zmq_msg_t *frame = count < capacity ? &frames[count] : &surplus;
        if (zmq_msg_recv(frame, socket->handle, ZMQ_DONTWAIT) >= 0) {
            count++;
            more = zmq_msg_more(frame);
        } else {
            more = errno == EINTR;
        }
    }
    zmq_msg_close(&surplus);
    return count;
}

static void release_frame(void *frame)
{
    zmq_msg_close(frame);
    free(frame);
}

static struct buffer *adopt(zmq_msg_t *frame)
{
    /* A small frame is copied: it may be unaligned, and would pin a read buffer that it shares with others.
     */
    enum { SHARED_READ_BYTES = 8192 };
    size_t bytes = zmq_msg_size(frame);
    if (bytes <= SHARED_READ_BYTES || (uintptr_t)zmq_msg_data(frame) % sizeof(double) != 0) {
        struct buffer *copy = buffer_create(bytes);
        if (copy) memcpy(copy->data, zmq_msg_data(frame), bytes);
        return copy;
    }
    zmq_msg_t *owned = malloc(sizeof *owned);
    if (!owned) return NULL;
    zmq_msg_init(owned);
    zmq_msg_move(owned, frame);
    struct buffer *payload = buffer_wrap(zmq_msg_data(owned), bytes, release_frame, owned);
    if (!payload) release_frame(owned);
    return payload;
}

struct received socket_receive(struct socket *socket, bool routed)
{
    struct received received = {.descriptor = -1};
    bool valid = true;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    for (bool more = true, is_route = routed; more;) {
        if (zmq_msg_recv(&frame, socket->handle, ZMQ_DONTWAIT) < 0) {
            more = errno == EINTR;
            continue;
        }
        more = zmq_msg_more(&frame);
        if (is_route) {
            /* A route of another size was chosen by the peer, which could then reconnect under it unnoticed.
             */
            valid = zmq_msg_size(&frame) == sizeof received.route;
            memcpy(&received.route, zmq_msg_data(&frame),
                   MIN_OF(zmq_msg_size(&frame), sizeof received.route));
            is_route = false;
            continue;
        }
        if (received.frames.list.count == 0) received.descriptor = zmq_msg_get(&frame, ZMQ_SRCFD);
        valid =
            valid && received.frames.list.count < MAX_FRAMES && frames_add(&received.frames, adopt(&frame));
    }
    zmq_msg_close(&frame);
    if (!valid) frames_clear(&received.frames);
    return received;
}
