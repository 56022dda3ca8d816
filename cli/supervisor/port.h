/* port.h: the chief's port, kept from other programs while the chief starts or restarts. */
#pragma once
#include "common/error.h"

enum { PORT_ADDRESS_BYTES = 320 };

struct port {
    int socket; /* Bound but not listening, so the chief can bind too. The caller closes it. */
    char listen[PORT_ADDRESS_BYTES]; /* For the chief. */
    char join[PORT_ADDRESS_BYTES];   /* Where this host reaches the chief. */
    char beside[PORT_ADDRESS_BYTES]; /* A free port on the chief's interface. */
};

/* `wanted` is --listen's value; an empty one takes a free port on loopback. */
bool port_reserve(struct port *port, const char *wanted, struct error *err);
