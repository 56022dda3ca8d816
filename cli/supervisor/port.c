#include "cli/supervisor/port.h"

#include <errno.h>
#include <unistd.h>

#include "common/util.h"

/* Returns -1 on failure. Puts the port that it got into `endpoint`. */
static int bind_socket(struct endpoint *endpoint)
{
    struct sockaddr *address = (struct sockaddr *)&endpoint->socket;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, address, endpoint->length) == 0 && getsockname(fd, address, &endpoint->length) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

bool port_reserve(struct port *port, const char *wanted, struct error *err)
{
    struct address address = {.host = "127.0.0.1"};
    struct endpoint endpoint;
    if (!address_parse(&address, wanted, "listen", err)) return false;
    if (!endpoint_resolve(&endpoint, &address, 0, err))
        return error_fail(err, "%s; give --listen one of this host's addresses", err->message);
    address_format(&address, port->listen, sizeof port->listen);
    port->socket = bind_socket(&endpoint);
    if (port->socket < 0)
        return error_fail(err, "cannot listen on %s: %s; choose another --listen, or leave it out",
                          port->listen, strerror(errno));

    address.port = 0;
    address_format(&address, port->beside, sizeof port->beside);
    address.port = endpoint_port(&endpoint);
    address_format(&address, port->listen, sizeof port->listen);
    if (endpoint_is_wildcard(&endpoint)) copy_text(address.host, sizeof address.host, "127.0.0.1");
    address_format(&address, port->join, sizeof port->join);
    return true;
}
