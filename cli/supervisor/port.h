/* port.h: the chief's port, kept from other programs while the chief starts or restarts. */
#pragma once
#include "common/net/endpoint.h"

enum { PORT_TEXT_BYTES = MAX_HOST_BYTES + 16 };

struct port {
    int socket; /* Bound but not listening, so the chief can bind too. The caller closes it. */
    char listen[PORT_TEXT_BYTES]; /* For the chief. */
    char join[PORT_TEXT_BYTES];   /* Where this host reaches the chief. */
    char beside[PORT_TEXT_BYTES]; /* A free port on the chief's interface. */
};

/* `wanted` is --listen's value. Without a host it takes loopback, and without a port a free one. */
bool port_reserve(struct port *port, const char *wanted, struct error *err);
