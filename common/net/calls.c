/* calls.c: what the dialer and the listener both need for a call. */
#include <unistd.h>

#include "common/log.h"
#include "common/net/internal.h"

bool net_finds_local_socket(const struct net *net, const struct address *address, char name[ENDPOINT_BYTES])
{
    return address->local_socket && net->settings->local_sockets &&
           local_socket_name(net->settings->host_name, address->identity, name) &&
           access(local_socket_path(name), W_OK) == 0;
}

void net_warn_of_descriptors(struct net *net)
{
    if (!net->warned_of_descriptors)
        log_warning("out of file descriptors for connections: the limit is %d, and the last are kept for "
                    "files; raise it with `ulimit -n`, or lower --connections",
                    descriptor_limit());
    net->warned_of_descriptors = true;
}

void net_tune_socket(const struct net *net, struct socket *socket, int64_t max_frame_bytes)
{
    zmq_setsockopt(socket_handle(socket), ZMQ_MAXMSGSIZE, &max_frame_bytes, sizeof max_frame_bytes);
    /* ZeroMQ holds a payload until it is sent or its connection ends. These make the kernel end connections
     * to hosts that have vanished, which frees those payloads. */
    int patience = (int)net_patience_seconds(net);
    socket_set(socket, ZMQ_TCP_MAXRT, 1000 * patience);
    socket_set(socket, ZMQ_TCP_KEEPALIVE, 1);
    socket_set(socket, ZMQ_TCP_KEEPALIVE_IDLE, patience);
}

uint64_t net_random(void)
{
    uint64_t bits = 0;
    if (uv_random(NULL, NULL, &bits, sizeof bits, 0, NULL) != 0) bits = uv_hrtime() * (uint64_t)getpid();
    return bits ? bits : 1;
}

bool net_may_leave_host(const struct net *net)
{
    return net->keyed || net->settings->insecure;
}
