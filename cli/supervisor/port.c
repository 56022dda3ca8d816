#include "cli/supervisor/port.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/util.h"

enum { HOST_BYTES = 256, SERVICE_BYTES = 16 };

static bool bind_socket(struct port *port, const char *host, char service[SERVICE_BYTES], struct error *err)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM, .ai_family = AF_INET};
    struct addrinfo *found = NULL;
    int problem = getaddrinfo(host, service, &hints, &found);
    if (problem)
        return error_usage(err, "cannot listen on %s:%s: %s; give --listen an address of this host", host,
                           service, gai_strerror(problem));
    port->socket = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int yes = 1;
    bool ok =
        port->socket >= 0 && setsockopt(port->socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        bind(port->socket, found->ai_addr, found->ai_addrlen) == 0 &&
        getsockname(port->socket, found->ai_addr, &found->ai_addrlen) == 0 &&
        getnameinfo(found->ai_addr, found->ai_addrlen, NULL, 0, service, SERVICE_BYTES, NI_NUMERICSERV) == 0;
    if (!ok) {
        error_fail(err, "cannot listen on %s:%s: %s; choose another --listen, or leave it out", host, service,
                   strerror(errno));
        if (port->socket >= 0) close(port->socket);
    }
    freeaddrinfo(found);
    return ok;
}

bool port_reserve(struct port *port, const char *wanted, struct error *err)
{
    char host[HOST_BYTES];
    char service[SERVICE_BYTES] = "0";
    copy_text(host, sizeof host, wanted[0] ? wanted : "127.0.0.1");
    char *colon = strrchr(host, ':');
    if (colon) {
        *colon = '\0';
        copy_text(service, sizeof service, colon + 1);
    }
    if (!host[0] || strcmp(host, "*") == 0) copy_text(host, sizeof host, "0.0.0.0");
    if (!bind_socket(port, host, service, err)) return false;
    snprintf(port->listen, sizeof port->listen, "%s:%s", host, service);
    snprintf(port->join, sizeof port->join, "%s:%s", strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1" : host,
             service);
    snprintf(port->beside, sizeof port->beside, "%s:0", host);
    return true;
}
