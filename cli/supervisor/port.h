/* port.h: the chief's port, kept from other programs while the chief starts or restarts. */
#pragma once
#include "common/net/endpoint.h"

struct port {
    int socket; /* Bound but not listening, so the chief can bind too. The caller closes it. */
    char listen[ADDRESS_TEXT_BYTES]; /* For the chief. */
    char join[ADDRESS_TEXT_BYTES];   /* Where this host reaches the chief. */
    char beside[ADDRESS_TEXT_BYTES]; /* A free port on the chief's interface. */
};

/* `wanted` is --listen's value. Without a host it takes loopback, and without a port a free one. */
bool port_reserve(struct port *port, const char *wanted, struct error *err);
