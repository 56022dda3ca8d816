/* peer.c: a Unix socket knows its peer's user. A TCP socket does not, but within one host the peer is a
 * socket of the same kernel, with the two addresses swapped, and the kernel tells anyone who owns a socket.
 */
#include "common/net/peer.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/net/endpoint.h"
#include "common/util.h"

/* A socket that its owner has closed is not found: the kernel would report it as root's. */
enum search { SEARCH_FOUND, SEARCH_NOT_FOUND, SEARCH_FAILED };

/* An IPv4 address is in its IPv6 form, ::ffff:a.b.c.d, as a socket for both families sees it. */
struct tcp_end {
    struct in6_addr address;
    uint16_t port;
};

static struct tcp_end tcp_end_of(const struct endpoint *endpoint)
{
    struct tcp_end end = {.port = endpoint_port(endpoint)};
    if (endpoint->socket.ss_family == AF_INET6) {
        end.address = ((const struct sockaddr_in6 *)&endpoint->socket)->sin6_addr;
    } else {
        end.address.s6_addr32[2] = htonl(0xffff);
        end.address.s6_addr32[3] = ((const struct sockaddr_in *)&endpoint->socket)->sin_addr.s_addr;
    }
    return end;
}

/* See sock_diag(7). */
static enum search search_by_netlink(struct tcp_end near, struct tcp_end far, uid_t *user)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = AF_INET6,
         .sdiag_protocol = IPPROTO_TCP,
         .id = {.idiag_sport = htons(far.port),
                .idiag_dport = htons(near.port),
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(&far.address);
    size_t skipped = ipv4 ? sizeof(struct in6_addr) - sizeof(struct in_addr) : 0;
    if (ipv4) request.body.sdiag_family = AF_INET;
    memcpy(request.body.id.idiag_src, far.address.s6_addr + skipped, sizeof far.address - skipped);
    memcpy(request.body.id.idiag_dst, near.address.s6_addr + skipped, sizeof near.address - skipped);

    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply = {0};
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0) return SEARCH_FAILED;
    bool answered = send(kernel, &request, sizeof request, 0) == sizeof request &&
                    recv(kernel, &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply &&
                    reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(kernel);
    /* The same error means "no such socket" and "no such service". */
    if (!answered) return SEARCH_FAILED;
    *user = reply.body.idiag_uid;
    /* For lack of the connection, the kernel may answer with a listener on that port. */
    bool found = reply.body.idiag_inode != 0 && reply.body.id.idiag_dport == htons(near.port);
    return found ? SEARCH_FOUND : SEARCH_NOT_FOUND;
}

/* As /proc/net/tcp and tcp6 write it: the address's last `words` in hexadecimal, then the port. */
static char *format_end(char *text, struct tcp_end end, size_t words)
{
    for (size_t i = 4 - words; i < 4; i++) text += sprintf(text, "%08X", end.address.s6_addr32[i]);
    return text + sprintf(text, ":%04X ", end.port);
}

static enum search search_table(const char *path, size_t words, struct tcp_end near, struct tcp_end far,
                                uid_t *user)
{
    char wanted[96] = " ";
    format_end(format_end(wanted + 1, far, words), near, words);
    FILE *table = fopen(path, "re");
    if (!table) return errno == ENOENT ? SEARCH_NOT_FOUND : SEARCH_FAILED;
    bool found = false;
    for (char line[512]; !found && fgets(line, sizeof line, table);) {
        const char *match = strstr(line, wanted);
        if (!match) continue;
        /* The fields are: state, queues, timer, retransmissions, user, timeouts, inode. */
        char user_text[16], inode[24];
        found = sscanf(match + strlen(wanted), "%*s %*s %*s %*s %15s %*s %23s", user_text, inode) == 2 &&
                strcmp(inode, "0") != 0;
        if (found) *user = (uid_t)strtoul(user_text, NULL, 10);
    }
    fclose(table);
    return found ? SEARCH_FOUND : SEARCH_NOT_FOUND;
}

/* Netlink answers in microseconds, but sandboxes such as gVisor have only the tables, which list every
 * socket. */
static enum search search(struct tcp_end near, struct tcp_end far, uid_t *user)
{
    enum search result = search_by_netlink(near, far, user);
    if (result != SEARCH_FAILED) return result;
    result = IN6_IS_ADDR_V4MAPPED(&far.address) ? search_table("/proc/net/tcp", 1, near, far, user)
                                                : SEARCH_NOT_FOUND;
    return result == SEARCH_NOT_FOUND ? search_table("/proc/net/tcp6", 4, near, far, user) : result;
}

static struct peer local_peer(uid_t user)
{
    return (struct peer){user == geteuid() ? PEER_SAME_USER : PEER_OTHER_USER, user};
}

struct peer peer_identify(int connection, uint16_t port)
{
    const struct peer unknown = {.kind = PEER_UNKNOWN};
    struct endpoint near = {.length = sizeof near.socket}, far = near;
    if (getsockname(connection, (struct sockaddr *)&near.socket, &near.length) != 0 ||
        getpeername(connection, (struct sockaddr *)&far.socket, &far.length) != 0)
        return unknown;
    if (far.socket.ss_family == AF_UNIX) {
        struct ucred credentials;
        socklen_t size = sizeof credentials;
        bool known = !port && getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0;
        return known ? local_peer(credentials.uid) : unknown;
    }
    if (port && port != endpoint_port(&far)) return unknown;
    struct tcp_end near_end = tcp_end_of(&near), far_end = tcp_end_of(&far);
    uid_t user = 0;
    enum search result = search(near_end, far_end, &user);
    if (result == SEARCH_FOUND) return local_peer(user);
    bool is_here = endpoint_is_loopback(&far) || IN6_ARE_ADDR_EQUAL(&near_end.address, &far_end.address);
    return result == SEARCH_FAILED || is_here ? unknown : (struct peer){.kind = PEER_OTHER_HOST};
}
